"""The other calls that a problem's row would serve, since the library matches by sizes and types alone."""

from typing import Any

from msgspec.structs import replace

from hotshape.records.dtypes import is_fp8
from hotshape.records.problem import SIZE_LIMIT, Problem

_ALIGNED_PADDING = 16  # elements; 16 bytes or more in every type


def variants(problem: Problem) -> dict[str, Problem]:
    """By description. Each change comes alone, since a solution that refuses one may accept another."""
    bias_type = "bf16" if is_fp8(problem.d_type) else problem.d_type
    # An approximate activation cannot be checked exactly, as integers are.
    activations = ("none", "relu") if problem.compute_type == "i32" else ("none", "relu", "gelu")
    padded = _layout(problem, _ALIGNED_PADDING)
    changes: dict[str, dict[str, Any]] = {
        "another beta": {"beta_zero": not problem.beta_zero},
        "no bias" if problem.bias_type else "a bias": {"bias_type": None if problem.bias_type else bias_type},
        **{f"the activation {name}": {"activation": name} for name in activations},
        "packed leading dimensions": _layout(problem, 0),
        "padded leading dimensions": padded,
        "leading dimensions padded by one": _layout(problem, 1),
        "beta, bias, an activation and padding together": padded
        | {"beta_zero": False, "bias_type": problem.bias_type or bias_type, "activation": activations[-1]},
    }
    changed = {replace(problem, **fields): name for name, fields in changes.items()}
    return {name: variant for variant, name in changed.items() if variant != problem}


def _layout(problem: Problem, padding: int) -> dict[str, Any]:
    swizzled = {"a": problem.swizzle_a, "b": problem.swizzle_b}  # these have only one layout
    fields: dict[str, int] = {}
    for name, matrix in zip("abcd", (problem.a, problem.b, problem.c, problem.d), strict=True):
        if not swizzled.get(name) and (ld := matrix.rows + padding) != matrix.ld and ld < SIZE_LIMIT:
            fields |= {f"ld{name}": ld, f"stride_{name}": ld * matrix.cols if matrix.stride else 0}
    return fields
