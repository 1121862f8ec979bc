"""Planted faults must be refused for every type, and honest rounding must pass."""

import numpy as np
import pytest

from hotshape.engine.measure.host_check import HostCheck, activate, transposed
from hotshape.engine.measure.probes import verify_gemm
from hotshape.records.problem import Problem

TYPES = ["f64", "f32", "tf32", "f16", "bf16", "f8e4m3", "f8e5m2", "i8"]
M, N, K = 24, 10, 1030


def problem_of(dtype, **fields):
    bias_type = Problem.of(1, 1, 1, dtype).d_type
    layout = {"trans_a": "T", "lda": K + 2, "ldc": M + 4, "batch": 2}
    return Problem.of(M, N, K, dtype, bias_type=bias_type, beta_zero=False, **layout | fields)


def verify(problem, fault=None, order=slice(None), parts=1):
    """A kernel that adds in the compute type, in `parts` partial sums over k in the given order."""
    wide = {"f64": np.float64, "i32": np.int32}.get(problem.compute_type, np.float32)

    def launch(call):
        a, b = (
            transposed(call.a, problem.trans_a).astype(wide),
            transposed(call.b, problem.trans_b).astype(wide),
        )
        terms = np.arange(K - (fault == "lost tail of k"))[order]
        total = sum(a[:, :, part] @ b[:, part] for part in np.array_split(terms, parts)) * wide(call.alpha)
        total += wide(call.beta) * call.c.astype(wide) * (fault != "lost C")
        total += call.bias.astype(wide)[:, None] * (fault != "lost bias")
        if fault == "wrong tile":
            total[-1, 16:, 8:] = total[-1, :8, :2]
        if fault != "nothing written":
            call.d[...] = activate(total, problem.activation).astype(call.d.dtype)
        last = call.d[-1, -1:, -1]
        if fault == "write past the end":
            beside(last, 1)[...] = 0
        elif fault == "write before the start":
            beside(call.d[0, :1, 0], -1)[...] = 0
        elif fault == "write into the padding":
            beside(call.d[0, -1:, 0], 1)[...] = 0
        elif fault == "sum past the end":
            beside(last, 1)[...] += call.d.dtype.type(1)
        elif fault == "poison copied past the end":
            beside(last, 1)[...] = beside(call.c[0, -1:, 0], 1)

    return verify_gemm(problem, HostCheck(problem, launch, seed=0))


def beside(element, step):
    bits = element.view(f"u{element.itemsize}")
    return np.lib.stride_tricks.as_strided(bits, (2,), (step * element.itemsize,))[1:].view(element.dtype)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("fault", ["lost tail of k", "lost bias", "lost C", "wrong tile", "nothing written"])
def test_a_wrong_output_is_refused(dtype, fault):
    verification = verify(problem_of(dtype), fault)
    assert not verification.passed
    assert "elements are wrong" in verification.reason


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    "fault",
    [
        "write past the end",
        "write before the start",
        "write into the padding",
        "sum past the end",
        "poison copied past the end",
    ],
)
def test_a_write_outside_the_output_is_refused(dtype, fault):
    verification = verify(problem_of(dtype), fault)
    assert not verification.passed
    assert "outside its output" in verification.reason


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("order", "parts"), [(slice(None), 1), (slice(None, None, -1), 7), (slice(None), 103)]
)
def test_reordered_sums_pass(dtype, order, parts):
    verification = verify(problem_of(dtype), order=order, parts=parts)
    assert verification.passed, verification.reason
    assert verification.error < 1


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_an_activation_hides_no_lost_term(dtype, activation):
    problem = problem_of(dtype, activation=activation, trans_b="T")
    assert verify(problem).passed
    assert not verify(problem, "lost tail of k").passed


@pytest.mark.parametrize(("dtype", "narrower"), [("f64", np.float32), ("f32", np.float16)])
def test_inputs_rounded_to_a_narrower_type_are_refused(dtype, narrower):
    def launch(call):
        call.d[...] = call.alpha * (call.a.astype(narrower).astype(call.a.dtype) @ call.b)

    problem = Problem.of(M, N, K, dtype)
    assert "random inputs" in verify_gemm(problem, HostCheck(problem, launch, seed=0)).reason
