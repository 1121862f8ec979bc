"""`kernel list` and `kernel tune`, on C kernels."""

import json
import subprocess
import sys

import numpy as np
import pytest

from hotshape import Case, HotshapeError, tune_kernels
from hotshape.backends.replay.recording import read_recording
from hotshape.backends.source.cases import case_of, space_for, tasks_for
from hotshape.backends.source.code import Code
from hotshape.backends.source.measuring.comparison import compare
from hotshape.backends.source.tuners import load
from hotshape.engine.search.grid import Grid
from tests.backends.source.support import EXAMPLES, only_cache, outcomes, problems, tune, write_tuner
from tests.support.cli import hotshape

FAULTS = """
#if US == 1
    no such thing;
#endif
    if (US == 2) out[n / 2]++;
    if (US == 3) *(volatile int *)0 = 0;
    if (US == 4) for (volatile int forever = 1; forever;);
    if (US == 5) out[n] = 0;
    if (US == 6) x[0]++;
    wait_us(US > 3000 ? 3000 : US);
"""


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    changes = 'parameters={"US": [1, 2, 3, 4, 5, 6, 20, 3001, 3002]}, default={"US": 2000}'
    tuner = write_tuner(folder, body=FAULTS, changes=changes)
    (problem,) = problems(tune(folder, tuner, "--strategy", "brute_force"))
    return folder, problem


def test_each_faulty_candidate_is_recorded_with_its_reason_and_the_best_still_wins(faulty):
    folder, problem = faulty
    assert problem["winner"]["params"] == {"US": 20} and problem["verified"]
    cache = only_cache(folder)["cache"]
    for key, outcome, reason in (
        ("1", "build_failed", "source:13:"),
        ("2", "wrong", "out[32] is"),
        ("3", "crashed", "died of"),
        ("4", "timed_out", "no answer"),
        ("5", "wrong", "writes outside out"),
        ("6", "wrong", "changes x"),
    ):
        assert (
            cache[key]["outcome"] == outcome and reason in cache[key]["reason"] and "time" not in cache[key]
        )


def test_candidates_that_compile_to_one_kernel_are_timed_once(tmp_path):
    # Apart from the faulty ones, since a worker that is replaced forgets which kernels it has timed.
    changes = 'parameters={"US": [3001, 3002]}, default={"US": 2000}'
    tune(tmp_path, write_tuner(tmp_path, body=FAULTS, changes=changes), "--strategy", "brute_force")
    first, second = (only_cache(tmp_path)["cache"][key] for key in ("3001", "3002"))
    assert first["time"] == second["time"] and "the same kernel as" in first["reason"] + second["reason"]


def test_one_stalled_call_does_not_cost_the_best_candidate(tmp_path):
    """The check makes two calls, so the third is the first that is timed."""
    stalling = "static int calls; wait_us(US == 20 && ++calls == 3 ? 5000 : US);"
    (problem,) = problems(tune(tmp_path, write_tuner(tmp_path, body=stalling)))
    assert problem["winner"]["params"] == {"US": 20}


def test_resuming_tries_nothing_again(faulty):
    folder, problem = faulty
    before = read_recording(next(folder.glob("*_cache.json"))).entries
    (again,) = problems(tune(folder, folder, "--strategy", "brute_force"))
    assert again == problem and read_recording(next(folder.glob("*_cache.json"))).entries == before


def test_the_terminal_shows_the_winner_and_a_reason_for_each_kind_of_failure(faulty):
    said = hotshape("kernel", "tune", faulty[0], "-o", faulty[0], "--strategy", "brute_force").stdout
    assert "Winner for twice int bytes=512: US=20\n" in said
    for words in ("did not compile. The first, US=1: source:13:", "crashed. The first, US=3:", "timed out."):
        assert f"1 of 9 candidates {words}" in said
    assert "3 of 9 candidates gave wrong results. The first, US=" in said


def test_t4_holds_what_the_cache_holds(faulty):
    cache, t4 = (read_recording(next(faulty[0].glob(name))) for name in ("*_cache.json", "t4/*_t4.json"))
    assert {config: entry.us for config, entry in t4.entries.items()} == {
        config: entry.us for config, entry in cache.entries.items()
    }
    assert [t4.entries[us,].outcome for us in (1, 2, 3, 4)] == [
        "build_failed",
        "wrong",
        "crashed",
        "timed_out",
    ]


def test_kernel_tuner_opens_the_cache_and_finds_the_same_best(faulty):
    pytest.importorskip("kernel_tuner", reason="Kernel Tuner is not installed")
    script = """
import json, sys, kernel_tuner
from kernel_tuner.file_utils import output_file_schema
import jsonschema
cache = json.load(open(sys.argv[1]))
_, env = kernel_tuner.tune_kernel(
    cache["kernel_name"], "void twice() {}", cache["problem_size"], [], cache["tune_params"],
    lang="C", cache=sys.argv[1], simulation_mode=True, quiet=True)
jsonschema.validate(json.load(open(sys.argv[2])), output_file_schema("results")[1])
print(env["best_config"]["US"])
"""
    files = [next(faulty[0].glob(name)) for name in ("*_cache.json", "t4/*.json")]
    assert subprocess.check_output([sys.executable, "-c", script, *files], text=True).split()[-1] == "20"


def test_simulation_replays_the_cache_into_t4(faulty):
    folder, arch = faulty[0], only_cache(faulty[0])["arch_name"]
    flags = ("--simulation-mode", "--arch-name", arch, "--strategy", "random_sample", "--max-fevals", 4)
    assert "4 of 10" in tune(folder, folder, *flags)["twice"]["simulated"][0]
    (path,) = (folder / "simulated_output" / "random_sample_fevals4").iterdir()
    assert len(read_recording(path).entries) == 4 and json.loads(path.read_text())["arch_name"] == arch


def test_another_tools_cache_of_the_same_name_is_kept(faulty):
    path = next(faulty[0].glob("*_cache.json"))
    path.write_text('{"cache": {}}')
    tune(faulty[0], faulty[0], "--strategy", "brute_force")
    assert path.with_suffix(".json.orig").read_text() == '{"cache": {}}' and len(outcomes(faulty[0])) == 10


def test_the_c_example_is_tuned(tmp_path):
    found = problems(tune(tmp_path, EXAMPLES / "tuning_transpose.py", "--max-fevals", 3, "--seed", -1))
    assert [(each["trials"], each["verified"], each["failures"]) for each in found] == [(3, True, {})] * 2
    assert all(len(path.read_text().splitlines()) <= 30 for path in EXAMPLES.glob("tuning_*.py"))


@pytest.mark.parametrize("metadata", ["--save-metadata", "--no-save-metadata"])
def test_the_flags_of_rocprims_driver_work_as_typed(faulty, metadata):
    arch = only_cache(faulty[0])["arch_name"]
    typed = (
        f"--algo-regex twice --size 0 --iterations 32 --max-fevals 3 --strategy dual_annealing {metadata} "
        f"--include-default-config --simulation-mode --arch-name {arch} --seed -1"
    )
    assert "3 of 10" in tune(faulty[0], faulty[0], *typed.split())["twice"]["simulated"][0]


def test_broken_tuners_do_not_stop_the_others_and_make_the_status_1(tmp_path):
    write_tuner(tmp_path, "works")
    write_tuner(tmp_path, "misjudged", changes='reference=lambda x, **_: {"out": 3 * x}')
    write_tuner(tmp_path, "unready", changes="arguments=lambda case, rng: 1 / 0")
    (tmp_path / "tuning_exits.py").write_text("print('hello')\nraise SystemExit(0)")
    (tmp_path / "tuning_rocprim.py").write_text("from base_tuner import Base\nclass Tuner(Base): pass")
    flags = ("--size", 256, "--iterations", 2, "--no-include-default-config", "--max-fevals", 1)
    tuners = tune(tmp_path, tmp_path, *flags, status=1)
    assert "line 2: SystemExit" in tuners["exits"]["error"]
    assert "To port it" in tuners["rocprim"]["error"]
    assert "is right" in tuners["misjudged"]["result"]["problems"][0]["reason"]
    assert "ZeroDivisionError" in tuners["unready"]["result"]["problems"][0]["reason"]
    assert len(outcomes(tmp_path)) == 1 and only_cache(tmp_path)["problem_size"] == 256 // 4


@pytest.mark.parametrize("pattern", ["(", "nothing", ""])
def test_a_bad_pattern_gives_status_1_and_the_list(pattern):
    done = hotshape("kernel", "tune", "--algo-regex", pattern)
    assert done.returncode == 1 and "Available algorithms:\n  - device_merge\n" in done.stderr


def test_listing_has_the_built_in_tuners_and_the_users():
    listed = hotshape("kernel", "list", EXAMPLES).stdout
    assert "  - device_scan\n" in listed and "  - transpose\n" in listed
    assert hotshape("kernel", "tune", "--list", EXAMPLES).stdout == listed


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"strategy": "pso"}, "choose from brute_force"),
        ({"simulation_mode": True}, "--arch-name"),
        ({"max_fevals": 0}, "at least 1"),
        ({"case_regex": "["}, "no regular expression"),
        ({"tuners": "absent"}, "does not exist"),
        ({"tuners": EXAMPLES / "tuning_transpose.py", "output_dir": __file__}, "Cannot make the folder"),
    ],
)
def test_bad_flags_are_refused(arguments, complaint, tmp_path):
    with pytest.raises(HotshapeError, match=complaint):
        tune_kernels(**{"output_dir": tmp_path} | arguments)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ('language="rust"', "line \\d+: `language` must be"),
        ('default={"MS": 1}', "a value to each of US"),
        ('parameters={"US": []}', "needs a list"),
        ('restrictions=["US > bytes"]', "leave nothing to try"),
        ('restrictions=["open(US)"]', "is not arithmetic"),
        ('source=__import__("pathlib").Path("absent.c")', "cannot read"),
        ('source=None, template="{% if %}"', "line 1 of the template"),
    ],
)
def test_a_faulty_definition_is_explained(changes, complaint, tmp_path):
    (run,) = tune_kernels(write_tuner(tmp_path, changes=changes), tmp_path)
    assert run.result is None and "tuning_twice.py" in str(run.error)
    with pytest.raises(HotshapeError, match=complaint):
        raise run.error


def test_editing_source_flags_or_an_included_header_retires_the_timings(tmp_path):
    def key(header="", comment="", **edits):
        (tmp_path / "inner.h").write_text(header)
        file = write_tuner(tmp_path, **{"body": '\n#include "inner.h"\n'} | edits)
        file.write_text(file.read_text() + comment)
        (kernel,) = load(file)
        return tasks_for("twice", Code(kernel, file), kernel.cases, kernel.cases)[0].key

    assert key() == key(comment="# a remark")
    assert len({key(), key(header="n++;"), key(body=";"), key(changes='flags=["-O1"]')}) == 4


def test_a_case_keeps_to_the_restrictions_of_its_smaller_cases(tmp_path):
    changes = 'restrictions=["US < bytes"], cases=[Case(sizes={"bytes": size}) for size in (350, 999)]'
    file = write_tuner(tmp_path, changes=changes)
    (kernel,) = load(file)
    large = tasks_for("twice", Code(kernel, file), kernel.cases, kernel.cases)[1].subject
    assert (
        large.smaller == [{"bytes": 350}] and Grid(space_for(kernel, case_of(large), large.smaller)).size == 2
    )


def test_floats_get_a_tolerance_and_integers_none():
    right = np.array([1, 0, 1e9, np.nan, np.inf, 2, 3], np.float32)
    assert compare("y", right * np.float32(1 + 2e-7), right, None).passed
    assert not compare("y", right * np.float32(1 + 2e-7), right, 0).passed
    for place, value in ((0, 1.001), (1, 0.001), (0, np.nan), (3, 1), (4, 1e30)):
        assert not compare("y", np.where(np.arange(7) == place, np.float32(value), right), right, None).passed
    assert not compare("y", np.array([2**60 + 1]), np.array([2**60]), 0.1).passed
    assert Case(types={"T": "__nv_bfloat16"}).dtype("T").name == "bfloat16"
