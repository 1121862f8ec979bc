"""The C template, really compiled, against the reference."""

import itertools

import pytest

from hotshape.backends.cpu import space
from hotshape.backends.cpu.kernel import CpuKernel
from hotshape.engine.measure.host_check import HostCheck
from hotshape.engine.measure.probes import verify_gemm
from hotshape.engine.search.strategy import make_strategy
from hotshape.records.problem import Problem

SIZES = [(1, 1, 1), (37, 7, 53), (64, 6, 32), (131, 13, 5), (3, 1, 130)]
BLOCKS = [
    {"block_m": 24, "block_k": 16, "prefetch": 2},
    {"block_m": 64, "block_k": 512, "prefetch": 0},
    {"block_m": 7, "block_k": 19, "prefetch": 0, "pack_a": True},
]


def assert_correct(problem, family, params):
    kernel = CpuKernel(problem, family, params)

    def launch(call):
        kernel(call.a.ctypes.data, call.b.ctypes.data, call.d.ctypes.data)
        call.d[...] *= call.alpha

    verification = verify_gemm(problem, HostCheck(problem, launch, seed=1))
    assert verification.passed, (problem, params, verification.reason)


def layouts(m, n, k, dtype, **transposes):
    packed = Problem.of(m, n, k, dtype, **transposes)
    padding = {"lda": packed.lda + 3, "ldb": packed.ldb + 1, "ldc": m + 5}
    yield packed
    yield Problem.of(m, n, k, dtype, **transposes, **padding)
    yield Problem.of(m, n, k, dtype, **transposes, **padding, batch=3, stride_c=(m + 5) * n + 2)
    yield Problem.of(m, n, k, dtype, **transposes, batch=2, stride_a=0)


@pytest.mark.parametrize(("dtype", "vector_bytes"), [("f32", 64), ("f64", 32), ("f32", 16)])
@pytest.mark.parametrize(
    ("family", "trans"), [*(("outer", t) for t in ("NN", "NT", "TN", "TT")), ("dot", "TN"), ("dot", "TT")]
)
def test_each_form_is_right_on_ragged_padded_and_batched_problems(family, trans, dtype, vector_bytes):
    tile = {"vector_bytes": vector_bytes, "tile_m": 2, "tile_n": 3}
    for sizes, blocks in itertools.product(SIZES, BLOCKS):
        for problem in layouts(*sizes, dtype, trans_a=trans[0], trans_b=trans[1]):
            assert_correct(problem, family, tile | blocks)


@pytest.mark.parametrize(("trans_a", "dtype", "n"), [("N", "f32", 16), ("T", "f64", 5), ("N", "f64", 1)])
def test_the_first_candidate_of_each_family_builds_and_is_right(trans_a, dtype, n):
    problem = Problem.of(203, n, 301, dtype, trans_a=trans_a)
    families = space.families(problem)
    assert [family.name for family in families] == ["dot", "outer"][trans_a == "N" :]
    for family in families:
        (config,) = make_strategy("brute_force", family.space, 0).ask(1)
        assert_correct(problem, family.name, family.candidate(config).values)
