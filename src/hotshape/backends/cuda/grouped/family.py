"""The space of grouped.cu for one grouped GEMM, and each candidate's source and launch."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hotshape.backends.cuda.device.binaries import Recipe
from hotshape.backends.cuda.gemm import families
from hotshape.backends.cuda.gemm.families.generated import Choice, ceil_div, promising, ranked_space
from hotshape.backends.cuda.gemm.families.hopper import RING_OVERHEAD_BYTES, SHARED_BYTES, STEP, instruction
from hotshape.records.device import Roofline
from hotshape.records.dtypes import size_bytes
from hotshape.records.space import Candidate, Family
from hotshape.records.subject import GroupedGemm
from hotshape.records.trial import CandidateError, Outcome

NAME = "grouped"
VERSION = 2  # of how a choice is launched and timed; raising it retires stored timings
SOURCES = (
    *(Path(families.__file__).with_name(name) for name in ("arguments.h", "gemm.cuh", "hopper.cuh")),
    Path(__file__).with_name("grouped.cu"),
)
_NARROW = (8, 16, 32, 64)
_WIDE_TILES = ((64, 128), (128, 128), (256, 128), (192, 128), (192, 160), (128, 192), (128, 256))
FEW_ROWS = 256  # beyond, narrow tiles could lose to PyTorch's once one group takes most rows
_STAGES = (3, 4, 5, 6, 8, 12, 16, 24)
_MOST_STAGES, _MOST_SLOTS, _UNIT = 32, 8, 32  # as in the kernel
_SM_SHARED_BYTES, _RESERVED_BYTES = 228 * 1024, 1024  # of a multiprocessor, and of each block on it
_BANDS = (8, 2)
_LEAST_CLAIMING_US = 40.0  # clearing the counter takes a launch of its own
# Measured on Hopper: what one multiprocessor can load, and how long a load takes.
_SM_BYTES_PER_US, _LATENCY_US = 70e3, 0.8
_HOPELESS = 1.35  # times the best estimate
_COMPILED = ("tile_m", "tile_n")
_SUGGESTIONS = 12


class GroupedFamily:
    def __init__(self, gemm: GroupedGemm, sm_count: int, roofline: Roofline) -> None:
        self._gemm, self._sm_count, self._roofline = gemm, sm_count, roofline
        self._steps = ceil_div(gemm.k * size_bytes(gemm.dtype), 2 * STEP)
        self._promoted = gemm.is_scaled and not gemm.fast_accumulation

    def offer(self) -> tuple[Family, tuple[Candidate, ...]]:
        """The space, and what to try first: the best guess for each tile, and then the next best."""
        choices = promising(self._possible(), self._estimate_us, _HOPELESS)
        space = ranked_space(choices, ("resident * stages * tile_m", "tile_m * tile_n"), _COMPILED)
        best = {(c["tile_m"], c["tile_n"], c["resident"]): c for c in reversed(choices)}.values()
        first = [*(c for c in choices if c in best), *(c for c in choices if c not in best)]
        return Family(NAME, space), tuple(Candidate.of(NAME, choice) for choice in first[:_SUGGESTIONS])

    def recipe(self, choice: Choice) -> Recipe:
        """No size is compiled in, so all layers and token counts share a few builds."""
        gemm, grain = self._gemm, _grain(choice)
        widths = range(grain, choice["tile_n"] + 1, grain)
        numbers = {
            "TILE_M": choice["tile_m"],
            "TILE_N": choice["tile_n"],
            "GRAIN": grain,
            "WARPGROUPS": _warpgroups(choice),
            "RESIDENT": self._most_resident(choice),
            "TRANS_A": gemm.k_contiguous,
            "SCALED": gemm.is_scaled,
            "PROMOTED": self._promoted,
            **dict.fromkeys(("TRANS_B", "BETA", "BIAS", "RELU", "GELU"), 0),  # which the headers ask for
        }
        texts = {"TYPE": '"bf16"', "MULTIPLY_ADDS": " ".join(_multiply_add(width, gemm) for width in widths)}
        return Recipe(SOURCES, (*((name, f"{n:d}") for name, n in numbers.items()), *texts.items()), True)

    def step(self, choice: Choice) -> dict[str, Any]:
        """What piece/launch.py needs beside the binary. Raises CandidateError if the choice cannot run."""
        if (slots := self._slots(choice)) < 1 or not 2 <= choice["stages"] <= _MOST_STAGES:
            raise CandidateError(Outcome.UNSUPPORTED, "its stages do not fit in shared memory")
        return {
            **choice,
            "kind": NAME,
            "threads": 128 + 128 * _warpgroups(choice),
            "shared_bytes": self._fixed_bytes(choice) + slots * _slot_bytes(choice),
            "blocks": self._sm_count * choice["resident"],
            "grain": _grain(choice),
            "slots": slots,
        }

    def tiles(self) -> Iterator[Choice]:
        rows = self._gemm.rows
        tiles: list[tuple[int, int]] = []
        if rows <= FEW_ROWS:
            tiles += itertools.product((64, 128), [next(n for n in _NARROW if n >= min(rows, _NARROW[-1]))])
        if rows > _NARROW[-1]:
            tiles += _WIDE_TILES if rows > FEW_ROWS else _WIDE_TILES[:2]
        for choice in ({"tile_m": tile_m, "tile_n": tile_n} for tile_m, tile_n in tiles):
            if self._sums(choice) <= (128 if _warpgroups(choice) < 3 else 80):
                yield choice

    def _possible(self) -> Iterator[Choice]:
        long = self._roofline.floor_us(self._gemm) >= _LEAST_CLAIMING_US
        for tile in self.tiles():
            largest = max(max(sizes, default=0) for sizes in self._gemm.group_sizes)
            options = {
                "resident": range(1, self._most_resident(tile) + 1),
                "stages": _STAGES,
                "claims": (1, 0) if long else (0,),
                "evicts": (1, 0),
                "fetch_bytes": (128, 256),
                "band": _BANDS if largest > min(_BANDS) * tile["tile_n"] else _BANDS[:1],
            }
            for values in itertools.product(*options.values()):
                choice = {**tile, **dict(zip(options, values, strict=True))}
                if self._slots(choice) >= 1:
                    yield choice

    def _estimate_us(self, choice: Choice) -> float:
        gemm, sms, tile_m, grain = self._gemm, self._sm_count, choice["tile_m"], _grain(choice)
        sizes, tiles_m = gemm.group_sizes[0], ceil_div(gemm.n, tile_m)
        tiles = max(1, tiles_m * sum(ceil_div(size, choice["tile_n"]) for size in sizes))
        width = tiles_m * sum(grain * ceil_div(size, grain) for size in sizes) / tiles
        blocks = min(tiles, sms * choice["resident"])
        loaded_bytes = 2 * STEP * self._steps * (tile_m + width)  # for one tile
        rate = self._roofline.flops_per_s[gemm.arithmetic] / sms / 1e6
        # Wider tiles take less of shared memory's bandwidth for each product.
        tile_us = max(
            2 * gemm.k * tile_m * width / rate + loaded_bytes / 10 / _SM_BYTES_PER_US,
            loaded_bytes / _SM_BYTES_PER_US,
        )
        busy_us = ceil_div(tiles, sms) * tile_us
        waiting_us = ceil_div(tiles, blocks) * self._steps / (choice["stages"] - 1) * _LATENCY_US
        losses = (
            0.1 * (not choice["evicts"]) * (tiles < 2 * tiles_m * len(sizes)),
            0.15
            * min(1, tiles / tiles_m / max(1, len(sizes)) - 1),  # some weights are read again from memory
            0.03 * (choice["claims"] == (tiles < 8 * blocks)),
            0.02 * (choice["fetch_bytes"] > 128),
            0.01 * (choice["band"] != _BANDS[0]),
            0.02 * (self._slots(choice) * _UNIT < width),
        )
        # A cubic norm, since the three never overlap fully.
        times = (self._roofline.memory_us(gemm), busy_us, waiting_us)
        return self._roofline.launch_us + (1 + sum(losses)) * math.cbrt(sum(us**3 for us in times))

    def _sums(self, tile: Choice) -> int:
        """The registers that each multiplying thread holds them in."""
        return tile["tile_m"] * tile["tile_n"] // 128 // _warpgroups(tile) * (1 + self._promoted)

    def _most_resident(self, tile: Choice) -> int:
        """Blocks on one multiprocessor, as far as its registers go."""
        return max(1, 2**16 // (128 + 128 * _warpgroups(tile)) // (self._sums(tile) + 40))

    def _fixed_bytes(self, choice: Choice) -> int:
        tables = 16 * (_MOST_STAGES + _MOST_SLOTS) + 4 * (self._gemm.groups + 1)
        stage_bytes = 2 * STEP * (choice["tile_m"] + choice["tile_n"])
        return RING_OVERHEAD_BYTES + choice["stages"] * stage_bytes + tables

    def _slots(self, choice: Choice) -> int:
        """As many as a whole tile takes, if the stages leave room."""
        room = min(SHARED_BYTES, _SM_SHARED_BYTES // choice["resident"] - _RESERVED_BYTES)
        fitting = (room - self._fixed_bytes(choice)) // _slot_bytes(choice)
        return min(fitting, ceil_div(choice["tile_n"], _UNIT))


def _warpgroups(tile: Choice) -> int:
    return 2 if tile["tile_m"] == 256 else tile["tile_m"] // 64


def _grain(tile: Choice) -> int:
    """The kernel has code for each multiple of it, and at most eight."""
    width = tile["tile_n"]
    return next(grain for grain in itertools.count(8, 8) if width % grain == 0 and width <= 8 * grain)


def _slot_bytes(tile: Choice) -> int:
    return 2 * (tile["tile_m"] + 8) * min(tile["tile_n"], _UNIT)


def _multiply_add(width: int, gemm: GroupedGemm) -> str:
    types = "k32.f32.e4m3.e4m3" if gemm.is_scaled else "k16.f32.bf16.bf16"
    layout = "" if gemm.is_scaled else f", {not gemm.k_contiguous:d}, 0"
    adding, starting = (instruction(width, types, f"{keep}, 1, 1{layout}") for keep in (1, 0))
    head = f"template <bool KEEP> INLINE void multiply_add(float (&sums)[{width // 2}], u64 a, u64 b)"
    return f"{head} {{ if (KEEP) {adding}; else {starting}; }}"
