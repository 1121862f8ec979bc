"""Large misaligned problems: aligned loads at full speed, and stores to any address (staged.cu)."""

import itertools
from collections.abc import Iterable

from hotshape.backends.cuda.gemm.families.generated import Choice, ceil_div
from hotshape.backends.cuda.gemm.families.hopper import (
    RING_OVERHEAD_BYTES,
    SHARED_BYTES,
    HopperFamily,
    HopperFields,
    stack_of,
)
from hotshape.backends.cuda.gemm.families.repack import column_alignment
from hotshape.backends.cuda.gemm.plans import Step
from hotshape.records.problem import FULL_ALIGNMENT

_TILES = ((128, 256), (256, 128), (128, 192), (128, 128), (128, 96), (128, 64))
_BANDS = (2, 4, 8, 16, 64)
_SPLITS = (2, 3, 4, 5, 6, 8)
_FINISHING_STEPS = 6  # what a second launch costs, in steps of multiplying; each part adds a quarter
_MOST_STAGES = 8
_NARROWEST_SHARED = 128  # columns of a tile, below which B is little of what a block loads
_FEWEST_TOKENS = 48


class StagedFamily(HopperFamily):
    name = "staged"
    compiled = ("tile_m", "tile_n", "stack", "split")

    def suits(self) -> bool:
        p = self.problem
        misaligned = self.repacking.operands or self.phases or column_alignment(p.d) < FULL_ALIGNMENT
        fills_the_gpu = p.m * p.n * p.batch >= 128 * 64 * self.target.sm_count / 2
        return bool(misaligned) and fills_the_gpu and p.n >= _FEWEST_TOKENS

    def tilings(self) -> Iterable[Choice]:
        p, choices = self.problem, []
        for (tile_m, tile_n), stack in itertools.product(_TILES, (2, 1)):
            if p.trans_b == "T" and tile_n % 64:  # a contiguous n is loaded in whole rows of the swizzle
                continue
            if stack > 1 and (tile_n < _NARROWEST_SHARED or p.m <= tile_m or self.target.sm_count < stack):
                continue
            tile = {"tile_m": tile_m, "tile_n": tile_n, "stack": stack}
            by_time = sorted((1, *_SPLITS), key=lambda split: self._waves({**tile, "split": split}))
            splits = {1, *(split for split in by_time[: by_time.index(1)][:2] if split <= self.step_count)}
            for band in _BANDS:
                choices += [{**tile, "band": band, "split": split} for split in sorted(splits)]
                if band * tile_n >= p.n:
                    break
        return sorted(choices, key=self._slowness)

    def steps(self, choice: Choice) -> list[Step]:
        if not (tail := self._split_tiles(choice)):
            return [self.launch(choice)]
        p, whole = self.problem, self.tile_count(choice) - tail
        stacks = min(self._at_once(choice), whole + tail * choice["split"])
        fixed = [f"{name} == {getattr(p, name)}" for name in ("m", "n", "batch")]
        launches = ((self.launch(choice, whole), stacks), (self.launch(choice, whole, finishing=True), tail))
        return [
            step | {"grid": [count * stack_of(choice), 1, 1], "requires": step["requires"] + fixed}
            for step, count in launches
        ]

    def scratch_bytes(self, choice: Choice) -> int:
        parts = self._split_tiles(choice) * stack_of(choice) * choice.get("split", 1)
        return 4 * choice["tile_m"] * choice["tile_n"] * parts

    def launch_fields(self, choice: Choice) -> HopperFields:
        fixed_bytes = RING_OVERHEAD_BYTES + 2 * (choice["tile_m"] + 8) * choice["tile_n"]
        stages = min(_MOST_STAGES, (SHARED_BYTES - fixed_bytes) // self.stage_bytes(choice))
        return HopperFields(
            threads=384,
            shared_bytes=fixed_bytes + stages * self.stage_bytes(choice),
            tile_m=choice["tile_m"],
            tile_n=choice["tile_n"],
            stages=stages,
            store_bytes=column_alignment(self.problem.d),
            fetch_bytes=choice["fetch_bytes"],
            split=choice["split"] if self._split_tiles(choice) else 1,
            band=choice["band"],
            most_blocks=self.target.sm_count,
            phased=int(self.phases > 0),
        )

    def macros(self, choice: Choice) -> dict[str, int | str]:
        return super().macros(choice) | {
            "STORE_UNITS": column_alignment(self.problem.d) // 2,
            "STACK": stack_of(choice),
            # With phases k is long, and the kernel without it spills registers.
            "SPLITS": self._split_tiles(choice) > 0 or self.phases > 0,
        }

    def _at_once(self, choice: Choice) -> int:
        """The tiles of a wave."""
        return self.target.sm_count // stack_of(choice)

    def _split_tiles(self, choice: Choice) -> int:
        """Those of the last, partial wave."""
        return self.tile_count(choice) % self._at_once(choice) if choice.get("split", 1) > 1 else 0

    def _waves(self, choice: Choice) -> float:
        at_once, split = self._at_once(choice), choice["split"]
        whole, tail = divmod(self.tile_count(choice), at_once)
        finishing = (split > 1) * _FINISHING_STEPS * (1 + split / 4) / (self.step_count * self.phases_of_k)
        return whole + ceil_div(tail * split, at_once) / split + finishing

    def _slowness(self, choice: Choice) -> float:
        """The busiest multiprocessor's arithmetic and loads, with a preference for square waves of tiles."""
        tile_m, tile_n = choice["tile_m"], choice["tile_n"]
        each = tile_m * tile_n + 40 * (tile_m + tile_n / stack_of(choice))
        return self._waves(choice) * each * (1 + 0.1 / min(choice["band"], 8))
