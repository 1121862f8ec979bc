"""From a capture to a program that runs with its winners."""

import json
import shutil
import sys

import pytest

from hotshape.backends.hook.calls import read_asides
from tests.backends.triton.support import HERE, INTERPRETED, needs_triton
from tests.support.cli import hotshape

pytestmark = needs_triton
PROGRAM = ("--", sys.executable, HERE / "program.py")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """In the interpreter each program of a grid costs the same, so larger tiles win many times over."""
    folder = tmp_path_factory.mktemp("running")
    env = INTERPRETED | {"HOTSHAPE_CACHE": folder / "cache"}
    captured = hotshape("capture", "-o", folder / "calls.json", *PROGRAM, env=env)
    assert captured.stdout.split("\n") == ["timed", "timed", "scale 16, summed 16", ""], captured.stderr
    assert list((folder / "cache" / "snapshots").glob("*/*.bin"))
    flags = ("--backend", "cpu", "--min-gain", "90", "--budget", "5m", "--report", "-o", folder / "tuned")
    ended = hotshape("tune", folder / "calls.json", *flags, env=env)
    assert ended.returncode == 0, ended.stderr
    return folder


def run(folder, *flags, first="", **env):
    report = folder.parent / "report.json"
    ended = hotshape("run", folder, "--report", report, *flags, *PROGRAM, first, env=INTERPRETED | env)
    assert ended.returncode == 0, ended.stderr
    return ended, json.loads(report.read_bytes())


def test_tuning_removes_the_snapshots_and_reports_the_kernels(tuned):
    assert not list((tuned / "cache" / "snapshots").iterdir())
    rows = json.loads((tuned / "tuned" / "results.json").read_bytes())["problems"]
    assert {row["kernel"] for row in rows} == {"scale", "summed", "count_once"}
    assert [row["kernel"] for row in rows if row["status"] == "improved"] == ["scale"]
    assert "scale 512" in (tuned / "tuned" / "report.html").read_text("utf-8")


def test_the_profile_is_told_when_each_snapshot_was_taken(tmp_path):
    keep = f"import os, shutil; shutil.copytree(os.environ['HOTSHAPE_COUNTS'], {str(tmp_path / 'kept')!r})"
    program = ("sh", "-c", '"$0" "$1" && "$0" -c "$2"', *PROGRAM[1:], keep)
    env = INTERPRETED | {"HOTSHAPE_CACHE": tmp_path / "cache"}
    assert hotshape("capture", "-o", tmp_path / "calls.json", "--", *program, env=env).returncode == 0
    (path,) = (tmp_path / "kept").glob("*.asides")
    spans = read_asides(path.parent, *path.stem.split("@"))
    written = sorted(each.stat().st_mtime_ns for each in tmp_path.glob("cache/snapshots/*/*.bin"))
    assert len(spans) == len(written) > 1
    assert all(start - 10**8 < at <= end < 2**62 for at, (start, end) in zip(written, spans, strict=True))


def test_a_path_among_the_arguments_reaches_no_file(tuned):
    for path in (tuned / "calls.json", *(tuned / "tuned").iterdir()):
        assert b"someone" not in path.read_bytes(), path


def test_run_applies_the_winner_checks_it_and_spares_the_autotuning(tuned):
    ended, report = run(tuned / "tuned", "--check", first="steps = 5")
    assert ended.stdout == "scale 64, summed 16\n"
    (row,) = report["problems"]
    assert (row["hits"], row["checked"], row["disagreed"]) == (5, 3, 0)


def test_checks_stay_out_of_selective_checkpointing(tuned):
    _, report = run(tuned / "tuned", "--check", first="sys.argv[1] = 'checkpointed'; import habits")
    assert (report["problems"][0]["checked"], report["problems"][0]["disagreed"]) == (3, 0)


def test_another_size_runs_as_before(tuned):
    ended, report = run(tuned / "tuned", first="n = 528")
    assert ended.stdout == "scale 16, summed 16\n" and report["hits"] == 0
    assert report["passed_on"]["scale: it has no winner at these sizes"] == 3


@pytest.mark.parametrize(
    "first",
    ["import os; os.environ['VLLM_BATCH_INVARIANT'] = '1'", "torch._C._set_deterministic_algorithms(True)"],
)
def test_nothing_changes_where_the_program_asks_for_the_same_bits(tuned, first):
    ended, report = run(tuned / "tuned", first=first)
    assert ended.stdout == "timed\ntimed\nscale 16, summed 16\n"
    assert report["problems"][0]["fallbacks"] == {"the program asks for determinism or batch invariance": 3}


def test_check_retires_a_wrong_winner_and_the_program_keeps_right_results(tuned, tmp_path):
    folder = shutil.copytree(tuned / "tuned", tmp_path / "tuned")
    result = json.loads((folder / "results.json").read_bytes())
    (winner,) = (row["winner"] for row in result["problems"] if row["winner"])
    winner["plan"]["changes"]["factor"] = 7.0
    (folder / "results.json").write_text(json.dumps(result))
    _, report = run(folder, "--check")
    assert report["problems"][0]["disagreed"] == 1
    assert not any(row["winner"] for row in json.loads((folder / "results.json").read_bytes())["problems"])


def test_beneath_a_winner_the_autotuner_still_resets_and_keeps_its_choice(tuned, tmp_path):
    """The program asserts both."""
    folder = shutil.copytree(tuned / "tuned", tmp_path / "tuned")
    result = json.loads((folder / "results.json").read_bytes())
    (winner,) = (row["winner"] for row in result["problems"] if row["winner"])
    for row in (row for row in result["problems"] if row["autotuned"]):
        grid = [3 if row["kernel"] == "summed" else 1, 1, 1]
        row["winner"] = winner | {
            "plan": winner["plan"] | {"config": row["config"], "changes": {}, "grid": grid}
        }
    (folder / "results.json").write_text(json.dumps(result))
    ended, report = run(folder)
    assert "timed" not in ended.stdout and sorted(row["hits"] for row in report["problems"]) == [1, 3, 3]


def test_without_snapshots_a_second_tuning_and_verify_keep_the_winners(tuned, tmp_path):
    folder, env = shutil.copytree(tuned / "tuned", tmp_path / "tuned"), {"HOTSHAPE_CACHE": tuned / "cache"}
    again = hotshape(
        "tune", tuned / "calls.json", "--backend", "cpu", "--min-gain", "90", "-o", folder, env=env
    )
    assert again.returncode == 0, again.stdout
    ended = hotshape("verify", folder, env=env)
    assert "--keep-snapshots" in ended.stdout + ended.stderr
    assert any(row["winner"] for row in json.loads((folder / "results.json").read_bytes())["problems"])
