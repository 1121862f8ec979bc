"""What the families that use Hopper's copy engine and its asynchronous tensor cores share (hopper.cuh)."""

import abc
import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hotshape.backends.cuda.gemm.families.generated import (
    COUNTABLE,
    Choice,
    GeneratedFamily,
    ceil_div,
    is_aligned,
    members,
)
from hotshape.backends.cuda.gemm.families.repack import Repacking, column_alignment
from hotshape.backends.cuda.gemm.formulas import Argument, Formula, TensorMap
from hotshape.backends.cuda.gemm.plans import Step, kernel_step
from hotshape.records.problem import FULL_ALIGNMENT, Problem

STEP = 64  # the depth of a tile
SHARED_BYTES = 227 * 1024  # that one block may have
RING_OVERHEAD_BYTES = 2048  # barriers, and room to align
_FETCH_BYTES = (128, 256)  # for each miss of the cache; neither is always the faster
_LEAST_PHASED_K = 1024  # below this, adding the first terms one by one costs more than copying B


_MOST_PHASES = 8
_MAP_UINT16, _MAP_SWIZZLE_128, _MAP_FETCH = 1, 3, {128: 2, 256: 3}


class HopperFields(NamedTuple):
    threads: int
    shared_bytes: int
    tile_m: int
    tile_n: int
    stages: int
    store_bytes: int  # the alignment that D's columns need
    fetch_bytes: int
    split: int = 1
    band: int = 0
    most_blocks: int = 0  # 0: a block for each tile
    phased: int = 0  # whether B is read where it lies, although it is misaligned


def hopper_launch(kind: str, f: HopperFields, p: Problem) -> Step:
    """Types, transposes and the epilogue are compiled in. Sizes are free, so that it can serve a range."""
    requires = [
        *COUNTABLE,
        is_aligned("a"),
        is_aligned("d", f.store_bytes),
        f"{f.split} <= ceil_div(k, {STEP})",
    ]
    a = _whole_map("a", "m", p.trans_a == "T", f.tile_m, f)
    if f.phased:
        # The problem becomes a batch of phases, as phases.cuh describes.
        count = _phase_count(p)
        requires += ["batch == 1", f"ldb == {p.ldb}", f"{count} <= n", f"{STEP} <= k", "b % 2 == 0"]
        maps, heads = zip(*(_phase(i % count, count, f, p) for i in range(_MOST_PHASES)), strict=True)
        b, batch, cols = maps[0], str(count), f"ceil_div(n, {count})"
        outputs = (f"{count} * ldc", f"{count} * ldd", "ldc", "ldd")
        more = [*maps, *members("pointer", "a", "b"), *members("i64", "lda", "ldb"), *members("i32", *heads)]
    else:
        requires.append(is_aligned("b"))
        b, batch, cols = _whole_map("b", "n", p.trans_b == "N", f.tile_n, f), "batch", "n"
        outputs, more = ("ldc", "ldd", "stride_c", "stride_d"), []
    tiles_m, tiles_n = f"ceil_div(m, {f.tile_m})", f"ceil_div({cols}, {f.tile_n})"
    tiles = f"{tiles_m} * {tiles_n} * {batch}"
    persistent: tuple[Formula, ...] = (f"min({tiles}, {f.most_blocks})", 1, 1)
    return kernel_step(
        kind,
        grid=persistent if f.most_blocks else (f.split, tiles_m, f"{tiles_n} * {batch}"),
        threads=f.threads,
        shared_bytes=f.shared_bytes,
        cluster=f.split,
        requires=[*requires, f"{tiles_m} * {tiles_n} <= {2**30} // {batch}"],
        arguments=(
            *(a, b, *members("pointer", "c", "bias", "d", "alpha_at", "beta_at"), *members("i64", *outputs)),
            *members("f32", "alpha", "beta"),
            *members("i32", "m", "n", batch, tiles_m, tiles_n, f"ceil_div(k, {STEP})"),
            *members("i32", "stride_a > 0", "stride_b > 0", f.stages, f.split, f"min({f.band}, {tiles_n})"),
            *more,
        ),
    )


def _whole_map(operand: str, size: str, k_contiguous: bool, lines: int, f: HopperFields) -> Argument:
    """A box holds STEP along k. Where k is not the contiguous index, the swizzle limits it to 64 lines."""
    rows, cols = ("k", size) if k_contiguous else (size, "k")
    ld, stride = f"ld{operand}", f"stride_{operand}"
    # Where the batch shares one matrix the stride is unused, but the driver still wants a valid one.
    strides = (f"2 * {ld}", f"2 * ({stride} + ({stride} == 0) * {ld} * {cols})")
    layout = (operand, rows, cols, f"1 + ({stride} > 0) * (batch - 1)", *strides)
    return _map(layout, lines if k_contiguous else STEP, f)


def _phase(phase: int, count: int, f: HopperFields, p: Problem) -> tuple[Argument, str]:
    """Its map, and the number of terms before its first aligned one."""
    start = f"(b + {2 * phase * p.ldb})"
    head, cols = f"(16 - {start} % 16) % 16 // 2", f"ceil_div(n - {phase}, {count})"
    col_bytes = 2 * count * p.ldb
    layout = (f"{start} + 2 * ({head})", f"k - {head}", cols, 1, col_bytes, f"{col_bytes} * {cols}")
    return _map(layout, f.tile_n, f), head


def _map(
    layout: tuple[Formula, Formula, Formula, Formula, Formula, Formula], lines: int, f: HopperFields
) -> Argument:
    return "map", *TensorMap(*layout, 64, lines, 1, _MAP_UINT16, _MAP_SWIZZLE_128, _MAP_FETCH[f.fetch_bytes])


def _phase_count(p: Problem) -> int:
    return _MOST_PHASES // math.gcd(p.ldb, _MOST_PHASES)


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

    @abc.abstractmethod
    def launch_fields(self, choice: Choice) -> HopperFields: ...

    def launch(self, choice: Choice) -> Step:
        return hopper_launch(self.name, self.launch_fields(choice), self.target.problem)

    @functools.cached_property
    def phases(self) -> int:
        """The classes of equally aligned columns, if B is misaligned in the way that needs no copy."""
        p = self.target.problem
        count = _phase_count(p)
        layout = p.trans_a == p.trans_b == "N" and p.batch == 1 and column_alignment(p.b) < FULL_ALIGNMENT
        return count if layout and p.k >= _LEAST_PHASED_K and p.n >= count * self.narrowest_phase else 0

    @functools.cached_property
    def repacking(self) -> Repacking:
        return Repacking(self.target.problem, "a" if self.phases else "ab")

    def tile_count(self, choice: Choice) -> int:
        p, phases = self.target.problem, self.phases or 1
        return ceil_div(p.m, choice["tile_m"]) * ceil_div(p.n, choice["tile_n"] * phases) * phases * p.batch

    def runs_on(self, major: int) -> bool:
        return major == 9

    def choices(self) -> Iterable[Choice]:
        return ({**tiling, "fetch_bytes": size} for tiling in self.tilings() for size in _FETCH_BYTES)

    def macros(self, choice: Choice) -> dict[str, int | str]:
        p = self.target.problem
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
