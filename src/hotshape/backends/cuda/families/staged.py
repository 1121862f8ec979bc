"""Large misaligned problems: aligned loads at full speed, and stores to any address (staged.cu)."""

import itertools
from collections.abc import Iterable

from hotshape.backends.cuda.families.hopper import (
    RING_OVERHEAD_BYTES,
    SHARED_BYTES,
    Choice,
    HopperFamily,
    ceil_div,
    stage_bytes,
)
from hotshape.backends.cuda.families.repack import column_alignment
from hotshape.backends.cuda.plans import STAGED, HopperFields
from hotshape.problem import FULL_ALIGNMENT

_TILES = ((256, 128), (128, 256), (128, 192), (256, 96), (128, 128), (128, 96), (256, 64), (128, 64))
_BANDS = (2, 4, 8, 16, 64)
_MOST_STAGES = 8
_FEWEST_TOKENS = 48


class StagedFamily(HopperFamily):
    name = STAGED
    compiled = ("tile_m", "tile_n", "pair")

    def suits(self, default_us: float) -> bool:
        p = self.ground.problem
        misaligned = self.repacking.operands or column_alignment(p.d) < FULL_ALIGNMENT
        fills_the_gpu = p.m * p.n * p.batch >= 128 * 64 * self.ground.sm_count / 2
        return bool(misaligned) and fills_the_gpu and p.n >= _FEWEST_TOKENS

    def choices(self) -> Iterable[Choice]:
        p, choices = self.ground.problem, []
        for (tile_m, tile_n), pair in itertools.product(_TILES, (2, 1)):
            # A contiguous n is loaded in whole rows of the swizzle.
            if pair > self.ground.sm_count or (p.trans_b == "T" and tile_n % (64 * pair)):
                continue
            for band in _BANDS:
                choices.append({"tile_m": tile_m, "tile_n": tile_n, "pair": pair, "band": band})
                if band * tile_n >= p.n:
                    break
        return sorted(choices, key=self._slowness)

    def launch_fields(self, choice: Choice) -> HopperFields:
        fixed_bytes = RING_OVERHEAD_BYTES + 2 * (choice["tile_m"] + 8) * choice["tile_n"]
        stages = min(_MOST_STAGES, (SHARED_BYTES - fixed_bytes) // stage_bytes(choice))
        return HopperFields(
            threads=384,
            shared_bytes=fixed_bytes + stages * stage_bytes(choice),
            tile_m=choice["tile_m"],
            tile_n=choice["tile_n"],
            stages=stages,
            dependent=choice.get("dependent", 1),
            cluster=choice["pair"],
            store_bytes=column_alignment(self.ground.problem.d),
            band=choice["band"],
            most_blocks=self.ground.sm_count,
        )

    def constants(self, choice: Choice) -> dict[str, int]:
        return {"PAIR": choice["pair"], "STORE_UNITS": column_alignment(self.ground.problem.d) // 2}

    def _slowness(self, choice: Choice) -> float:
        """The busiest multiprocessor's arithmetic and loads, with a preference for square waves of tiles."""
        p, tile_m, tile_n, pair = self.ground.problem, choice["tile_m"], choice["tile_n"], choice["pair"]
        pairs = ceil_div(p.m, tile_m * pair) * ceil_div(p.n, tile_n) * p.batch
        each = tile_m * tile_n + 40 * (tile_m + tile_n / pair)
        return ceil_div(pairs, self.ground.sm_count // pair) * each * (1 + 0.1 / min(choice["band"], 16))
