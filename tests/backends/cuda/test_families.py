"""The generated kernels on a GPU: ragged sizes, every layout and epilogue, and the sanitizer."""

import functools
import json
import shutil
import subprocess
import sys
from ctypes import c_size_t, c_void_p

import pytest

from hotshape.records.problem import Problem
from hotshape.records.space import DEFAULT, Candidate
from tests.backends.cuda.machines import compute_capability, open_backend
from tests.support.cli import environment

pytestmark = pytest.mark.gpu


def streamed(tile_m, tile_n, split, stages):
    return Candidate.of(
        "streamed", {"tile_m": tile_m, "tile_n": tile_n, "split": split, "stages": stages, "fetch_bytes": 128}
    )


def staged(tile_m, tile_n, band, split=1, stack=1):
    tile = {"tile_m": tile_m, "tile_n": tile_n, "stack": stack}
    return Candidate.of("staged", tile | {"band": band, "split": split, "fetch_bytes": 256})


def skinny(tile_m, tile_n, split=0):
    return Candidate.of("skinny", {"tile_m": tile_m, "tile_n": tile_n, "split": split, "fetch_bytes": 256})


def fp8(m, n, k, scale_a, scale_b=None, dtype="f8e4m3", **fields):
    return Problem.of(m, n, k, dtype, trans_a="T", scale_a=scale_a, scale_b=scale_b or scale_a, **fields)


def direct(tile_m, tile_n, warps, ahead):
    return Candidate.of("direct", {"tile_m": tile_m, "tile_n": tile_n, "warps": warps, "ahead": ahead})


DIRECT = [direct(16, 8, 32, 2), direct(32, 24, 6, 3), direct(64, 8, 4, 1), direct(16, 48, 10, 2)]
NARROW = [streamed(64, 8, 1, 2), streamed(64, 8, 7, 4), streamed(128, 24, 16, 2), streamed(192, 80, 3, 3)]
WIDE = [streamed(128, 64, 5, 3), streamed(64, 128, 1, 4), staged(256, 128, 2), staged(128, 256, 64)]
OVERLAID = [streamed(192, 128, 3, 5), streamed(128, 192, 5, 2)]
SMALL_TILES = [staged(128, 64, 4), staged(128, 128, 2)]
SPLIT = [staged(128, 256, 2, 2), staged(256, 128, 4, 3), staged(128, 256, 2, 2, stack=2)]
STACKED = [staged(128, 256, 4, stack=2), staged(256, 128, 2, stack=2), staged(128, 192, 64, stack=2)]
FP8 = [
    *DIRECT[1:3],
    direct(16, 8, 16, 2),
    streamed(64, 8, 1, 2),
    streamed(128, 24, 7, 3),
    streamed(128, 128, 2, 4),
]
TN, NT = {"trans_a": "T"}, {"trans_b": "T"}
CASES = {
    **{
        f"{a}{b} ragged": (
            Problem.of(523, 301, 2603 if a + b == "NT" else 1099, dtype, trans_a=a, trans_b=b),
            WIDE + OVERLAID + STACKED + NARROW * (b == "N"),
        )
        for a, b, dtype in (("T", "N", "bf16"), ("N", "N", "f16"), ("N", "T", "bf16"), ("T", "T", "f16"))
    },
    "one token": (Problem.of(1000, 1, 1096, "f16"), NARROW + DIRECT),
    "few tokens": (Problem.of(523, 19, 4104, "bf16", **TN, lda=4112, ldb=4120), DIRECT),
    "few tokens, whole tiles": (Problem.of(256, 48, 3072, "bf16", lda=264), DIRECT),
    "eight terms": (Problem.of(1, 1, 8, "f16", **TN), DIRECT[:2]),
    "one of each": (Problem.of(1, 1, 1, "f16"), [NARROW[0]]),
    "padded": (Problem.of(520, 77, 1099, "bf16", **TN, lda=1112, ldb=1104, ldc=528), NARROW + SMALL_TILES),
    "odd pointers": (Problem.of(264, 72, 1032, "bf16", **TN, align_a=2, align_b=4, align_d=8), WIDE[::2]),
    "many tiles a block": (
        Problem.of(3002, 2500, 200, "bf16", **TN),
        [*SMALL_TILES, staged(128, 96, 8), *STACKED],
    ),
    "bias and beta": (
        Problem.of(523, 77, 1096, "f16", **TN, bias_type="f16", beta_zero=False),
        WIDE[:3] + DIRECT,
    ),
    "beta apart": (Problem.of(523, 77, 1096, "bf16", beta_zero=False, ldc=523, ldd=530), WIDE[::2]),
    "four phases": (
        Problem.of(520, 2103, 1098, "bf16", bias_type="bf16", beta_zero=False),
        SMALL_TILES + WIDE[:2] + STACKED,
    ),
    "eight phases": (Problem.of(200, 1027, 2049, "f16", ldc=203), WIDE[:3] + OVERLAID),
    "one phase": (Problem.of(520, 101, 1096, "f16", align_b=4), SMALL_TILES + WIDE[:2]),
    "edge only": (Problem.of(523, 77, 1096, "f16", **TN, ldc=528, bias_type="f16", beta_zero=False), []),
    "relu": (
        Problem.of(264, 77, 520, "bf16", **TN, bias_type="bf16", activation="relu"),
        WIDE[::2] + DIRECT[:1],
    ),
    "gelu": (
        Problem.of(264, 77, 520, "f16", **TN, bias_type="f16", activation="gelu"),
        WIDE[::2] + DIRECT[1:2],
    ),
    "batched": (Problem.of(200, 77, 520, "bf16", **TN, batch=3), WIDE + NARROW[:2] + DIRECT[:2] + STACKED),
    "ragged batch": (Problem.of(201, 77, 521, "bf16", **TN, batch=3, stride_b=0), WIDE[::2]),
    "small split": (Problem.of(59, 13, 379, "f16", **TN), [streamed(64, 16, 1, 2), streamed(64, 16, 2, 2)]),
    "small overlaid": (Problem.of(120, 13, 379, "f16", **TN), [streamed(128, 128, 2, 2)]),
    "shared weights": (
        Problem.of(200, 5, 520, "f16", batch=3, stride_a=0, beta_zero=False, ldc=203),
        DIRECT[1:3],
    ),
    "small direct": (Problem.of(40, 11, 264, "f16"), DIRECT[1:3]),
    "small, one block": (Problem.of(131, 49, 299, "f16", **TN, sm_count_target=1), SMALL_TILES[:1]),
    "small stack": (Problem.of(301, 49, 299, "f16", **TN, sm_count_target=2), [staged(128, 128, 2, stack=2)]),
    "split tail": (Problem.of(523, 901, 1099, "bf16", **TN, beta_zero=False, sm_count_target=14), SPLIT),
    "split phases": (Problem.of(264, 1027, 2049, "f16", bias_type="f16"), SPLIT),
    "eight phases of k": (Problem.of(264, 1027, 2605, "bf16", **NT), WIDE + SPLIT + OVERLAID[:1] + STACKED),
    "two phases of k": (
        Problem.of(201, 508, 1027, "f16", **NT, align_b=2, beta_zero=False),
        WIDE[1:] + SPLIT,
    ),
    "one phase of k": (Problem.of(136, 248, 1024, "f16", **NT, align_b=8), WIDE[1::2]),
    "small phases of k": (Problem.of(64, 61, 1025, "f16", **NT, sm_count_target=3), [staged(128, 64, 2, 2)]),
    "one scale": (fp8(528, 19, 1104, "scalar", bias_type="bf16"), [*FP8, streamed(192, 80, 3, 3)]),
    "fast fp8": (fp8(528, 1, 2064, "scalar", b_type="f8e5m2", fast_accumulation=True), FP8 + OVERLAID),
    "row scales": (fp8(528, 141, 1104, "vector", dtype="f8e5m2", b_type="f8e4m3", d_type="f16"), FP8),
    "square blocks": (fp8(528, 140, 1296, "block_128x128", "block_1x128"), FP8),
    "row blocks": (fp8(528, 20, 1152, "block_1x128", d_type="f16", beta_zero=False), FP8),
    "small blocks": (fp8(64, 8, 768, "block_128x128", "block_1x128"), [streamed(64, 8, 2, 2), DIRECT[2]]),
    **{
        f"{a}{b} skinny {m}": (
            Problem.of(m, n, 1099, "f32", trans_a=a, trans_b=b, align_a=4, align_b=8, beta_zero=a == b),
            [skinny(192, 56), skinny(128, 128), skinny(64, 64, 5)],
        )
        for a, b in ("TN", "NT", "NN")
        for m, n in ((523, 51), (50, 1027))
    },
    "skinny tf32": (Problem.of(7, 300, 70, "tf32", bias_type="f32", activation="relu"), [skinny(128, 8)]),
    "small skinny": (Problem.of(70, 5, 600, "f32", sm_count_target=2), [skinny(64, 8)]),
    "tf32": (Problem.of(523, 301, 1099, "tf32", beta_zero=False), []),
    "f64": (Problem.of(123, 31, 99, "f64", trans_b="T"), []),
}


def benches(backend, names):
    """Each case's bench and candidates, with the library's first choice on repacked operands."""
    from hotshape.backends.cuda.gemm.families.repacked import RepackedFamily
    from hotshape.records.subject import Gemm
    from hotshape.records.task import Task

    opened = {name: backend.open(Task.of(Gemm(CASES[name][0])), None) for name in names}
    for name, bench in opened.items():
        for candidate in CASES[name][1]:
            backend.resources.binaries.prepare(bench.families[candidate.family].recipes(candidate))
    for name, bench in opened.items():
        repacked = bench.families[RepackedFamily.name]
        yield name, bench, [*CASES[name][1], *repacked.heuristic_list()[: repacked.applies]]


def faults(cublaslt, names):
    """For each case and candidate, why it failed or an empty string."""
    from hotshape.backends.cuda.gemm.check import DeviceCheck
    from hotshape.engine.measure.probes import random_probe

    backend, found = open_backend(cublaslt), {}
    context = backend.resources.library.context

    def repeats(bench, problem, candidate):
        outputs = set()

        def launch(call):
            bench.launch(candidate, call)
            outputs.add(context.read(call.matrix[3], problem.d.extent_bytes))

        check = DeviceCheck(context, problem, launch, seed=1)
        for _ in range(3):
            check(random_probe(problem))
        return len(outputs) == 1

    for name, bench, candidates in benches(backend, names):
        for candidate in candidates:
            bench.build(candidate)
            fault = bench.verify(candidate).reason
            fault = fault or "its results vary" * (not repeats(bench, CASES[name][0], candidate))
            found.setdefault(name, {})[candidate.label] = fault
    return found


def wrong_after_one_launch(cublaslt, names, with_library):
    from hotshape.backends.cuda.gemm.check import DeviceCheck
    from hotshape.engine.measure.probes import random_probe

    backend, wrong = open_backend(cublaslt), []
    for name, bench, candidates in benches(backend, names):
        for candidate in candidates if with_library else CASES[name][1]:
            print(name, candidate.label, file=sys.stderr)
            bench.build(candidate)
            problem, launch = CASES[name][0], functools.partial(bench.launch, candidate)
            check = DeviceCheck(backend.resources.library.context, problem, launch, seed=1)
            wrong.append(check(random_probe(problem)).wrong)
    return wrong


def wrong_with_a_zero_alpha(cublaslt, names):
    """A is all NaN. The runtime passes on a zero on the host, but a launch from here reaches the kernel."""
    from hotshape.backends.cuda.gemm.check import DeviceCheck
    from hotshape.engine.measure.probes import POISON_BYTE, random_probe

    backend, wrong = open_backend(cublaslt), []
    context = backend.resources.library.context

    def launch(bench, problem, candidate, call):
        context.set_bytes(call.matrix[0], POISON_BYTE, problem.a.extent_bytes)
        bench.launch(candidate, call)

    for name, bench, _ in benches(backend, names):
        problem, candidates = CASES[name]
        for candidate in candidates[:1]:
            bench.build(candidate)
            check = DeviceCheck(context, problem, functools.partial(launch, bench, problem, candidate), 1)
            wrong.append(check(random_probe(problem)._replace(alpha=0.0)).wrong)
    return wrong


def outputs_on(cublaslt, problem, a, b, candidates):
    """Each candidate's bytes of D, for arrays whose rows run along k. Any scales are 1."""
    import numpy as np

    from hotshape.backends.cuda.gemm.operands import HeldCall
    from hotshape.records.subject import Gemm
    from hotshape.records.task import Task

    backend, d = open_backend(cublaslt), np.zeros(problem.d.extent_bytes, "u1")
    context, bench = backend.resources.library.context, backend.open(Task.of(Gemm(problem)), None)

    def uploaded(name, array):
        address = context.buffer(f"own {name}", array.nbytes)
        context.driver.call("cuMemcpyHtoD_v2", c_void_p(address), array.tobytes(), c_size_t(array.nbytes))
        return address

    held = HeldCall(context, "f32", 1.0, 0.0)
    held.call.matrix[:] = [uploaded(index, array) for index, array in enumerate((a, b, d, d))]
    if problem.scale_a != "none":
        held.call.scale[:2] = [uploaded("scale", np.ones(1, "f4"))] * 2
    context.driver.call("cuCtxSynchronize")
    for candidate in candidates:
        bench.build(candidate)
        bench.launch(candidate, held.call)
        yield context.read(held.call.matrix[3], d.nbytes)


def skinny_and_default(cublaslt, kind):
    """Each one's largest error in roundings of an f32, and whether what is not finite agrees."""
    import numpy as np

    rng, m, n, k = np.random.default_rng(0), 1001, 50, 4099
    a, b = rng.random((m, k), np.float32), rng.random((n, k), np.float32)
    if kind == "gathered":
        a, b = a * np.exp2(rng.integers(-140, 120, a.shape)).astype("f4"), np.eye(n, k, dtype="f4")
    if kind == "tiny by huge":
        a, b = a * np.float32(2**-125), b * np.float32(2**100)
    if kind == "infinite":
        a[3, 5], a[4, 6], a[5, 7], a[6, 8], b[:, 8] = np.inf, -np.inf, np.nan, np.finfo("f4").max, 0.5
    exact = b.astype("f8") @ a.astype("f8").T
    finite, found = np.isfinite(exact), []
    for output in outputs_on(cublaslt, Problem.of(m, n, k, "f32", **TN), a, b, [skinny(192, 56), DEFAULT]):
        d = np.frombuffer(output, "f4").reshape(n, m)
        error = np.abs(d[finite] - exact[finite]) / np.maximum(exact[finite], 2.0**-149) * 2**24
        found.append([float(error.max()), np.array_equal(d[~finite], exact[~finite], equal_nan=True)])
    return found


def fp8_errors(cublaslt, fast):
    """The largest relative ones. With positive terms, a sum that is not promoted loses bits at every step."""
    import ml_dtypes
    import numpy as np

    rng, m, n, k = np.random.default_rng(0), 256, 16, 16384
    a, b = (rng.random((rows, k)).astype(ml_dtypes.float8_e4m3fn) for rows in (m, n))
    exact = b.astype("f8") @ a.astype("f8").T
    problem = fp8(m, n, k, "scalar", d_type="f16", fast_accumulation=fast)
    outputs = outputs_on(cublaslt, problem, a, b, [DEFAULT, streamed(64, 16, 1, 4), direct(16, 8, 16, 2)])
    return [float(np.abs(np.frombuffer(d, "f2").reshape(n, m) / exact - 1).max()) for d in outputs]


@pytest.fixture(scope="module")
def hopper(gpu):
    if gpu.scenario(compute_capability) != "9.0":
        pytest.skip("the generated GEMM kernels need a Hopper GPU")
    return gpu


@pytest.fixture(scope="module")
def found(hopper):
    return hopper.scenario(faults, names=list(CASES))


@pytest.mark.parametrize("name", CASES)
def test_kernels_are_right_and_repeat_bit_for_bit(found, name):
    assert found[name]
    assert {label: fault for label, fault in found[name].items() if fault} == {}


def test_a_zero_alpha_leaves_a_and_b_out_of_the_result(hopper):
    assert set(hopper.scenario(wrong_with_a_zero_alpha, names=list(CASES))) == {0}


@pytest.mark.parametrize("kind", ["positive", "gathered", "tiny by huge", "infinite"])
def test_an_f32_call_keeps_f32_precision(hopper, kind):
    (error, agrees), (default_error, _) = hopper.scenario(skinny_and_default, kind=kind)
    print(error, default_error)
    assert agrees and error <= default_error


def test_fp8_sums_are_promoted_unless_the_caller_asks_for_speed(hopper):
    (default, *ours), (_, unpromoted, _) = (hopper.scenario(fp8_errors, fast=fast) for fast in (False, True))
    print(default, ours, unpromoted)
    assert max(ours) <= default + 2**-11 < unpromoted  # two sums that nearly agree may round apart


# racecheck follows each byte that each thread gives the tensor cores, so it gets the least work that still
# goes round every ring and reuses every buffer. It breaks down on some of cuBLAS's own kernels.
@pytest.mark.parametrize(
    ("tool", "case"),
    [("memcheck", "all"), *(("racecheck", name) for name in CASES if name.startswith("small"))],
)
def test_the_sanitizer_finds_nothing(hopper, tool, case):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    names, clean = (list(CASES), "0 errors") if tool == "memcheck" else ([case], "0 hazards displayed")
    arguments = (hopper.cublaslt, names, tool == "memcheck")
    script = f"import {__name__} as m; print(m.wrong_after_one_launch{arguments})"
    options = ["--tool", tool, "--kernel-name", "kns=hotshape_gemm", "--print-limit", "4"]
    command = ["compute-sanitizer", *options, sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, env=environment())
    assert f"SUMMARY: {clean}" in done.stdout and not done.returncode, done.stdout + done.stderr
    assert set(json.loads(next(line for line in done.stdout.splitlines() if line.startswith("[")))) == {0}
