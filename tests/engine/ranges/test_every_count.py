"""From `tune` to a program that runs every token count, on the stand-in libraries."""

import subprocess
from pathlib import Path

import pytest

from hotshape.backends.cuda import runtime
from hotshape.store.result_files import read_results
from tests.backends.cuda import machines
from tests.support.cli import hotshape

MOST = 40


@pytest.fixture(scope="module")
def tuned_counts(tmp_path_factory):
    """Gives the counts at which the program ran a winner."""
    folder, program = machines.build_standins(), tmp_path_factory.mktemp("program") / "every_count"
    includes = [f"-I{path}" for path in (runtime.__path__[0], machines.SOURCES)]
    linking = [*sorted(folder.glob("lib*")), f"-Wl,-rpath,{folder}", "-pthread", "-lm"]
    source = Path(__file__).with_name("every_count.c")
    subprocess.run(["cc", *includes, source, *linking, "-o", program], check=True)

    def run(tuned):
        done = hotshape("run", tuned, "--", program, str(MOST))
        assert done.returncode == 0, done.stderr
        lines = [line for line in done.stdout.splitlines() if line.startswith("count: ")]
        assert len(lines) == MOST
        return [tokens for tokens, line in enumerate(lines, start=1) if line.endswith("tuned")]

    return run


def tune(folder, counts, *flags):
    shapes = [word for tokens in counts for word in ("--shape", f"NN:48x{tokens}x64")]
    arguments = [*shapes, "--dtype", "f32", "--out", folder, "--budget", "10m", "--no-report", *flags]
    done = machines.standin_machine().tune(*arguments)
    assert done.returncode == 0, done.stderr


def test_a_server_s_graph_sizes_give_winners_at_every_count_that_last(tmp_path, tuned_counts):
    folder, sizes, expected = tmp_path / "tuned", [1, 2, 4, 8, 16, 32], list(range(1, 33))
    tune(folder, sizes)
    first, plans = read_results(folder), (folder / "plans.bin").read_bytes()
    assert tuned_counts(folder) == expected
    assert [row.subject.tokens for row in first.problems if row.calls] == sizes

    tune(folder, sizes)
    assert read_results(folder).problems == first.problems
    assert (folder / "plans.bin").read_bytes() == plans

    assert hotshape("merge", folder, "--out", tmp_path / "merged").returncode == 0
    assert tuned_counts(tmp_path / "merged") == expected
    assert hotshape("report", folder).returncode == 0


def test_a_span_is_covered_on_request(tmp_path, tuned_counts):
    tune(tmp_path, [8], "--cover-tokens", "12-20")
    assert tuned_counts(tmp_path) == [8, *range(12, 21)]
