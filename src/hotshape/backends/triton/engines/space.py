"""The entries that a config file may have for an operation, and which to try first."""

import itertools
import math
from typing import Any

from hotshape.records.space import Parameter, Space
from hotshape.records.subject import EngineOperation

M, N, K, GROUP = "BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M"
WARPS, STAGES, TMA = "num_warps", "num_stages", "USE_TMA"
_MOST_SUMS = 128  # that a thread holds; beyond that they spill
_FIRST = 24


def operation_space(
    operation: EngineOperation, shared_bytes: int, tma_key: bool
) -> tuple[Space, list[dict[str, Any]]]:
    layer = operation.layer
    rows = operation.token_count * (layer.top_k / layer.experts if layer.experts else 1)  # of one weight
    # The tensor cores take 16 rows, but where experts have few tokens, 8 load and hold less.
    lowest, highest = 8 if layer.experts and rows <= 4 else 16, max(4 * rows, 64 if layer.experts else 16)
    values: dict[str, tuple[Any, ...]] = {
        M: tuple(each for each in (8, 16, 32, 64, 128, 256) if lowest <= each <= highest),
        N: (32, 64, 128, 256) if layer.experts else (16, 32, 64, 128, 256),
        # One scale is loaded for each step along K, so a step must not cross a block of scales.
        K: tuple(
            k for k in (32, 64, 128, 256) if not layer.block or k in (layer.block[1], layer.block[1] / 2)
        ),
        GROUP: (1, 8, 32),
        WARPS: (4, 8),
        STAGES: (2, 3, 4, 5) if layer.experts else (2, 3, 4, 5, 6, 8),
    }
    if tma_key and layer.experts and layer.block:
        values[TMA] = (False, True)
    restrictions = (
        f"({M} + {N}) * {K} * {1 if layer.block else 2} * ({STAGES} - 1) <= {shared_bytes}",
        f"{M} * {N} <= {32 * _MOST_SUMS} * {WARPS}",
        f"{WARPS} == 4 or {M} * {N} >= 2048",
    )
    features = (f"{M} * {N} / {WARPS}", f"({M} + {N}) * {K} * {STAGES}")
    parameters = tuple(Parameter(name, each) for name, each in values.items())
    space = Space(parameters, restrictions, features, compiled=tuple(values))
    return space, _first(values, rows, shared_bytes // (1 if layer.block else 2))


def _first(values: dict[str, tuple[Any, ...]], rows: float, shared_values: int) -> list[dict[str, Any]]:
    """Tiles about as tall as a weight has rows. Neighbouring counts get the same, and share their builds."""
    tall = min(max(1.5 * rows, 12), 64)
    step = min(max(values[K]), 128)
    configs = []
    extras = [{TMA: each} for each in values.get(TMA, ())] or [{}]
    for m, n, stages, extra in itertools.product(values[M], values[N], (3, 4), extras):
        warps = 8 if m * n > 8192 else 4
        if m * n <= 32 * _MOST_SUMS * warps and (m + n) * step * stages <= shared_values:
            config = {M: m, N: n, K: step, GROUP: 1 if rows <= 64 else 8, WARPS: warps, STAGES: stages}
            configs.append(config | extra)
    wide = 64 if rows <= 32 else 128
    configs.sort(
        key=lambda each: 1.5 * abs(math.log2(each[M] / tall)) + abs(math.log2(each[N] / wide) - 0.25)
    )
    return configs[:_FIRST]
