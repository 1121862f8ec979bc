"""What the families that use Hopper's copy engine and its asynchronous tensor cores share (hopper.cuh)."""

import abc
import functools
import math
from collections.abc import Iterable, Iterator

from hotshape.backends.cuda.families.generated import Choice, GeneratedFamily, ceil_div
from hotshape.backends.cuda.families.repack import Repacking, column_alignment
from hotshape.problem import FULL_ALIGNMENT

STEP = 64  # the depth of a tile
SHARED_BYTES = 227 * 1024  # that one block may have
RING_OVERHEAD_BYTES = 2048  # barriers, and room to align
_FETCH_BYTES = (128, 256)  # for each miss of the cache; neither is always the faster
_LEAST_PHASED_K = 1024  # below this, adding the first terms one by one costs more than copying B


def stage_bytes(choice: Choice) -> int:
    return 2 * STEP * (choice["tile_m"] + choice["tile_n"])


class HopperFamily(GeneratedFamily):
    compiled = ("tile_m", "tile_n")
    headers = (*GeneratedFamily.headers, "hopper.cuh", "phases.cuh")
    needs = "a Hopper GPU"
    specific = True
    narrowest_phase = 0  # in columns

    @abc.abstractmethod
    def tilings(self) -> Iterable[Choice]:
        """The choices, less their fetch size."""

    @functools.cached_property
    def phases(self) -> int:
        """The classes of equally aligned columns, if B is misaligned in the way that needs no copy."""
        p = self.ground.problem
        count = 8 // math.gcd(p.ldb, 8)
        layout = p.trans_a == p.trans_b == "N" and p.batch == 1 and column_alignment(p.b) < FULL_ALIGNMENT
        return count if layout and p.k >= _LEAST_PHASED_K and p.n >= count * self.narrowest_phase else 0

    @functools.cached_property
    def repacking(self) -> Repacking:
        return Repacking(self.ground.problem, "a" if self.phases else "ab")

    def tile_count(self, choice: Choice) -> int:
        p, phases = self.ground.problem, self.phases or 1
        return ceil_div(p.m, choice["tile_m"]) * ceil_div(p.n, choice["tile_n"] * phases) * phases * p.batch

    def runs_on(self, major: int) -> bool:
        return major == 9

    def choices(self) -> Iterable[Choice]:
        return ({**tiling, "fetch_bytes": size} for tiling in self.tilings() for size in _FETCH_BYTES)

    def macros(self, choice: Choice) -> dict[str, int | str]:
        p = self.ground.problem
        instruction = _multiply_add(choice["tile_n"], p.a_type, p.trans_a == "N", p.trans_b == "T")
        return {"MULTIPLY_ADD(sums, a, b)": " ".join(instruction), "PHASED": self.phases > 0}


def _multiply_add(width: int, dtype: str, m_contiguous: bool, n_contiguous: bool) -> Iterator[str]:
    """Inline assembly must name each of its registers, which no C++ template can do for every width."""
    count = width // 2
    registers = ", ".join(f"%{index}" for index in range(count))
    yield f'asm volatile("wgmma.mma_async.sync.aligned.m64n{width}k16.f32.{dtype}.{dtype} {{{registers}}},'
    yield f'%{count}, %{count + 1}, 1, 1, 1, {m_contiguous:d}, {n_contiguous:d};" :'
    yield ", ".join(f'"+f"(sums[{index}])' for index in range(count))
    yield ': "l"(a), "l"(b))'
