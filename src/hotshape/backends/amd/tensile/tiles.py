"""For one size, the matrix instructions, tiles and splits of k that are worth generating."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from hotshape.backends.amd import hardware
from hotshape.records.dtypes import size_bytes
from hotshape.records.problem import Problem

Instruction = tuple[int, int, int, int]  # m, n, k and blocks


class Architecture(NamedTuple):
    name: str
    compute_units: int
    shared_bytes: int  # for one workgroup
    stream_k: bool
    schedule: str
    device_names: tuple[str, ...]
    logic_folder: str  # of the shipped logic
    instructions: dict[str, tuple[Instruction, ...]]  # by `Problem.arithmetic`


def _pair(k: int) -> tuple[Instruction, ...]:
    return (16, 16, k, 1), (32, 32, k // 2, 1)


_THIN = (4, 4, 4, 16)
_BOTH = {"f32": _pair(4), "f64": _pair(4)[:1]}
_GFX942 = {"f16": (*_pair(16), _THIN), "bf16": (*_pair(16), _THIN), "tf32": _pair(8)[:1], "f8": _pair(32)}
_GFX950 = {"f16": _pair(32), "bf16": _pair(32), "tf32": _pair(32), "f8": _pair(128)}
ARCHITECTURES = {
    "gfx942": Architecture(
        name="gfx942",
        compute_units=304,
        shared_bytes=64 * 1024,
        stream_k=False,
        schedule="aquavanjaram",
        device_names=("Device 0049", "Device 0050"),
        logic_folder="aquavanjaram/gfx942/Equality",
        instructions={**_BOTH, **_GFX942, "i8": (*_pair(32), _THIN)},
    ),
    "gfx950": Architecture(
        name="gfx950",
        compute_units=256,
        shared_bytes=160 * 1024,
        stream_k=True,
        schedule="gfx950",
        device_names=("Device 75a0",),
        logic_folder="gfx950/gfx950/Equality",
        instructions={**_BOTH, **_GFX950, "i8": _pair(64)},
    ),
}
_WAVES = ((2, 2), (4, 1), (1, 4), (2, 1), (1, 2), (1, 1))
_SPLITS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64)
_LEAST_DEPTH = 256  # of k, for one split
_LONGEST_SIDE = 1024
_WORKSPACE_BYTES = 128 * 2**20
_MOST_TILINGS = 48
_SAME_TILE = 2  # so that a few shapes do not fill the list
_SLOWEST = 2.0  # times the best estimate
_CACHE_SPEED = 3  # operands that workgroups share come from a cache, this much faster than from memory


class Tiling(NamedTuple):
    instruction: tuple[int, ...]  # the nine numbers of MatrixInstruction
    split: int

    @property
    def tile(self) -> tuple[int, int]:
        m, n, _, blocks, _, tiles_m, tiles_n, waves_m, waves_n = self.instruction
        return m * tiles_m * waves_m, n * blocks * tiles_n * waves_n


def depths(problem: Problem, architecture: Architecture) -> list[int]:
    """Values of DepthU, the k of one loop step: 64 to 512 bytes of it, and no more than k can fill."""
    least = max(k for _, _, k, _ in architecture.instructions[problem.arithmetic])
    steps = sorted({max(least, step // size_bytes(problem.a_type)) for step in (64, 128, 256, 512)})
    return [depth for depth in steps if depth == steps[0] or depth <= problem.k]


def tilings(problem: Problem, architecture: Architecture) -> list[Tiling]:
    """The most promising first. The estimate only draws up the list; TensileLite measures it."""
    accumulator_bytes = 8 if problem.a_type == "f64" else 4
    most_splits = min(
        problem.k // _LEAST_DEPTH,
        _WORKSPACE_BYTES // (problem.m * problem.n * problem.batch * accumulator_bytes),
    )
    splits = [split for split in _SPLITS if split <= max(1, most_splits)]
    every = (
        Tiling(i, split) for i in _instructions(problem, architecture, accumulator_bytes) for split in splits
    )
    ranked = sorted((_estimate_s(problem, architecture, tiling), tiling) for tiling in every)
    chosen, uses = [], Counter[tuple[int, int]]()
    for seconds, tiling in ranked:
        if seconds <= _SLOWEST * ranked[0][0] and uses[tiling.tile] < _SAME_TILE:
            uses[tiling.tile] += 1
            chosen.append(tiling)
    return chosen[:_MOST_TILINGS]


def _instructions(
    problem: Problem, architecture: Architecture, accumulator_bytes: int
) -> Iterator[tuple[int, ...]]:
    largest_area = 256 * (256 if problem.a_type in ("f32", "f64") else 464)
    step_bytes = depths(problem, architecture)[0] * size_bytes(problem.a_type)
    roomy = problem.m * problem.n > 65_536 and min(problem.m, problem.n) >= 64
    available = architecture.instructions[problem.arithmetic]
    for base in available:
        if base == _THIN and min(problem.m, problem.n) >= 16:
            continue
        for waves_m, waves_n in _WAVES[:3] if roomy else _WAVES:
            unit_m, unit_n = base[0] * waves_m, base[1] * base[3] * waves_n
            # No tile is longer than it takes to cover the problem with the smallest square instruction.
            most_m, most_n = (
                min(_LONGEST_SIDE, 16 * math.ceil(size / 16)) for size in (problem.m, problem.n)
            )
            for tiles_m in range(1, most_m // unit_m + 1):
                for tiles_n in range(1, most_n // unit_n + 1):
                    tile_m, tile_n, waves = tiles_m * unit_m, tiles_n * unit_n, waves_m * waves_n
                    registers_fit = waves == 4 or tile_m * tile_n * accumulator_bytes * 4 / waves <= 65_536
                    operands_fit = (tile_m + tile_n) * step_bytes <= architecture.shared_bytes
                    if tile_m * tile_n <= largest_area and registers_fit and operands_fit:
                        yield (*base, 1, tiles_m, tiles_n, waves_m, waves_n)


def _estimate_s(problem: Problem, architecture: Architecture, tiling: Tiling) -> float:
    """Rounds of workgroups times what one takes, and then the summing of the splits."""
    roofline, units = hardware.roofline(architecture.name), architecture.compute_units
    (tile_m, tile_n), depth = tiling.tile, problem.k / tiling.split
    workgroups = math.ceil(problem.m / tile_m) * math.ceil(problem.n / tile_n) * problem.batch * tiling.split
    busy_lanes = tiling.instruction[7] * tiling.instruction[8] / 4
    multiplying_s = (
        2 * tile_m * tile_n * depth * units / roofline.flops_per_s[problem.arithmetic] / busy_lanes
    )
    loaded_bytes = (min(tile_m, problem.m) + min(tile_n, problem.n)) * depth * size_bytes(problem.a_type)
    loading_s = loaded_bytes * units / (_CACHE_SPEED * roofline.bytes_per_s)
    rounds, split = float(math.ceil(workgroups / units)), float(tiling.split)
    if architecture.stream_k and split == 1:  # it shares the tiles' steps evenly among the compute units
        rounds = max(workgroups / units, min(1.0, _LEAST_DEPTH / problem.k))
        split = max(1.0, 1 / rounds)
    partial_bytes = 8 * problem.m * problem.n * problem.batch * split
    summing_s = partial_bytes / roofline.bytes_per_s + 1e-6 if split > 1 else 0.0
    return rounds * (multiplying_s + loading_s) + math.ceil(rounds) * 1e-6 + summing_s
