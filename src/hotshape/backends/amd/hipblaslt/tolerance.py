"""Judge the bench's comparison with its CPU reference. Its own verdict lets errors of a tenth pass."""

import math

from hotshape.backends.amd.hipblaslt.output import ResultBlock
from hotshape.records.dtypes import DTYPES
from hotshape.records.problem import Problem
from hotshape.records.trial import Verification

METHOD = "random inputs against the bench's CPU reference, by the norm of the difference"

# Compute types that shorten their inputs; the first may truncate instead of rounding.
_INPUT_ROUNDOFF = {"tf32": 2.0**-10, "f32_fast_f16": 2.0**-11, "f32_fast_bf16": 2.0**-8}
_APPROXIMATE_ACTIVATION = 1e-4


def allowed_error(problem: Problem) -> float:
    """The largest relative Frobenius error of one matrix that rounding can explain."""
    if problem.compute_type == "i32" and problem.d_type == "i32":
        return 0.0
    # Roundings in a sum add up like a random walk, and both sides make them.
    summing = 8 * math.sqrt(problem.k) * DTYPES["f64" if problem.compute_type == "f64" else "f32"].roundoff
    inputs = 2 * _INPUT_ROUNDOFF.get(problem.compute_type, 0.0)
    activation = 0.0 if problem.activation in ("none", "relu") else _APPROXIMATE_ACTIVATION
    # Both sides round nearly equal numbers to the output's type, so few elements differ, each by one
    # step. Only in a tiny matrix can a single step weigh much.
    roundoff = 2.0 ** -DTYPES[problem.d_type].significand_bits
    output = min(roundoff, 0.01) + 2 * roundoff / math.sqrt(problem.m * problem.n)
    return summing + inputs + activation + output


def judge(problem: Problem, block: ResultBlock) -> Verification:
    error = block.number("norm_error") / problem.batch  # the bench adds up the matrices' errors
    allowed = allowed_error(problem)
    if "norm_error" not in block.cells:
        return Verification(False, reason="hipblaslt-bench printed no norm_error")
    if "failed" in (block.cells.get("atol"), block.cells.get("rtol")):
        return Verification(False, reason="some elements differ from the CPU reference by over a tenth")
    if not abs(error) <= allowed:
        return Verification(
            False, reason=f"its norm_error is {error:.3g}, but rounding explains {allowed:.3g}"
        )
    return Verification(True, abs(error) / allowed if allowed else 0.0)
