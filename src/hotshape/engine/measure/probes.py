"""What a GEMM must get right before it may win. Each device runs these probes with its own reference.

A tolerance on random data cannot see a few lost terms at large k or in fp8. So exact probes come
first: inputs of ±1, with B so sparse that every partial sum is representable in any order.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from hotshape.records.dtypes import DTYPES, is_fp8
from hotshape.records.problem import Problem
from hotshape.records.trial import Verification

GUARD_BYTES = 4096  # on each side of the output
POISON_BYTE = 0xFF  # a NaN in the float types, and -1 in the integer ones
# Not the poison: a processor hands a NaN's bits on, so a stray result made from poison would look untouched.
GUARD_BYTE = 0xA5
# Hopper's fp8 tensor cores keep about 14 bits while they add.
_FP8_ACCUMULATOR_BITS = 13
_ROUNDED_INPUT_BITS = {"tf32": 11, "f32_fast_f16": 11, "f32_fast_bf16": 8}
# Libraries use the tanh form of GELU, with a fast tanh of about this accuracy.
_GELU_ERROR = 2.0**-10


class Tolerance(NamedTuple):
    """An element may be off by `relative` · |expected| + `of_terms` · √Σterm² + `absolute`."""

    relative: float = 0.0
    of_terms: float = 0.0
    absolute: float = 0.0


class Probe(NamedTuple):
    """One launch. B is zero except at k = `k_start`, `k_start` + `k_step`, …"""

    exact: bool  # inputs are ±1, not random
    k_start: int
    k_step: int
    b_sign: float
    alpha: float
    beta: float
    tolerance: Tolerance


class Finding(NamedTuple):
    wrong: int  # elements outside the tolerance, NaN included
    worst: float  # the largest error as a share of its tolerance
    stray: int  # bytes changed in the guard zones and the padding


def verify_gemm(
    problem: Problem, run: Callable[[Probe], Finding], rounds_partial_sums: bool = False
) -> Verification:
    """`run` fills the inputs, restores C, poisons the output, launches, and compares all of it.

    `rounds_partial_sums` says that the kernel is allowed to hold partial sums in the output's type.
    """
    for probe in (*exact_probes(problem), random_probe(problem, rounds_partial_sums)):
        finding = run(probe)
        if finding.stray:
            return Verification(False, reason=f"it changed {finding.stray} bytes outside its output")
        if finding.wrong:
            inputs = "an exact probe" if probe.exact else "random inputs"
            total = problem.m * problem.n * problem.batch
            return Verification(False, reason=f"{finding.wrong} of {total} elements are wrong on {inputs}")
    return Verification(True, error=finding.worst)


def exact_probes(problem: Problem) -> Iterator[Probe]:
    """Probes that together cover every k."""
    bits = min(DTYPES[problem.d_type].significand_bits, _accumulator_bits(problem), 24)
    if is_fp8(problem.a_type):
        bits = min(bits, 8)
    terms = 2**bits - (not problem.beta_zero) - (problem.bias_type is not None)
    step = math.ceil(problem.k / terms)
    tolerance = Tolerance()
    if problem.activation == "gelu":
        # GELU of a small integer is none, and it approaches its argument from 4 on.
        tolerance = Tolerance(absolute=max(4 * DTYPES[problem.d_type].roundoff, 8 * _GELU_ERROR))
    # An activation hides the negative sums, so they get a turn with the other sign.
    for sign in (1.0,) if problem.activation == "none" else (1.0, -1.0):
        for start in range(step):
            yield Probe(True, start, step, sign, 1.0, 0.0 if problem.beta_zero else 1.0, tolerance)


def random_probe(problem: Problem, rounds_partial_sums: bool = False) -> Probe:
    output = DTYPES[problem.d_type]
    if DTYPES[problem.a_type].integer:
        # Integer kernels take no other scalars than 0 and 1.
        return Probe(False, 0, 1, 1.0, 1.0, 0.0 if problem.beta_zero else 1.0, Tolerance())
    # Rounding to nearest grows with √k. Tensor cores truncate, which grows with k, a block at a time.
    additions = min(problem.k, 128) if is_fp8(problem.a_type) and not problem.fast_accumulation else problem.k
    of_terms = 2.0 ** -_accumulator_bits(problem) * (8 + 6 * math.sqrt(additions))
    of_terms += 2.0 ** -max(_accumulator_bits(problem), 24) * problem.k / 2
    relative = 2 * output.roundoff
    if problem.a_type == "f32" and problem.compute_type in _ROUNDED_INPUT_BITS:
        input_roundoff = 2.0 ** -_ROUNDED_INPUT_BITS[problem.compute_type]
        of_terms += 10 * input_roundoff
        relative += 4 * input_roundoff
    if rounds_partial_sums:
        of_terms += 16 * output.roundoff
    elif problem.bias_type or not problem.beta_zero:
        of_terms += 4 * output.roundoff  # some kernels round the product before they add C or the bias
    if problem.activation == "gelu":
        of_terms += 4 * _GELU_ERROR
    # A power of two that keeps the sums inside the narrow types' range, times one that is no power.
    alpha = 1.25 * 2.0 ** -(problem.k.bit_length() // 2)
    beta = 0.0 if problem.beta_zero else -0.75
    return Probe(False, 0, 1, 1.0, alpha, beta, Tolerance(relative, of_terms, output.smallest))


def _accumulator_bits(problem: Problem) -> int:
    if is_fp8(problem.a_type):
        return _FP8_ACCUMULATOR_BITS
    return {"f16": 11, "f64": 53, "i32": 30}.get(problem.compute_type, 24)
