"""Large misaligned problems: aligned loads at full speed, and stores to any address (staged.cu)."""

from collections.abc import Iterable

from hotshape.backends.cuda.gemm.families.generated import Choice, ceil_div
from hotshape.backends.cuda.gemm.families.hopper import (
    RING_OVERHEAD_BYTES,
    SHARED_BYTES,
    HopperFamily,
    HopperFields,
    stage_bytes,
)
from hotshape.backends.cuda.gemm.families.repack import column_alignment
from hotshape.records.problem import FULL_ALIGNMENT

_TILES = ((128, 256), (256, 128), (128, 192), (128, 128), (128, 96), (128, 64))
_BANDS = (2, 4, 8, 16, 64)
_MOST_STAGES = 8
_FEWEST_TOKENS = 48


class StagedFamily(HopperFamily):
    name = "staged"

    def suits(self) -> bool:
        p = self.target.problem
        misaligned = self.repacking.operands or self.phases or column_alignment(p.d) < FULL_ALIGNMENT
        fills_the_gpu = p.m * p.n * p.batch >= 128 * 64 * self.target.sm_count / 2
        return bool(misaligned) and fills_the_gpu and p.n >= _FEWEST_TOKENS

    def tilings(self) -> Iterable[Choice]:
        p, choices = self.target.problem, []
        for tile_m, tile_n in _TILES:
            if p.trans_b == "T" and tile_n % 64:  # a contiguous n is loaded in whole rows of the swizzle
                continue
            for band in _BANDS:
                choices.append({"tile_m": tile_m, "tile_n": tile_n, "band": band})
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
            store_bytes=column_alignment(self.target.problem.d),
            fetch_bytes=choice["fetch_bytes"],
            band=choice["band"],
            most_blocks=self.target.sm_count,
            phased=int(self.phases > 0),
        )

    def macros(self, choice: Choice) -> dict[str, int | str]:
        return super().macros(choice) | {"STORE_UNITS": column_alignment(self.target.problem.d) // 2}

    def _slowness(self, choice: Choice) -> float:
        """The busiest multiprocessor's arithmetic and loads, with a preference for square waves of tiles."""
        tiles, tile_m, tile_n = self.tile_count(choice), choice["tile_m"], choice["tile_n"]
        each = tile_m * tile_n + 40 * (tile_m + tile_n)
        return ceil_div(tiles, self.target.sm_count) * each * (1 + 0.1 / min(choice["band"], 8))
