"""What the families that use Hopper's copy engine and its asynchronous tensor cores share (hopper.cuh)."""

import abc
import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

from hotshape.backends.cuda.gemm.families.generated import (
    COUNTABLE,
    Choice,
    GeneratedFamily,
    ceil_div,
    is_aligned,
    members,
    more_arguments,
)
from hotshape.backends.cuda.gemm.families.repack import Repacking, column_alignment
from hotshape.backends.cuda.gemm.formulas import Argument, Formula, TensorMap
from hotshape.backends.cuda.gemm.plans import Step, kernel_step
from hotshape.records.problem import FULL_ALIGNMENT, Problem
from hotshape.records.trial import CandidateError, Outcome

STEP = 64  # the depth of a tile
SHARED_BYTES = 227 * 1024  # that one block may have
RING_OVERHEAD_BYTES = 2048  # barriers, and room to align
FETCH_BYTES = (128, 256)  # for each miss of the cache; neither is always the faster
_LEAST_PHASED_K = 1024  # below this, adding the first terms one by one costs more than copying B
_MOST_PHASES = 8
_LOST_COLS = 8  # of a tile, where the phases divide k
_SCALE_BYTES = 1024  # of a stage, for block scales
_MAP_UINT16, _MAP_SWIZZLE_128, MAP_FETCH = 1, 3, {128: 2, 256: 3}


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


def hopper_launch(kind: str, f: HopperFields, p: Problem, stack: int = 1) -> Step:
    """Types, transposes and the epilogue are compiled in. Sizes are free, so that it can serve a range.

    A `stack` of blocks shares a tile of B, of which each loads a part (hopper.cuh).
    """
    part = f._replace(tile_n=f.tile_n // stack)
    count, along_k = _phase_count(p), f.phased and p.trans_b == "T"
    steps = f"ceil_div(k // {count}, {STEP})" if along_k else f"ceil_div(k, {STEP})"
    requires = [*COUNTABLE, is_aligned("a"), is_aligned("d", f.store_bytes), f"{f.split} <= {steps}"]
    a = _whole_map("a", "m", p.trans_a == "T", f.tile_m, f)
    batch, cols, outputs, more = "batch", "n", ("ldc", "ldd", "stride_c", "stride_d"), []
    if f.phased:  # as phases.cuh describes
        requires += ["batch == 1", f"ldb == {p.ldb}", f"{count} <= n", f"{STEP} <= k", "b % 2 == 0"]
        phase = _phase_of_k if along_k else _phase_of_n
        maps, heads = zip(*(phase(i % count, count, part, p) for i in range(_MOST_PHASES)), strict=True)
        b = maps[0]
        more = [*maps, *members("pointer", "a", "b"), *members("i64", "lda", "ldb"), *members("i32", *heads)]
        if along_k:
            a = _map(("a", "m", f"k // {count}", count, f"{2 * count} * lda", "2 * lda"), STEP, f)
        else:
            batch, cols = str(count), f"ceil_div(n, {count})"
            outputs = (f"{count} * ldc", f"{count} * ldd", "ldc", "ldd")
    else:
        requires.append(is_aligned("b"))
        b = _whole_map("b", "n", p.trans_b == "N", part.tile_n, f)
    tiles_m = f"ceil_div(m, {stack * f.tile_m})"
    tiles_n = f"ceil_div({cols}, {f.tile_n - _LOST_COLS * along_k})"
    tiles = f"{tiles_m} * {tiles_n} * {batch}"
    persistent: tuple[Formula, ...] = (
        f"{stack} * " * (stack > 1) + f"min({tiles}, {f.most_blocks // stack})",
        1,
        1,
    )
    return kernel_step(
        kind,
        grid=persistent if f.most_blocks else (f.split, tiles_m, f"{tiles_n} * {batch}"),
        threads=f.threads,
        shared_bytes=f.shared_bytes,
        cluster=stack if f.most_blocks else f.split,
        requires=[*requires, f"{tiles_m} * {tiles_n} <= {2**30} // {batch}"],
        arguments=(
            *(a, b, *members("pointer", "c", "bias", "d", "alpha_at", "beta_at"), *members("i64", *outputs)),
            *members("f32", "alpha", "beta"),
            *members("i32", "m", "n", batch, tiles_m, tiles_n, steps),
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


def _phase_of_n(phase: int, count: int, f: HopperFields, p: Problem) -> tuple[Argument, str]:
    """Its map, and the number of terms before its first aligned one."""
    start = f"(b + {2 * phase * p.ldb})"
    head, cols = f"(16 - {start} % 16) % 16 // 2", f"ceil_div(n - {phase}, {count})"
    col_bytes = 2 * count * p.ldb
    layout = (f"{start} + 2 * ({head})", f"k - {head}", cols, 1, col_bytes, f"{col_bytes} * {cols}")
    return _map(layout, f.tile_n, f), head


def _phase_of_k(phase: int, count: int, f: HopperFields, p: Problem) -> tuple[Argument, str]:
    """Its map, and the number of columns by which that starts early."""
    start, col_bytes, depth = f"(b + {2 * phase * p.ldb})", 2 * count * p.ldb, f"(k // {count})"
    head = f"{start} % 16 // 2"
    return _map(
        (f"{start} - {start} % 16", f"n + {head}", depth, 1, col_bytes, f"{col_bytes} * {depth}"), STEP, f
    ), head


def _map(
    layout: tuple[Formula, Formula, Formula, Formula, Formula, Formula], lines: int, f: HopperFields
) -> Argument:
    return "map", *TensorMap(*layout, 64, lines, 1, _MAP_UINT16, _MAP_SWIZZLE_128, MAP_FETCH[f.fetch_bytes])


def stack_of(choice: Choice) -> int:
    return choice.get("stack", 1)


def _phase_count(p: Problem) -> int:
    return _MOST_PHASES // math.gcd(p.ldb, _MOST_PHASES)


class HopperFamily(GeneratedFamily):
    compiled: tuple[str, ...] = ("tile_m", "tile_n")
    headers = (*GeneratedFamily.headers, "scales.cuh", "hopper.cuh", "promotion.cuh", "phases.cuh")
    needs = "a Hopper GPU"
    specific = True
    narrowest_phase = 0  # in columns

    @abc.abstractmethod
    def tilings(self) -> Iterable[Choice]:
        """The choices, less their fetch size."""

    @abc.abstractmethod
    def launch_fields(self, choice: Choice) -> HopperFields: ...

    def steps(self, choice: Choice) -> list[Step]:
        if self.is_block_scaled and max(choice["tile_m"], choice["tile_n"]) > 128:
            raise CandidateError(Outcome.UNSUPPORTED, "its tile spans several blocks of scales")
        return [self.launch(choice)]

    def launch(self, choice: Choice, whole: int = 2**30, finishing: bool = False) -> Step:
        step = hopper_launch(self.name, self.launch_fields(choice), self.problem, stack_of(choice))
        return step | {"arguments": step["arguments"] + more_arguments(whole, finishing)}

    @functools.cached_property
    def phases(self) -> int:
        """The classes of equally aligned columns, if B is misaligned in a way that needs no copy."""
        p = self.problem
        count = _phase_count(p)
        layout = p.trans_a == "N" and p.batch == 1 and column_alignment(p.b) < FULL_ALIGNMENT
        wide = p.n >= count * (self.narrowest_phase if p.trans_b == "N" else 1)
        return count if layout and wide and p.k >= _LEAST_PHASED_K else 0

    @property
    def phases_of_n(self) -> int:
        return self.phases if self.phases and self.problem.trans_b == "N" else 1

    @property
    def phases_of_k(self) -> int:
        return self.phases if self.phases and self.problem.trans_b == "T" else 1

    @property
    def step_count(self) -> int:
        """Those of one phase, which a split divides."""
        return ceil_div(self.problem.k // self.phases_of_k, STEP)

    @property
    def is_promoted(self) -> bool:
        return self.is_fp8 and (self.is_block_scaled or not self.problem.fast_accumulation)

    @property
    def repacking(self) -> Repacking:
        return Repacking(self.problem, "a" if self.phases else "ab")

    def stage_bytes(self, choice: Choice) -> int:
        return 2 * STEP * (choice["tile_m"] + choice["tile_n"]) + _SCALE_BYTES * self.is_block_scaled

    def tile_count(self, choice: Choice) -> int:
        """A stack's tiles count as one."""
        p, phases = self.problem, self.phases_of_n
        cols = choice["tile_n"] - _LOST_COLS * (self.phases > 0 and p.trans_b == "T")
        rows = choice["tile_m"] * stack_of(choice)
        return ceil_div(p.m, rows) * ceil_div(ceil_div(p.n, phases), cols) * phases * p.batch

    def runs_on(self, major: int) -> bool:
        return major == 9

    def choices(self) -> Iterable[Choice]:
        return ({**tiling, "fetch_bytes": size} for tiling in self.tilings() for size in FETCH_BYTES)

    def macros(self, choice: Choice) -> dict[str, int | str]:
        p = self.problem
        form = f"k{32 if self.is_fp8 else 16}.f32.{'.'.join(self.input_types)}"
        layout = "" if self.is_fp8 else f", {p.trans_a == 'N':d}, {p.trans_b == 'T':d}"
        return {
            "MULTIPLY(sums, a, b)": instruction(choice["tile_n"], form, f"0, 1, 1{layout}"),
            "MULTIPLY_ADD(sums, a, b)": instruction(choice["tile_n"], form, f"1, 1, 1{layout}"),
            "PHASES": self.phases,
            "PROMOTED": self.is_promoted,
            "MORE_STAGE_BYTES": _SCALE_BYTES * self.is_block_scaled,
        }


def instruction(width: int, form: str, options: str, held: bool = False) -> str:
    """A wgmma on `sums`, `a` and `b`; a `held` A is four registers.

    Inline assembly must name each of its registers, which no C++ template can do for every width.
    """
    inputs = [f'"r"((a)[{index}])' for index in range(4)] if held else ['"l"(a)']
    outputs = [f'"+f"(sums[{index}])' for index in range(width // 2)]
    *names, b = (f"%{index}" for index in range(len(outputs) + len(inputs) + 1))
    sums, a = ", ".join(names[: len(outputs)]), ", ".join(names[len(outputs) :])
    a = f"{{{a}}}" if held else a
    text = f"wgmma.mma_async.sync.aligned.m64n{width}{form} {{{sums}}}, {a}, {b}, {options};"
    return f'asm volatile("{text}" : {", ".join(outputs)} : {", ".join(inputs)}, "l"(b))'
