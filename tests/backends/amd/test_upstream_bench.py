"""Against a real hipblaslt-bench, which HOTSHAPE_UPSTREAM_BENCH names. Nothing here asserts a speed.

The bench also serves as the application. The library's first choice must be beatable for these problems.
"""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from hotshape.backends.amd.hipblaslt import tolerance
from hotshape.backends.amd.hipblaslt.requests import ALL, BENCH_WORKSPACE_BYTES, Request
from hotshape.backends.amd.hipblaslt.runner import BenchRunner
from hotshape.backends.options import AmdOptions
from hotshape.records.problem import Problem
from hotshape.records.subject import Gemm
from hotshape.records.trial import Outcome
from tests.backends.amd.support import line, override_rows, tune, winner
from tests.support.cli import hotshape

BENCH = Path(os.environ.get("HOTSHAPE_UPSTREAM_BENCH", ""))
pytestmark = [
    pytest.mark.upstream,
    pytest.mark.skipif(not BENCH.is_file(), reason="HOTSHAPE_UPSTREAM_BENCH names no hipblaslt-bench"),
]
# Two calls that share a row, one of another token count that is too light to be searched, and two through the
# C++ interface, which may pass over a row.
CALLS = [
    "-m 128 -n 64 -k 256 --transA T -r f16_r -i 400",
    "-m 128 -n 64 -k 256 --transA T -r f16_r -i 400 --beta 1 --bias_vector",
    "-m 128 -n 48 -k 256 --transA T -r f16_r -i 1 -j 0",
    "-m 64 -n 32 -k 128 -r f32_r -i 400 --api_method cpp",
    "-m 64 -n 16 -k 128 -r f16_r -i 400 --api_method cpp",
]
APPLICATION = ["sh", "-c", "; ".join(f'"$0" {call}' for call in CALLS), BENCH]
FEW = ("--requested-solution", 12, "--iters", 10, "--cold-iters", 2)


def answer(problem, **fields):
    runner = BenchRunner(BENCH, 0, AmdOptions(cold_iters=1, iters=1), BENCH_WORKSPACE_BYTES)
    [(_, found)] = runner.answers([Request(Gemm(problem), **fields)])
    return found


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upstream")
    captured = hotshape("capture", "-o", "calls.json", "--", *APPLICATION, cwd=folder)
    assert captured.returncode == 0, captured.stderr
    flags = ["--hipblaslt", BENCH, "--backend", "hipblaslt", "--budget", "10m", "--min-share", 1, *FEW]
    done = hotshape("tune", "calls.json", *flags, cwd=folder, timeout=900)
    assert done.returncode == 0, done.stderr
    return folder


def problems_of(path):
    return {(p["n"], p["beta_zero"]): p for p in json.loads(path.read_text())["problems"]}


def test_capture_counts_the_librarys_calls(tuned):
    calls = {key: problem["calls"] for key, problem in problems_of(tuned / "calls.json").items()}
    assert calls == {(64, True): 402, (64, False): 402, (48, True): 1, (32, True): 402, (16, True): 402}


def test_calls_that_share_a_row_get_one_solution_verified_on_its_variants(tuned):
    problems = problems_of(tuned / "tuned/results.json")
    plain, biased = problems[64, True], problems[64, False]
    rows = {row["n"]: int(row["solution_index"]) for row in override_rows(tuned / "tuned/tuning.txt")}
    assert winner(plain) == winner(biased) == rows["64"]
    assert {"another beta", "a bias", "the activation gelu"} <= set(plain["winner"]["plan"]["variants"])
    assert rows.get("48") == winner(problems[48, True])


def test_the_library_runs_every_winner_through_the_logged_interface(tuned):
    done = hotshape("run", "tuned", "--report", "report.json", "--", *APPLICATION, cwd=tuned)
    assert done.returncode == 0, done.stderr
    report = problems_of(tuned / "report.json")
    assert report[64, True]["hits"] == report[64, False]["hits"] == report[32, True]["hits"] == 402
    for key, problem in problems_of(tuned / "tuned/results.json").items():
        assert report[key]["hits"] == (problem["calls"] if winner(problem) else 0)


def test_a_correct_batch_of_128_passes():
    problem = Problem.of(16, 16, 512, "f32", batch=128)
    [block] = answer(problem, verify=True, sample_us=0).blocks
    assert block.number("norm_error") > 1e-5  # the bench's own limit
    assert tolerance.judge(problem, block).passed


def test_all_solutions_can_be_listed_without_a_launch():
    blocks = answer(Problem.of(64, 64, 64, "f16"), top=ALL, sample_us=None).blocks
    assert len({block.index for block in blocks}) > 10 and not any(block.us for block in blocks)


@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": "f4e2m1", "d_type": "bf16", "scale_a": "3", "scale_b": "3"},
        {"dtype": "f8e4m3", "d_type": "bf16", "scale_a": "3", "scale_b": "3"},
        {"dtype": "f8e4m3", "scale_a": "5", "scale_b": "5"},
        {"dtype": "f8e4m3fnuz", "scale_a": "scalar", "scale_b": "scalar", "scale_c": True, "scale_d": True},
        {"dtype": "f8e4m3", "d_type": "f16"},
        {"dtype": "f16", "activation": "swish"},
        {"dtype": "f16", "activation": "clamp"},
        {"dtype": "f16", "swizzle_a": True},
        {"dtype": "i8"},
        {"dtype": "tf32"},
    ],
    ids=str,
)
def test_what_builds_differ_in_is_timed_as_asked_or_unsupported(fields):
    found = answer(problem := Problem.of(128, 128, 256, trans_a="T", **fields))
    assert found.outcome in (Outcome.OK, Outcome.UNSUPPORTED) and "printed no result" not in found.reason
    for block in found.blocks:
        assert block.us and (block.cells["scaleA"] != "0") == (problem.scale_a != "none")


def test_a_bench_without_its_yaml_files_still_tunes(tmp_path):
    """A copy, beside which they are missing. It must find its libraries from there."""
    bare = SimpleNamespace(path=shutil.copy(BENCH, tmp_path))
    done, problems = tune(tmp_path, bare, line(128, 64, 256, dtype="f16_r"), *FEW)
    assert done.returncode == 0 and "hipblaslt_gentest.py" in done.stderr
    [row] = override_rows(tmp_path / "out/tuning.txt")
    assert int(row["solution_index"]) == winner(problems[128, 64, True])
