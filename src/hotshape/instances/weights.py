"""The weight of each active op: built in, from a file, or from the time that a workload really spends."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hotshape.errors import InputError
from hotshape.instances.allocation import LARGEST
from hotshape.store.result_files import read_results

_FOUR_OPS = {"gemm_universal": 0.35, "gemm_preshuffle": 0.30, "gemm_multi_d": 0.20, "grouped_gemm": 0.15}
_FIVE_OPS = {
    "gemm_universal": 0.30,
    "gemm_preshuffle": 0.27,
    "gemm_multi_d": 0.18,
    "grouped_gemm": 0.15,
    "gemm_abquant": 0.10,
}
_FOURTEEN_OPS = {
    **dict.fromkeys(("gemm_universal", "gemm_preshuffle", "gemm_multi_d"), 0.0770),
    **dict.fromkeys(("grouped_gemm", "gemm_streamk", "batched_contraction", "batched_gemm"), 0.0769),
    **dict.fromkeys(("gemm_multi_abd", "mx_gemm", "gemm_rowcolquant", "gemm_tensor_quant"), 0.0769),
    **dict.fromkeys(("grouped_gemm_rowcolquant", "grouped_gemm_tensorquant", "gemm_aquant"), 0.0769),
}
_TABLES = {"four-op": _FOUR_OPS, "fourteen-op": _FOURTEEN_OPS, "five-op": _FIVE_OPS}


def built_in(ops: Sequence[str]) -> tuple[str, dict[str, float]]:
    """With the name of the table: the first of Composable Kernel's that has the most of the ops."""
    name = max(_TABLES, key=lambda name: len(_TABLES[name].keys() & set(ops)))
    cause = f"Composable Kernel's {name} table has no weight"
    return name, _of(ops, _TABLES[name], cause, "check the spelling, or give --weights-file")


def from_file(ops: Sequence[str], path: Path) -> dict[str, float]:
    document = read_json(path)
    if not isinstance(document, dict) or not isinstance(weights := document.get("weights"), dict):
        raise InputError(f'{path} has no weights; write them like {{"weights": {{"gemm_universal": 0.35}}}}.')
    for op, weight in weights.items():
        if type(weight) not in (int, float) or not 0 <= weight <= LARGEST:
            raise InputError(f"{path} gives {op} the weight {weight!r}; use a number from 0 to 10^12.")
    return _of(ops, weights, f"{path} has no weight", "check the spelling, or add one")


def measured(ops: Sequence[str], folder: Path) -> dict[str, float]:
    """Each problem's share of the time goes to the most specific active op that could run it."""
    weights = _of(ops, dict.fromkeys(_FOURTEEN_OPS, 0.0), "No time can be measured", "check the spelling")
    for problem in read_results(folder).problems:
        if op := next((op for op in _ops_for(problem.problem) if op in ops), None):
            weights[op] += problem.share or 0.0
    if not any(weights.values()):
        raise InputError(f"None of the time in {folder} belongs to the active ops; activate gemm_universal.")
    return weights


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}; check the path.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}); mend it.") from error


def _of(ops: Sequence[str], weights: Mapping[str, float], cause: str, remedy: str) -> dict[str, float]:
    if unknown := [op for op in ops if op not in weights]:
        raise InputError(f"{cause} for {', '.join(unknown)}; {remedy}.")
    return {op: weights[op] for op in ops}


def _ops_for(problem: Mapping[str, Any]) -> Iterator[str]:
    if "trans_a" not in problem:  # not a GEMM
        return
    scales = {problem.get("scale_a", "none"), problem.get("scale_b", "none")} - {"none"}
    grouped = "grouped_gemm" in dict(problem.get("unknown", ()))
    traits = {
        "grouped_gemm_rowcolquant": grouped and "vector" in scales,
        "grouped_gemm_tensorquant": grouped and "scalar" in scales,
        "grouped_gemm": grouped,
        "batched_gemm": problem.get("batch", 1) > 1,
        "mx_gemm": scales - {"scalar", "vector"},
        "gemm_rowcolquant": "vector" in scales,
        "gemm_tensor_quant": "scalar" in scales,
        "gemm_preshuffle": problem.get("swizzle_a") or problem.get("swizzle_b"),
        "gemm_multi_d": problem.get("bias_type") or not problem.get("beta_zero", True),
        "gemm_universal": True,
    }
    yield from (op for op, applies in traits.items() if applies)
