"""For one size, the matrix instructions, tiles and splits of k that are worth generating."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hotshape.backends.amd import hardware
from hotshape.backends.amd.tensile.architectures import THIN, Architecture
from hotshape.records.dtypes import size_bytes
from hotshape.records.problem import Problem

_WAVES = ((2, 2), (4, 1), (1, 4), (2, 1), (1, 2), (1, 1))
_SPLITS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64)
_LEAST_DEPTH = 256  # of k, for one split
_LONGEST_SIDE = 1024
_MOST_WAVE_TILES = 32  # TensileLite ends the whole job at a larger one
_WORKSPACE_BYTES = 128 * 2**20
_CACHE_SPEED = 3  # operands that workgroups share come from a cache, this much faster than from memory


class Tiling(NamedTuple):
    instruction: tuple[int, ...]  # the nine numbers of MatrixInstruction
    split: int

    @property
    def tile(self) -> tuple[int, int]:
        m, n, _, blocks, _, tiles_m, tiles_n, waves_m, waves_n = self.instruction
        return m * tiles_m * waves_m, n * blocks * tiles_n * waves_n

    @property
    def waves(self) -> int:
        return self.instruction[7] * self.instruction[8]


def tilings(problem: Problem, architecture: Architecture) -> list[tuple[float, Tiling]]:
    """Each with its estimated seconds, the fastest first. That only orders them; TensileLite measures."""
    accumulator_bytes = 8 if problem.a_type == "f64" else 4
    most_splits = min(
        problem.k // _LEAST_DEPTH,
        _WORKSPACE_BYTES // (problem.m * problem.n * problem.batch * accumulator_bytes),
    )
    splits = [split for split in _SPLITS if split <= max(1, most_splits)]
    every = (
        Tiling(i, split) for i in _instructions(problem, architecture, accumulator_bytes) for split in splits
    )
    return sorted((_estimate_s(problem, architecture, tiling), tiling) for tiling in every)


def _instructions(
    problem: Problem, architecture: Architecture, accumulator_bytes: int
) -> Iterator[tuple[int, ...]]:
    largest_area = 256 * (256 if problem.a_type in ("f32", "f64") or architecture.tensor_mover else 464)
    roomy = problem.m * problem.n > 65_536 and min(problem.m, problem.n) >= 64
    # No tile is longer than it takes to cover the problem with the smallest square instruction.
    most_m, most_n = (min(_LONGEST_SIDE, 16 * math.ceil(size / 16)) for size in (problem.m, problem.n))
    if architecture.tensor_mover:  # its waves share out the copies, so even a tiny problem gets four
        roomy, most_m, most_n = True, max(32, most_m), max(32, most_n)
    for base in architecture.instructions[problem.arithmetic]:
        if base == THIN and min(problem.m, problem.n) >= 16:
            continue
        for waves_m, waves_n in _WAVES[:3] if roomy else _WAVES:
            if base == THIN and waves_m > 1:  # TensileLite would lay the instruction's blocks out otherwise
                continue
            unit_m, unit_n = base[0] * waves_m, base[1] * base[3] * waves_n
            for tiles_m in range(1, min(_MOST_WAVE_TILES, most_m // unit_m) + 1):
                for tiles_n in range(1, min(_MOST_WAVE_TILES, most_n // unit_n) + 1):
                    area, waves = tiles_m * unit_m * tiles_n * unit_n, waves_m * waves_n
                    if area <= largest_area and (waves == 4 or area * accumulator_bytes <= 16_384 * waves):
                        yield (*base, 1, tiles_m, tiles_n, waves_m, waves_n)


def _estimate_s(problem: Problem, architecture: Architecture, tiling: Tiling) -> float:
    """Rounds of workgroups times what one takes, and then the summing of the splits."""
    roofline, units = hardware.roofline(architecture.target), architecture.compute_units
    whole = architecture.whole_units  # which the roofline is for
    (tile_m, tile_n), depth = tiling.tile, problem.k / tiling.split
    workgroups = math.ceil(problem.m / tile_m) * math.ceil(problem.n / tile_n) * problem.batch * tiling.split
    busy_lanes = tiling.waves / 4
    multiplying_s = (
        2 * tile_m * tile_n * depth * whole / roofline.flops_per_s[problem.arithmetic] / busy_lanes
    )
    loaded_bytes = (min(tile_m, problem.m) + min(tile_n, problem.n)) * depth * size_bytes(problem.a_type)
    loading_s = loaded_bytes * whole / (_CACHE_SPEED * roofline.bytes_per_s)
    rounds, split = float(math.ceil(workgroups / units)), float(tiling.split)
    if architecture.stream_k and split == 1:  # it shares the tiles' steps evenly among the compute units
        rounds = max(workgroups / units, min(1.0, _LEAST_DEPTH / problem.k))
        split = max(1.0, 1 / rounds)
    partial_bytes = 8 * problem.m * problem.n * problem.batch * split
    summing_s = partial_bytes / roofline.bytes_per_s + 1e-6 if split > 1 else 0.0
    return rounds * (multiplying_s + loading_s) + math.ceil(rounds) * 1e-6 + summing_s
