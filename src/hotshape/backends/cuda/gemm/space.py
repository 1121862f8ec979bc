"""Every configuration of cuBLASLt that could run a problem, ranked by a prior."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from hotshape.backends.cuda.gemm.algorithm import (
    CLUSTERS,
    IN_COMPUTE_TYPE,
    IN_OUTPUT_TYPE,
    IN_PLACE,
    SIZED_ATTRIBUTES,
    Algorithm,
    sizes_of,
)
from hotshape.backends.cuda.gemm.cublaslt import Capabilities, Described
from hotshape.backends.cuda.gemm.prior import Columns
from hotshape.records.problem import Problem
from hotshape.records.space import Parameter, Space

Rows = NDArray[np.int64]  # of the nine attributes
Promise = Callable[[Problem, int, Columns], NDArray[np.floating]]

_AT = {name: index for index, name in enumerate(Algorithm._fields)}
# The library states no limit for split-K, and no choices for the last two attributes.
_SPLITS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32, 48, 64)
_UNSTATED = {"cluster": tuple(CLUSTERS), "inner_shape": (0, 1, 2, 3, 4)}
_LEAST_SPLIT_DEPTH = 64
_MOST_WAVES = 8  # a split only helps to fill the GPU; beyond this it is full anyway
# A check takes some microseconds, and the full product has up to millions of rows.
_SCOUTS = 8
_USUAL_OPTIONS, _MOST_UNUSUAL = 8, 2048  # custom options, and the kernels that are checked with later ones
_CHECKED_FIRST = 4096
_FALLBACK_CLUSTERS = (2, 3)  # 1x1 and 2x1, for kernels that refuse the automatic choice


def library_space(
    described: Described,
    problem: Problem,
    sm_count: int,
    workspace_bytes: int,
    reductions: int,
    promise: Promise,
) -> Space | None:
    """Only the most promising rows are all checked; any other that is refused costs microseconds to try."""
    parts = []
    for algorithm_id in described.algorithm_ids():
        if capabilities := described.capabilities(algorithm_id):
            whole = _unsplit(described, algorithm_id, capabilities, workspace_bytes)
            parts.append(whole)
            if capabilities.split_k and len(whole):
                schemes = reductions & capabilities.reductions
                parts += _split(described, whole, problem, sm_count, schemes, workspace_bytes)
    if not sum(map(len, parts)):
        return None
    rows = np.concatenate(parts)
    columns = _columns(rows)
    order = np.argsort(-promise(problem, sm_count, columns), kind="stable")
    first, rest = order[:_CHECKED_FIRST], order[_CHECKED_FIRST:]
    order = np.concatenate([first[_runs(described, rows[first], workspace_bytes)], rest])
    parameters, positions = [], np.empty((len(order), len(columns)), "<u2")
    for index, (name, column) in enumerate(columns.items()):
        present = np.bincount(column) > 0
        parameters.append(Parameter(name, tuple(np.flatnonzero(present).tolist())))
        positions[:, index] = (np.cumsum(present) - 1)[column[order]]
    features = _features(problem, sm_count)
    return Space(tuple(parameters), features=features, listed=positions.tobytes(), ranked=True)


def _runs(described: Described, rows: Rows, workspace_bytes: int) -> NDArray[np.bool_]:
    needs = described.workspace_needs(rows)
    return (needs >= 0) & (needs <= workspace_bytes)


def _sample(rows: Rows, count: int) -> Rows:
    return rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:count])]


def _varied(rows: Rows, attribute: str, values: Sequence[int]) -> Rows:
    """Each row with each value, the values changing fastest."""
    varied = np.repeat(rows, len(values), axis=0)
    varied[:, _AT[attribute]] = np.tile(np.array(values, np.int64), len(rows))
    return varied


def _unsplit(
    described: Described, algorithm_id: int, capabilities: Capabilities, workspace_bytes: int
) -> Rows:
    """Each kernel that runs, in each variant that a sample of them takes."""
    rows = _kernels(described, algorithm_id, capabilities, workspace_bytes)
    if not len(rows):
        return rows
    scouts = _sample(rows, _SCOUTS)
    for attribute, values in _UNSTATED.items():
        runs = _runs(described, _varied(scouts, attribute, values), workspace_bytes).reshape(len(scouts), -1)
        if not runs.all():  # otherwise it ignores the attribute
            rows = _varied(rows, attribute, [values[index] for index in np.flatnonzero(runs.any(axis=0))])
    return _varied(rows, "swizzle", range(capabilities.swizzles))


def _kernels(
    described: Described, algorithm_id: int, capabilities: Capabilities, workspace_bytes: int
) -> Rows:
    rows = np.array([Algorithm(algorithm_id)], np.int64)
    rows = _varied(_varied(rows, "tile", capabilities.tiles), "stages", capabilities.stages)
    usual, unusual = (
        _varied(rows, "custom", options)
        for options in (
            range(capabilities.customs)[:_USUAL_OPTIONS],
            range(_USUAL_OPTIONS, capabilities.customs),
        )
    )
    rows = np.concatenate([usual, _sample(unusual, _MOST_UNUSUAL)])
    found = []
    for cluster in (0, *_FALLBACK_CLUSTERS):
        rows[:, _AT["cluster"]] = cluster
        if _runs(described, _sample(rows, len(rows) // 8 + 64), workspace_bytes).any() or not cluster:
            runs = _runs(described, rows, workspace_bytes)
            found.append(rows[runs])
            rows = rows[~runs]
    return np.concatenate(found)


def _split(
    described: Described, whole: Rows, problem: Problem, sm_count: int, schemes: int, workspace_bytes: int
) -> list[Rows]:
    sizes = _columns(whole)
    tile_m, tile_n = (np.where(sizes["tile_m"] > 0, sizes[name], 128) for name in ("tile_m", "tile_n"))
    blocks = -(-problem.m // tile_m) * -(-problem.n // tile_n) * problem.batch
    parts = []
    for scheme in (IN_PLACE, IN_COMPUTE_TYPE, IN_OUTPUT_TYPE):
        for split in _SPLITS if schemes & scheme else ():
            part = whole[blocks * split <= _MOST_WAVES * sm_count] if split > 2 else whole.copy()
            if problem.k < split * _LEAST_SPLIT_DEPTH or not len(part):
                break
            part[:, _AT["split_k"]], part[:, _AT["reduction"]] = split, scheme
            scouts = part[np.random.default_rng(split).integers(len(part), size=16)]
            if _runs(described, scouts, workspace_bytes).any():
                parts.append(part)
    return parts


def _columns(rows: Rows) -> dict[str, NDArray[np.integer]]:
    """An array for each parameter of `Algorithm.candidate`."""
    columns: dict[str, NDArray[np.integer]] = {name: rows[:, at].astype(np.int32) for name, at in _AT.items()}
    for attribute, (table, first, second) in SIZED_ATTRIBUTES.items():
        numbers = columns.pop(attribute)
        sizes = np.array([sizes_of(table, number) for number in range(numbers.max() + 1)], np.int32)
        columns[first], columns[second] = sizes[numbers, 0], sizes[numbers, 1]
    return columns


def _features(problem: Problem, sm_count: int) -> tuple[str, ...]:
    across = f"ceil({problem.m} / max(tile_m, 1) / max(cluster_m, 1)) * max(cluster_m, 1)"
    down = f"ceil({problem.n} / max(tile_n, 1) / max(cluster_n, 1)) * max(cluster_n, 1)"
    blocks = f"({across} * {down} * split_k * {problem.batch})"
    waves = f"ceil({blocks} / {sm_count})"
    return (
        blocks,
        f"{waves} * tile_m * tile_n / split_k",  # the arithmetic of the busiest multiprocessor
        f"{waves} * (tile_m + tile_n) / split_k",  # and what it loads
        "cluster_m * cluster_n",
    )
