"""The template's parameters for one problem, with the likeliest configurations first."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hotshape.backends.cpu.discovery import processor_features
from hotshape.records.dtypes import size_bytes
from hotshape.records.problem import Problem
from hotshape.records.space import Family, Parameter, Space, Value


def vector_unit() -> tuple[int, int]:
    """The widest vector in bytes, and the number of vector registers."""
    features = processor_features()
    if "avx512f" in features:
        return 64, 32
    return (32, 16) if "avx" in features else (16, 32 if "asimd" in features else 16)


def families(problem: Problem) -> tuple[Family, ...]:
    vector_bytes, registers = vector_unit()
    lanes = vector_bytes // size_bytes(problem.a_type)
    tiles_n = _up_to(problem.n, (1, 2, 3, 4, 5, 6, 8, 12, 14, 16))

    def strain(tile_m: int, tile_n: int, rows: int) -> float:
        """Loads for each useful multiplication; infinite if the tile does not fit in the registers."""
        if tile_m * tile_n + min(tile_m, tile_n) + 1 > registers:
            return math.inf
        padding = _padded(problem.n, tile_n) * _padded(problem.m, rows)
        return padding * (1 + 1 / tile_m + 1 / tile_n)

    def outer_cost(p: dict[str, Any]) -> float:
        if p["pack_a"] and p["prefetch"]:
            return math.inf
        # With few columns the time goes into streaming A, which the hardware does best for few streams.
        streaming = problem.n <= 32 and problem.trans_a == "N"
        block_m, block_k = (512, 32) if streaming else (256, 256)
        misfit = _distance(p["block_k"], block_k, problem.k) + _distance(p["block_m"], block_m, problem.m) / 2
        misfit += 3 if p["pack_a"] == streaming else 0
        if streaming:
            # Arithmetic overlaps the wait for memory only in the first pass over A, so few passes are best.
            misfit += 2 * math.log2(math.ceil(problem.n / p["tile_n"])) + abs(p["prefetch"] - 2) / 2
        return strain(p["tile_m"], p["tile_n"], p["tile_m"] * lanes) * (1 + misfit / 10)

    def dot_cost(p: dict[str, Any]) -> float:
        misfit = _distance(p["block_k"], 4096, problem.k) + _distance(p["block_m"], 24, problem.m) / 2
        misfit += 0 if p["prefetch"] else 0.5
        return strain(p["tile_m"], p["tile_n"], p["tile_m"]) * (1 + misfit / 10)

    outer: dict[str, tuple[Value, ...]] = {
        "vector_bytes": (vector_bytes,),
        "tile_m": _up_to(math.ceil(problem.m / lanes), (1, 2, 3, 4, 6, 8)),
        "tile_n": tiles_n,
        "block_m": _up_to(problem.m, (64, 128, 256, 512, 2048, 8192)),
        "block_k": _up_to(problem.k, (8, 16, 24, 32, 64, 128, 256, 512)),
        "pack_a": (False, True) if problem.trans_a == "N" else (True,),
        "prefetch": (0, 1, 2, 4),
    }
    dot: dict[str, tuple[Value, ...]] = {
        "vector_bytes": (vector_bytes,),
        "tile_m": _up_to(problem.m, (1, 2, 3, 4, 6, 8)),
        "tile_n": tuple(size for size in tiles_n if size <= 8),
        "block_m": _up_to(problem.m, (24, 48, 192)),
        "block_k": _up_to(problem.k, (512, 1024, 2048, 4096, 16384)),
        "prefetch": (0, 1, 2),
    }
    found = [_ranked("dot", dot, dot_cost)] if problem.trans_a == "T" else []
    return (*found, _ranked("outer", outer, outer_cost))


def _up_to(size: int, choices: tuple[int, ...]) -> tuple[int, ...]:
    """The choices below `size`, and the first that covers it; larger ones would do the same work."""
    return choices[: 1 + sum(choice < size for choice in choices)]


def _padded(size: int, tile: int) -> float:
    return math.ceil(size / tile) * tile / size


def _distance(block: int, ideal: int, size: int) -> float:
    return abs(math.log2(min(block, size) / min(ideal, size)))


def _ranked(
    name: str, values: dict[str, tuple[Value, ...]], cost: Callable[[dict[str, Any]], float]
) -> Family:
    rows = itertools.product(*(range(len(choices)) for choices in values.values()))
    costs = ((cost({key: values[key][i] for key, i in zip(values, row, strict=True)}), row) for row in rows)
    listed = np.array([row for estimate, row in sorted(costs) if estimate < math.inf], "<u2")
    parameters = tuple(Parameter(*item) for item in values.items())
    return Family(
        name,
        Space(
            parameters,
            features=("tile_m * tile_n",),
            compiled=("tile_m", "tile_n"),
            listed=listed.tobytes(),
            ranked=True,
        ),
    )
