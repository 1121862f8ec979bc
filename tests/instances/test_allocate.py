import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from hotshape.cli import app
from hotshape.records.problem import Problem
from tests.commands.export.support import save_result, tuned
from tests.support.cli import environment

U, P, M, G = "gemm_universal", "gemm_preshuffle", "gemm_multi_d", "grouped_gemm"


def allocate(tmp_path, total, ops, *flags, weights=None):
    if weights is not None:
        (tmp_path / "weights.json").write_text(json.dumps({"weights": weights}))
        flags = (*flags, "--weights-file", tmp_path / "weights.json")
    arguments = ["--total-budget", total, "--active-ops", ops, "--output-dir", tmp_path / "a/b", *flags]
    return CliRunner().invoke(app, ["budget", "allocate", *map(str, arguments)], catch_exceptions=False)


def shares(tmp_path):
    return list(json.loads((tmp_path / "a/b/sampling_allocations.json").read_text())["allocations"].values())


@pytest.mark.parametrize(
    ("total", "ops", "weights", "expected"),
    [
        (8000, [U, M, P, G], None, [2800, 1600, 2400, 1200]),
        (8000, [U, M, P], None, [3295, 1882, 2823]),
        (10, [G, M, P, U], None, [1, 2, 3, 4]),
        (3, [U, M, P, G], None, [2, 0, 1, 0]),
        (100, [U, M, G], None, [50, 29, 21]),
        (0, [U, M], None, [0, 0]),
        (10, "abc", {"a": 0.62, "b": 0.29, "c": 0.09}, [7, 3, 0]),
        (100, "cab", dict.fromkeys("abc", 1), [34, 33, 33]),
        (10, "abc", dict.fromkeys("abc", 0), [4, 3, 3]),
        (1000, ["mx_gemm", U], None, [499, 501]),
        (1000, ["gemm_abquant", U], None, [250, 750]),
    ],
)
def test_the_numbers_are_composable_kernels(tmp_path, total, ops, weights, expected):
    assert allocate(tmp_path, total, ",".join(ops), weights=weights).exit_code == 0
    assert shares(tmp_path) == expected


def test_the_files_and_the_summary_are_composable_kernels(tmp_path):
    done = allocate(tmp_path, 11, f" {G} ;{U},,")
    assert done.stdout == f"Budget allocation (total=11):\n  {U}: 8\n  {G}: 3\n  Sum: 11\n"
    assert (tmp_path / f"a/b/{U}_budget.txt").read_text() == "8"
    record = {
        "total_budget": 11,
        "active_ops": [G, U],
        "allocations": {G: 3, U: 8},
        "weights_used": {G: 0.15, U: 0.35},
    }
    assert (tmp_path / "a/b/sampling_allocations.json").read_text() == json.dumps(record, indent=2)


@pytest.mark.parametrize(
    ("total", "ops", "weights", "message"),
    [
        (10, " ; ", None, "ERROR: No active ops specified\n"),
        (-10, U, None, "--total-budget is -10"),
        (10, f"{U},x,y", None, "for x, y"),
        (10, f"{U},{U}", None, "named twice"),
        (10, "../a", {"../a": 1}, "no path"),
        (10, "a,b", {"a": 2, "b": -1}, "the weight -1"),
        (10, "a", {"a": float("nan")}, "the weight nan"),
        (10, "a", {"a": "1"}, "the weight '1'"),
        (10, "a", [], "has no weights"),
    ],
)
def test_bad_input_is_refused_with_status_1_and_nothing_written(tmp_path, total, ops, weights, message):
    done = allocate(tmp_path, total, ops, weights=weights)
    assert done.exit_code == 1 and message in done.stderr and not (tmp_path / "a").exists()


def test_what_an_op_cannot_use_is_passed_on(tmp_path):
    allocate(tmp_path, 8000, f"{U},{M},{P},{G}", "--capacity", f"{U}=100,{P}=3000")
    assert shares(tmp_path) == [100, 2800, 3000, 2100]
    assert (
        "Sum: 3" in allocate(tmp_path, 10, f"{U},{M}", "--capacity", f"{U}=1", "--capacity", f"{M}=2").stdout
    )
    assert allocate(tmp_path, 10, U, "--capacity", f"{M}=2").exit_code == 1


def test_measured_time_goes_to_the_most_specific_active_op(tmp_path):
    timed = {Problem.of(8, 8, 8, "f16"): 0.5, Problem.of(8, 8, 8, "f16", batch=2): 0.375}
    timed[Problem.of(8, 8, 8, "f16", bias_type="f16")] = 0.125
    folder = save_result(
        tmp_path / "tuned", [tuned(problem, share=share) for problem, share in timed.items()]
    )
    allocate(tmp_path, 800, f"{U},batched_gemm,{G}", "--weights-from", folder)
    assert shares(tmp_path) == [500, 300, 0]


@pytest.mark.parametrize(
    ("ops", "weights", "origin"),
    [
        ([U, G], None, "Composable Kernel's four-op table"),
        ([U, "mx_gemm"], None, "Composable Kernel's fourteen-op table"),
        ([U, "gemm_abquant"], None, "Composable Kernel's five-op table"),
        ([U], {U: 1}, "weights.json"),
    ],
)
def test_it_says_which_weights_it_took(tmp_path, ops, weights, origin):
    done = allocate(tmp_path, 100, ",".join(ops), weights=weights)
    assert done.exit_code == 0 and done.stderr.startswith("Weights: ") and origin in done.stderr


@pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")
def test_the_documented_cmake_build_uses_the_checkouts_weights(tmp_path):
    page = (Path(__file__).parents[2] / "docs/build-budgets.md").read_text()
    example = page.split("```cmake")[1].split("```")[0]
    (sampling := tmp_path / "c k/tile_engine/sampling").mkdir(parents=True)
    (sampling / "op_weights.json").write_text(json.dumps({"weights": {U: 0.3, M: 0.18, P: 0.27}}))
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.19)
        project(budgets NONE)
        set(ACTIVE_OPS {U} {M} {P})
        set(CK "{tmp_path}/c k")
        {example.replace("COMMAND hotshape", f'COMMAND "{sys.executable}" -m hotshape')}
        math(EXPR each "${{GEMM_UNIVERSAL_MAX_INSTANCES}} / 2")
        message(STATUS "<${{GEMM_UNIVERSAL_MAX_INSTANCES}}> ${{each}}")
    """)
    command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build dir"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(), check=True)
    assert "<3200> 1600" in done.stdout
