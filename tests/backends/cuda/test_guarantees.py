"""What a program has asked of cuBLAS wins over a plan, and no copy of cuBLAS gets another's handle."""

import json
import subprocess
import sys

import msgspec
import pytest
from msgspec.structs import replace

import hotshape as package
from hotshape.backends.cuda import runtime
from hotshape.backends.cuda.gemm.algorithm import Algorithm
from hotshape.backends.cuda.gemm.plans import library_step, plan_of
from hotshape.records.device import Device
from hotshape.records.problem import Problem
from hotshape.store.result_files import read_results, write_results
from tests.backends.cuda.machines import SOURCES, build_app, build_standins
from tests.backends.cuda.test_run import run, winners
from tests.backends.cuda.test_tuning import tuned
from tests.backends.cuda.winners import write_winners
from tests.support.cli import hotshape


@pytest.fixture
def folder(tmp_path):
    return winners(tmp_path / "tuned")


def outcomes(folder, *scenarios, env=None):
    lines, _, said = run(folder, *scenarios, env=env)
    return [line.rpartition(" ")[2] for line in lines], said


@pytest.mark.parametrize(
    ("name", "on", "off"),
    [
        ("VLLM_BATCH_INVARIANT", "1", "0"),
        ("SGLANG_ENABLE_DETERMINISTIC_INFERENCE", "true", "false"),
        ("CUBLAS_BATCH_INVARIANCE_FLAGS", "0x8", "0x0"),
        ("CUBLAS_WORKSPACE_CONFIG", ":16:8", ":4096:2:16:8"),
        ("CUBLASLT_WORKSPACE_SIZE", "0", "1024"),
    ],
)
def test_a_variable_that_asks_for_batch_invariance_keeps_the_programs_calls(folder, name, on, off):
    ran, said = outcomes(folder, "one", "lt workspace 0", env={name: on})
    assert (ran, said.count("hotshape: the program asks for batch invariance")) == (["default"] * 2, 1)
    ran, said = outcomes(folder, "one", env={name: off})
    assert (ran, "invariance" in said) == (["tuned"], False)


def test_a_variable_that_the_program_sets_itself_counts(folder):
    assert outcomes(folder, "miss", "late variable", "one")[0] == ["default", "default"]


def test_the_descriptors_batch_invariance_counts_unless_it_is_unset_or_off(folder):
    flags = ("0x8000", "0", "4", "8", "0x8000")
    ran, _ = outcomes(folder, *(f"invariance {each}" for each in flags))
    assert ran == ["tuned", "tuned", "default", "default", "tuned"]


@pytest.mark.parametrize(("api", "none"), [("lt", "tuned"), ("classic", "default")])
def test_a_tiny_workspace_rules_split_k_out(folder, api, none):
    ran, said = outcomes(folder, *(f"{api} workspace {size}" for size in (1024, 2**17, 0, 2**20)))
    assert ran == ["default", "default", none, "tuned"]
    assert said.count("hotshape: the program rules split-K out") == 1


def test_a_reduction_mask_rules_split_k_out_for_the_algorithm_that_it_chose(folder):
    ran, _ = outcomes(folder, "mask 7", "mask 2", "mask 0", "reduction 0")
    assert ran == ["tuned", "tuned", "default", "tuned"]


@pytest.mark.parametrize(("allowed", "when_queried"), [("false", "default"), ("true", "tuned")])
def test_partial_sums_are_rounded_only_where_the_callers_algorithm_would(tmp_path, allowed, when_queried):
    versions = {"cublaslt": "130100", "sm_count": "4", "reduced_precision": allowed}
    device = Device(id="cuda:0", backend="cuda", model="Stand-in GPU", versions=versions)
    plan = plan_of([library_step(Algorithm(21, tile=15, split_k=2, reduction=4), 16)], 2**15)
    folder = write_winners(tmp_path / "tuned", device, {Problem.of(48, 8, 64, "f16"): plan})
    scenarios = ("reduction 4", "reduction 2", "reduction 0", "mask 7", "mask 2", "full precision")
    ran, _ = outcomes(folder, "half", *scenarios)
    assert ran == ["tuned", "default", "default", when_queried, "default", "default"]


def test_a_part_of_the_gpu_keeps_the_programs_calls(folder):
    ran, said = outcomes(folder, "green", "one")
    assert (ran, said.count("hotshape: the program uses a part of the GPU")) == (["default", "tuned"], 1)
    assert outcomes(folder, "one", env={"STANDIN_CONTEXT_SMS": 2})[0] == ["default"]
    assert outcomes(folder, "one", env={"STANDIN_CONTEXT_SMS": 4})[0] == ["tuned"]


LAYOUTS = "{A}Adesc=[type=R_16BF rows=256 cols=48 ld=256] {B}Bdesc=[type=R_16BF rows=256 cols=8 ld=256] " + (
    "{C}Cdesc=[type=R_16BF rows=48 cols=8 ld=48] {D}Ddesc=[type=R_16BF rows=48 cols=8 ld=48]"
)
COMPUTE = "computeDesc=[computeType=COMPUTE_32F scaleType=R_32F transa=OP_T]"


def log_of(path, mask, workspace_bytes=2**20, query="Heuristic"):
    head = "[2026-01-01 00:00:00][cublasLt][1]"
    preference = f"preference=[maxWavesCount=0.0 maxWorkspaceSizeinBytes={workspace_bytes}{mask}]"
    path.write_text(
        f"{head}[Api][cublasLtMatmulAlgoGet{query}] {LAYOUTS.format(A='', B='', C='', D='')} "
        f"{preference} {COMPUTE}\n"
        f"{head}[Trace][cublasLtMatmul] {LAYOUTS.format(**{x: f'{x}=0X100 ' for x in 'ABCD'})} {COMPUTE} "
        f"workSpace=0X100 workSpaceSizeInBytes={workspace_bytes} beta=0 outOfPlace=0 stream=0X0\n"
    )
    return path


@pytest.mark.parametrize("query", ["Heuristic", "HeuristicForStream"])
@pytest.mark.parametrize(
    ("words", "mask"),
    [("NONE", 0), ("COMPUTE_TYPE", 2), ("INPLACE | REDUCTION_SCHEME_COMPUTE_TYPE", 3), ("MASK", None)],
)
def test_the_logs_reduction_mask_is_kept(tmp_path, words, mask, query):
    log = log_of(tmp_path / "log", f" reductionSchemeMask=REDUCTION_SCHEME_{words}", query=query)
    (entry,) = package.read_workload(log).entries
    assert entry.origin.reductions == mask


@pytest.mark.parametrize(
    ("mask", "workspace"), [(" reductionSchemeMask=REDUCTION_SCHEME_NONE", 2**20), ("", 1024)]
)
def test_no_gain_is_promised_to_a_caller_that_rules_split_k_out(standin, tmp_path, mask, workspace):
    done = standin.tune(log_of(tmp_path / "log", mask, workspace), "--out", tmp_path / "out", "--json")
    (row,) = json.loads(done.stdout)["problems"]
    assert (row["status"], "rules split-K out" in row["reason"]) == ("unsupported", True)


def test_the_callers_mask_wins_over_the_flag_that_allows_rounding(standin, tmp_path):
    log = log_of(tmp_path / "log", " reductionSchemeMask=REDUCTION_SCHEME_COMPUTE_TYPE")
    done = standin.tune(log, "--out", tmp_path / "out", "--json", "--allow-reduced-precision")
    assert json.loads(done.stdout)["problems"][0]["trials"] == 3 * 3


def test_same_bits_keeps_the_fastest_winner_that_adds_in_the_defaults_order(standin, tmp_path):
    """The stand-in adds in f64, so only there does its split show."""
    (row,) = tuned(standin, tmp_path, "T,N,128,32,128,f64,9\n", "--same-bits")["problems"]
    assert (row["winner"]["params"]["split_k"], row["speedup"]) == (1, pytest.approx(1 / 0.9, rel=1e-3))


@pytest.mark.parametrize("captured", ["one", "lt workspace 1048576", "classic workspace 1048576"])
def test_a_winner_with_the_same_bits_serves_only_the_way_of_calling_that_was_compared(tmp_path, captured):
    calls = package.capture([build_app(), captured], tmp_path / "calls.json", profile=False)
    (entry,), folder = calls.workload.entries, winners(tmp_path / "tuned")
    result = read_results(folder)
    device = replace(result.devices[0], versions=result.devices[0].versions | {"same_bits": "true"})
    row = replace(result.problems[0], subject=entry.subject)
    write_results(folder, replace(result, devices=(device,), problems=(row,)))
    ways = ["one", "lt workspace 1048576", "lt workspace 524288", "classic workspace 1048576"]
    assert outcomes(folder, *ways)[0] == ["tuned" if way == captured else "default" for way in ways]


def same_bits_by_split(cublaslt):
    from hotshape.engine.search.task_search import TaskSearch
    from hotshape.records.space import DEFAULT
    from hotshape.records.subject import Gemm
    from hotshape.records.task import Task
    from hotshape.records.trial import CandidateError
    from tests.backends.cuda.machines import open_backend

    backend, found = open_backend(cublaslt, same_bits=True), []
    backend.resources = backend.resources._replace(generated=())
    bench = backend.open(Task.of(Gemm(Problem.of(1024, 8, 4096, "bf16", trans_a="T", beta_zero=False))), None)
    bench.adopt(own := msgspec.structs.replace(DEFAULT, family="own"), bench.plan(DEFAULT))
    splits = [c for c in TaskSearch(bench.survey(), "random_sample", 0).ask(3000) if c.values["split_k"] > 12]
    for candidate in (own, *splits[:40]):
        try:
            bench.build(candidate)
            found.append(bench.verify(candidate).passed)
        except CandidateError as error:
            found += [False] * ("bits differ" in str(error))
    return found


@pytest.mark.gpu
def test_on_a_gpu_the_default_has_its_own_bits_and_no_deep_split_does(gpu):
    own, *splits = gpu.scenario(same_bits_by_split)
    assert own and splits and not any(splits)


def plugin(path, linking):
    sources = ["-x", "c", SOURCES / "app.c", "-x", "none", *linking]
    subprocess.run(["c++", "-shared", "-fPIC", f"-I{runtime.__path__[0]}", *sources, "-o", path], check=True)
    return path


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    """One with a cuBLAS of its own inside, which ends the process if it is given another's handle."""
    folder, libraries = tmp_path_factory.mktemp("plugins"), build_standins()
    (folder / "close.c").write_text(
        "int cublasDestroy_v2(void *); int finish(void *h) { return cublasDestroy_v2(h); }"
    )
    subprocess.run(["cc", "-O2", "-fPIC", "-c", folder / "close.c", "-o", folder / "close.o"], check=True)
    found = f"-Wl,-rpath,{libraries}"
    inside = [
        "-std=c++17",
        "-DMAJOR=11",
        SOURCES / "cublas.cpp",
        SOURCES / "cublaslt.cpp",
        folder / "close.o",
    ]
    return {
        "static": plugin(folder / "static.so", [*inside, libraries / "libcuda.so.1", found]),
        "dynamic": plugin(folder / "dynamic.so", [*sorted(libraries.glob("lib*")), found]),
    }


HOST = """
import ctypes as c, os, sys
modes = [os.RTLD_GLOBAL if mode == "global" else os.RTLD_LOCAL for mode in sys.argv[2::2]]
opened = list(map(c.CDLL, sys.argv[1::2], modes))
for library in opened:
    assert not library.main(3, (c.c_char_p * 3)(b"", b"one", b"mask 7"))
    if hasattr(library, "finish"):
        handle = c.c_void_p()
        library.cublasCreate_v2(c.byref(handle)), library.use(handle)
        assert not library.finish(handle)
"""


@pytest.mark.parametrize(
    ("order", "ran"),
    [
        (["static", "local"], ["default"]),
        (["static", "local", "dynamic", "local"], ["default", "tuned"]),
        (["dynamic", "local", "static", "local"], ["tuned", "default"]),
        (["static", "local", "dynamic", "global"], ["default", "tuned"]),
    ],
)
def test_a_library_with_cublas_inside_reaches_its_own(folder, plugins, order, ran):
    done = hotshape("run", folder, "--", sys.executable, "-c", HOST, *(plugins.get(x, x) for x in order))
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [f"{call}: {each}" for each in ran for call in ("one", "mask 7")]
