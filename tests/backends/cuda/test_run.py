"""`hotshape run` and the preloaded runtime, under a C program on the stand-in libraries."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

import hotshape as package
from hotshape.backends.cuda import runtime
from hotshape.backends.cuda.counts import read_counts
from hotshape.backends.cuda.gemm.algorithm import Algorithm
from hotshape.backends.cuda.gemm.families.direct import DirectFields, direct_launch
from hotshape.backends.cuda.gemm.plans import kernel_fields, library_step, plan_of
from hotshape.backends.cuda.plan_table import plan_table
from hotshape.backends.cuda.runtime.build import preload_library
from hotshape.records.device import Device
from hotshape.records.problem import Problem
from hotshape.records.result import TokenRange
from hotshape.store.result_files import read_results, write_results
from tests.backends.cuda.machines import SOURCES, build_app, build_standins
from tests.backends.cuda.winners import write_winners
from tests.support.cli import hotshape

PLAN = plan_of([library_step(Algorithm(21, tile=15, split_k=2, reduction=2), alignment=16)], 2**15)


def repacking_plan(binary):
    """The stand-in's fast tile refuses a misaligned A, so it runs only on the copy. As 8091aee stored it."""
    repack = {"kind": "repack", "operands": "a", "k_multiple": 1, **kernel_fields(binary)}
    return plan_of([repack, *PLAN["steps"]], 2**15) | {"version": 1}


def problem(dtype="f32", n=8, **fields):
    return Problem.of(48, n, 64, dtype, **({"compute_type": "f16"} if dtype == "f16" else {}), **fields)


def winners(folder, problems=None, version="130100", plan=PLAN, **fields):
    plain = [problem(dtype, batch=batch) for dtype in ("f32", "f64", "f16") for batch in (1, 2)]
    problems = problems or [*plain, problem(bias_type="f32"), problem(beta_zero=False)]
    device = Device(
        id="cuda:0", backend="cuda", model="Stand-in GPU", versions={"cublaslt": version, "sm_count": "4"}
    )
    return write_winners(folder, device, dict.fromkeys(problems, plan), **fields)


@pytest.fixture
def tuned(tmp_path):
    return winners(tmp_path / "tuned")


def run(folder, *scenarios, flags=(), env=None, major=13):
    """The program's lines, the report, and what hotshape said."""
    report = folder.parent / "report.json"
    done = hotshape("run", folder, "--report", report, *flags, "--", build_app(major), *scenarios, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines(), json.loads(report.read_text()) if report.exists() else None, done.stderr


@pytest.mark.parametrize("major", [12, 13])
def test_every_entry_point_runs_the_winner(tmp_path, major):
    lines, report, said = run(winners(tmp_path / "tuned", version=f"{major}0100"), "entries", major=major)
    assert [line.split(": ")[1] for line in lines] == ["tuned"] * 10
    assert (report["hits"], report["calls"]) == (10, 10)
    assert "10 of 10 GEMM calls (100.0%)" in said


def test_the_callers_settings_are_honoured(tuned):
    lines, _, said = run(tuned, "settings")
    tuned_calls = [line.split(":")[0] for line in lines if line.endswith("tuned")]
    assert (len(lines), tuned_calls) == (
        11,
        ["alpha and beta", "device scalars", "all multiprocessors", "full precision"],
    )
    assert "pointers aligned otherwise" in said


@pytest.mark.parametrize(
    ("override", "dtype", "answer"), [("1", "tf32", "tuned"), ("0", "tf32", "default"), ("0", "f32", "tuned")]
)
def test_a_tf32_call_is_an_f32_one_where_the_environment_forbids_tf32(tmp_path, override, dtype, answer):
    folder = winners(tmp_path / "tuned", [problem(dtype)])
    lines, _, _ = run(folder, "tf32", env={"NVIDIA_TF32_OVERRIDE": override})
    assert lines == [f"{way}: {answer}" for way in ("math mode", "ex", "lt")]


def test_row_scales_at_an_address_that_was_never_verified_are_passed_on(tmp_path):
    folder = winners(tmp_path / "tuned", [problem(scale_a="vector", scale_b="vector")])
    lines, _, said = run(folder, "sliced scales")
    assert [line.split(": ")[1] for line in lines] == ["tuned", "default", "default"]
    assert "pointers aligned otherwise" in said


def test_a_null_pointer_gets_the_librarys_error_and_reaches_no_kernel(tmp_path):
    launch = direct_launch(DirectFields(128, 0, 16, 8, 48, 64, 48, 64, 1)) | kernel_fields(b"\x7fELF")
    problems = [problem(), problem(beta_zero=False), problem(bias_type="f32")]
    lines, report, _ = run(winners(tmp_path / "tuned", problems, plan=plan_of([launch], 0)), "null pointers")
    assert (lines, report["hits"]) == (["0", "7", "7", "7", "7"], 1)


def test_the_librarys_calls_to_itself_are_not_counted(tuned):
    assert run(tuned, "nested")[1]["calls"] == 1


def test_the_callers_workspace_is_used_while_it_is_offered(tuned):
    assert run(tuned, "workspace")[0] == ["misaligned: tuned", "reset: tuned"]


@pytest.mark.parametrize(
    ("flags", "env", "hits"),
    [
        ((), {"STANDIN_MEMORY_MIB": 4096}, 64),
        (("--scratch-limit", "320KiB"), {}, 10),
        ((), {"STANDIN_MEMORY_MIB": 257}, 32),
    ],
    ids=["plenty", "capped", "nearly full"],
)
def test_graphs_never_share_scratch_and_fall_back_without_it(tuned, flags, env, hits):
    lines, report, _ = run(tuned, "graphs", flags=flags, env=env)
    assert lines[:-1] == ["graph: tuned"] * hits + ["graph: default"] * (64 - hits)
    assert lines[-1] == f"allocated: {hits * 2**15 if hits < 64 else 2**23}"  # exact pieces of one slab
    assert report["problems"][0]["fallbacks"] == ({"no scratch memory": 64 - hits} if hits < 64 else {})


def test_scratch_is_kept_for_a_winner_that_saves_more_and_comes_later(tmp_path):
    folder = winners(tmp_path / "tuned", [problem(), problem(bias_type="f32")], default_us=10.0, tuned_us=9.0)
    table = read_results(folder)
    lesser, greater = table.problems
    write_results(folder, replace(table, problems=(lesser, replace(greater, calls=100))))
    lines, _, _ = run(folder, "graphs", "entries", flags=["--scratch-limit", "320KiB"])
    assert (lines.count("graph: tuned"), lines[-1]) == (9, "bias: tuned")


def test_a_kept_default_is_no_miss(tuned):
    table = read_results(tuned)
    rows = (table.problems[0].withdrawn("no candidate is faster"), *table.problems[1:])
    write_results(tuned, replace(table, problems=rows))
    _, report, said = run(tuned, "one")
    assert [(row["calls"], row["kept"], row["misses"]) for row in report["problems"]] == [(1, 1, 0)]
    assert not (tuned / "misses.json").exists()
    assert "Tuning kept the default for all its calls." in said


def test_a_winner_that_loses_eagerly_runs_only_in_graphs(tmp_path):
    lines, _, said = run(winners(tmp_path / "tuned", other_regimes={"eager": 0.9}), "one", "graphs")
    assert lines[:2] == ["one: default", "graph: tuned"]
    assert "only inside CUDA graphs" in said


def test_a_kernel_that_the_driver_refuses_leaves_the_calls_as_they_were(tmp_path):
    folder = winners(tmp_path / "tuned", [problem(n=11, align_a=4)], plan=repacking_plan(b"no kernel"))
    lines, report, _ = run(folder, "odd")
    assert (lines, report["hits"]) == (["odd: default"] * 8, 0)


def test_a_range_is_served_to_its_ends_and_no_further(tmp_path):
    span = TokenRange(axis="n", low=16, high=32, measured=(16, 24, 32))
    folder = winners(tmp_path / "tuned", [problem(n=20, batch=2)], token_range=span, interpolated=True)
    assert run(folder, "range")[0] == ["range: default", *["range: tuned"] * 17, "range: default"]


def test_the_calls_of_a_killed_worker_are_counted(tuned):
    assert run(tuned, "killed child", "one")[1]["hits"] == 3


def test_misses_are_saved_as_a_workload_and_no_hits_is_loud(tuned):
    _, _, said = run(tuned, "miss")
    assert "WARNING: NO WINNER RAN" in said
    saved = {e.problem: (e.calls, e.origin.api) for e in package.read_workload(tuned / "misses.json").entries}
    assert saved == {problem(n=9): (2, "classic"), problem(n=10, bias_type="f32"): (2, "lt")}


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"STANDIN_VERSION": 130200}, "cuBLAS 130100 and the program loaded 130200"),
        ({"STANDIN_NAME_0": "Other"}, "not Other"),
    ],
)
def test_a_table_for_another_library_or_gpu_is_refused_in_one_line(tuned, env, words):
    lines, _, said = run(tuned, "one", "one", env=env)
    assert lines == ["one: default"] * 2
    assert said.count(words) == 1


def test_each_gpu_is_judged_by_its_own_model(tuned):
    assert run(tuned, "second gpu", "one", env={"STANDIN_NAME_1": "Other"})[0] == [
        "second gpu: default",
        "one: tuned",
    ]


def test_with_damaged_results_the_program_runs_as_before(tuned):
    (tuned / "results.json").write_text((tuned / "results.json").read_text()[:900])
    lines, _, said = run(tuned, "one")
    assert lines == ["one: default"]
    assert len(said.splitlines()) == 1


def test_a_refused_plan_falls_back_but_a_failed_one_never_runs_both(tuned):
    lines, report, _ = run(tuned, "one", env={"STANDIN_FAULT": "refuse"})
    assert (lines, list(report["problems"][0]["fallbacks"])) == (
        ["one: default"],
        ["the plan, cuBLASLt or the driver refused the call"],
    )
    assert run(tuned, "failing call", "one", env={"STANDIN_FAULT": "fail"})[0] == [
        "status: 13",
        "one: default",
    ]


def test_check_passes_a_right_plan_and_switches_a_wrong_one_off(tuned):
    lines, report, _ = run(tuned, *["one"] * 4, "settings", flags=["--check"])
    assert lines[:4] == ["one: default"] * 3 + ["one: tuned"]
    assert not any(row["disagreed"] for row in report["problems"])
    lines, _, said = run(tuned, *["one"] * 5, flags=["--check"], env={"STANDIN_FAULT": "short k"})
    assert lines == ["one: default"] * 5
    assert "DISAGREES" in said


def test_a_limit_on_the_size_of_files_costs_only_the_counts(tuned):
    done = hotshape("run", tuned, "--", "sh", "-c", 'ulimit -f 2000; "$0" one', build_app())
    assert (done.returncode, done.stdout) == (0, "one: tuned\n") and "not counted" in done.stderr


def test_compare_runs_the_program_both_ways(tuned):
    lines, report, _ = run(tuned, "one", flags=["--compare", "3"])
    assert sorted(lines) == ["one: default"] * 3 + ["one: tuned"] * 3
    assert report["speedup_ci"][0] <= report["speedup"] <= report["speedup_ci"][1]


def test_compare_has_a_side_without_winners_though_they_are_preloaded_already(tuned):
    exports = hotshape("run", tuned, "--print-env").stdout
    preloaded = dict(line.removeprefix("export ").split("=") for line in exports.splitlines())
    lines, _, _ = run(tuned, "one", flags=["--compare", "2"], env=preloaded)
    assert sorted(lines) == ["one: default"] * 2 + ["one: tuned"] * 2


def test_printed_variables_work_in_a_shell_after_the_folder_has_moved(tuned, tmp_path):
    moved = shutil.move(tuned, tmp_path / "it's-moved")
    exports = hotshape("run", moved, "--print-env", "--counts", tmp_path / "counts").stdout
    done = subprocess.run(["sh", "-c", f'{exports}"$0" one', build_app()], capture_output=True, text=True)
    assert done.stdout == "one: tuned\n"
    assert "1 of 1 GEMM calls" in hotshape("run", moved, "--counts", tmp_path / "counts").stderr


def test_two_versions_in_one_process_get_no_plans(tuned):
    lines, _, said = run(tuned, "one", env={"LD_PRELOAD": build_standins(12) / "libcublasLt.so.12"})
    assert lines == ["one: default"]
    assert "two copies of cuBLAS" in said


def test_a_library_opened_privately_is_found(tuned, tmp_path):
    """As Python opens PyTorch's: out of reach of RTLD_NEXT."""
    folder = build_standins()
    source = SOURCES / "app.c"
    plugin = tmp_path / "plugin.so"
    linking = [*sorted(folder.glob("lib*")), f"-Wl,-rpath,{folder}", "-lm"]
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-I{runtime.__path__[0]}", source, *linking, "-o", plugin], check=True
    )
    script = f"import ctypes; ctypes.CDLL({str(plugin)!r}).main(2, (ctypes.c_char_p * 2)(b'', b'one'))"
    assert hotshape("run", tuned, "--", sys.executable, "-c", script).stdout == "one: tuned\n"


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_the_runtime_is_clean_under_sanitizers(tuned, tmp_path, sanitizer):
    flags = ("-O1", "-g", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all")
    table, whole = tmp_path / "plans.bin", plan_table(read_results(tuned))
    table.write_bytes(whole)
    env = os.environ | {
        "LD_PRELOAD": str(preload_library(flags)),
        "ASAN_OPTIONS": "verify_asan_link_order=0",
        "HOTSHAPE_PLANS": str(table),
        "HOTSHAPE_COUNTS": str(tmp_path),
        "HOTSHAPE_CHECK": "1",
        "STANDIN_MEMORY_MIB": "4096",
    }
    # Older sanitizers cannot start under the address randomisation of newer kernels.
    command = ["setarch", "-R", build_app(13, flags)]

    def output(*scenarios):
        done = subprocess.run([*command, *scenarios], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    output("threads", "entries", "settings", "graphs", "miss", "range", "killed child")
    (shared,) = (usage for usage in read_counts(tmp_path).problems if usage.subject.problem == problem())
    assert shared.hits == 8 * 40 + 3 + 1 + 64 + 2
    odd = winners(tmp_path / "odd", [problem(n=11, align_a=4)], plan=repacking_plan(b"\x7fELF"))
    table.write_bytes(plan_table(read_results(odd)))
    del env["HOTSHAPE_CHECK"]  # which would give the program the library's result
    assert output("odd").stdout == "odd: tuned\n" * 8
    for damaged in (b"", whole[:40], whole[:-8], whole[:500] + b"\1" + whole[501:], whole + bytes(8)):
        table.write_bytes(damaged)
        done = output("one", "one")
        assert (done.stdout, done.stderr.count("is missing or damaged")) == ("one: default\n" * 2, 1)


def test_spaces_in_the_folders_do_not_keep_winners_from_running(tmp_path):
    lines, _, _ = run(winners(tmp_path / "my results"), "one", env={"HOTSHAPE_CACHE": tmp_path / "my cache"})
    assert lines == ["one: tuned"]
