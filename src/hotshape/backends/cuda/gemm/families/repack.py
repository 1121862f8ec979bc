"""Copy the operands at fault into scratch memory, where fast kernels can use them (repack.cu)."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hotshape.backends.cuda.device.binaries import Binaries, Recipe
from hotshape.backends.cuda.gemm.formulas import Formula
from hotshape.backends.cuda.gemm.plans import Step, kernel_fields, kernel_step
from hotshape.records.device import Roofline
from hotshape.records.dtypes import size_bytes
from hotshape.records.problem import FULL_ALIGNMENT, Matrix, Problem

REPACK_RECIPE = Recipe(tuple(Path(__file__).with_name(name) for name in ("arguments.h", "repack.cu")))
TYPES = ("f16", "bf16", "f32", "f64")
TOO_LARGE = "Aligned copies of some misaligned operands need more than --workspace, so they were not tried."
_LONG_COLUMN_BYTES, _COPY_ALIGNMENT = 512, 256
_UNIT_BYTES, _CHUNK_UNITS, _THREADS = 2, 8, 256


def column_alignment(matrix: Matrix) -> int:
    """The bytes to which every column's start is aligned, up to `FULL_ALIGNMENT`."""
    size = size_bytes(matrix.dtype)
    bits = max(matrix.alignment, size) | matrix.ld * size | matrix.stride * size | FULL_ALIGNMENT
    return bits & -bits


class Repacking:
    def __init__(self, problem: Problem, among: str, k_multiple: int = 1) -> None:
        """`self.problem` is what remains once those of `among` that are misaligned have been copied.

        Lengthening k to a multiple takes zeros in both A and B.
        """
        self._original = problem
        lengthened = "ab" if problem.k % k_multiple else ""
        problem = replace(problem, k=_rounded(problem.k, k_multiple))
        matrices: dict[str, Matrix] = {name: getattr(problem, name) for name in among}
        self._copied = {
            name: matrix
            for name, matrix in matrices.items()
            if matrix.dtype in TYPES
            and (column_alignment(matrix) < FULL_ALIGNMENT or name in lengthened)
            and not (name == "c" and problem.beta_zero)
        }
        self.operands = "".join(self._copied)
        self.recipes = [REPACK_RECIPE] if self.operands else []
        self.scratch_bytes = 0
        self.addresses = {name: name for name in "abcd"}  # formulas
        changes: dict[str, Any] = {}
        for name, matrix in self._copied.items():
            size = size_bytes(matrix.dtype)
            column_bytes = _rounded(
                matrix.rows * size, 16 if matrix.rows * size < _LONG_COLUMN_BYTES else 128
            )
            count = matrix.batch if matrix.stride else 1
            ld, address = column_bytes // size, f"scratch + {self.scratch_bytes}"
            self.scratch_bytes += _rounded(column_bytes * matrix.cols * count, _COPY_ALIGNMENT)
            # An unread C follows D, so that the library sees aligned layouts only.
            for each in "cd" if name == "d" and problem.beta_zero else name:
                self.addresses[each] = address
                changes[f"ld{each}"], changes[f"align_{each}"] = ld, FULL_ALIGNMENT
                changes[f"stride_{each}"] = ld * matrix.cols if matrix.stride else 0
        self.problem = replace(problem, **changes)

    def floor_us(self, roofline: Roofline) -> float:
        """Of the copies and the multiplication together."""
        problem = self.problem
        rate = roofline.flops_per_s.get(problem.arithmetic)
        multiply_s = max(problem.data_bytes / roofline.bytes_per_s, problem.flops / rate if rate else 0.0)
        # A copy that stays in the cache crosses the bus only once.
        copy_s = sum(matrix.data_bytes for matrix in self._copied.values()) / roofline.bytes_per_s
        return 1e6 * (multiply_s + copy_s) + roofline.launch_us * (1 + len(self._copied))

    def kernel(self, binaries: Binaries) -> Mapping[str, str]:
        return kernel_fields(binaries.get(REPACK_RECIPE)) if self.operands else {}

    def around(self, steps: Sequence[Step], kernel: Mapping[str, str]) -> list[Step]:
        """Steps for `self.problem`, between the copies in and the copy out."""
        if not self.operands:
            return list(steps)
        view: dict[str, Formula] = {
            "k": self.problem.k,
            "scratch": f"scratch + {self.scratch_bytes}",
            "scratch_bytes": f"scratch_bytes - {self.scratch_bytes}",
        }
        for name, address in self.addresses.items():
            if address != name:
                matrix = getattr(self.problem, name)
                view |= {name: address, f"ld{name}": matrix.ld, f"stride_{name}": matrix.stride}
        aside = {"only_scratch": "d" in self.operands}
        inner = [step | aside | {"view": view | step.get("view", {})} for step in steps]
        copies = {name: {**self._copy(name), **kernel, "only_scratch": name != "d"} for name in self.operands}
        last = [copies.pop("d")] if "d" in copies else []
        return [*copies.values(), *inner, *last]

    def _copy(self, name: str) -> Step:
        p = self._original
        ends = [(name, getattr(p, name)), (self.addresses[name], getattr(self.problem, name))]
        (source_at, source), (target_at, target) = reversed(ends) if name == "d" else ends
        units = size_bytes(source.dtype) // _UNIT_BYTES
        chunks = (target.rows * units + 2 * (_CHUNK_UNITS - 1)) // _CHUNK_UNITS  # that a column can touch
        countable = target.rows * units < 2**30 and chunks * target.cols < 2**31
        requires: list[Formula] = [
            int(countable),
            *(f"{size} == {getattr(p, size)}" for size in ("m", "n", "k")),
        ]
        steps = (source.ld, target.ld, source.stride, target.stride)
        sizes = (source.rows * units, source.cols, target.rows * units, target.cols, chunks)
        return kernel_step(
            "repack",
            grid=(-(-chunks * target.cols // _THREADS), source.batch if source.stride else 1, 1),
            threads=_THREADS,
            # A beta on the device may be zero, and then C may be no memory at all.
            requires=[*requires, "beta_at == 0"] if name == "c" else requires,
            arguments=[
                *(("pointer", at) for at in (source_at, target_at)),
                *(("i64", step * units) for step in steps),
                *(("i32", size) for size in sizes),
            ],
        )


def _rounded(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
