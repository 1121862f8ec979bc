"""Which of cuBLASLt's configurations to try first."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from hotshape.problem import Problem

Columns = Mapping[str, NDArray[np.integer]]


def promise(problem: Problem, sm_count: int, columns: Columns) -> NDArray[np.floating]:
    """A score for each configuration, the highest first to be tried.

    `columns` has an array for each parameter of `Algorithm.candidate`, of up to a few 100,000 rows.
    """
    tile_m, tile_n = (np.maximum(columns[name], 8).astype(np.float32) for name in ("tile_m", "tile_n"))
    blocks = np.ceil(problem.m / tile_m) * np.ceil(problem.n / tile_n) * columns["split_k"] * problem.batch
    work = np.ceil(blocks / sm_count) * (tile_m * tile_n + 128 * (tile_m + tile_n)) / columns["split_k"]
    return np.asarray(-work * (1 + columns["split_k"] / 50) * np.where(columns["cluster_m"] > 0, 1, 2))
