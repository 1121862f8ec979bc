"""Copy the operands at fault into scratch memory, where fast kernels can use them (native/repack.c)."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hotshape.backends.cuda.binaries import Binaries, Recipe
from hotshape.backends.cuda.plans import REPACK, Step, kernel_fields
from hotshape.device import Roofline
from hotshape.dtypes import size_bytes
from hotshape.problem import FULL_ALIGNMENT, Matrix, Problem

_RECIPE = Recipe((Path(__file__).with_name("repack.cu"),))
TYPES = ("f16", "bf16", "f32", "f64")
TOO_LARGE = "Aligned copies of some misaligned operands need more than --workspace, so they were not tried."
_LONG_COLUMN_BYTES, _COPY_ALIGNMENT = 512, 256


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
        self._k_multiple = k_multiple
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
        self.recipes = [_RECIPE] if self.operands else []
        self.scratch_bytes = 0
        changes: dict[str, Any] = {}
        for name, matrix in self._copied.items():
            size = size_bytes(matrix.dtype)
            column_bytes = _rounded(
                matrix.rows * size, 16 if matrix.rows * size < _LONG_COLUMN_BYTES else 128
            )
            count = matrix.batch if matrix.stride else 1
            self.scratch_bytes += _rounded(column_bytes * matrix.cols * count, _COPY_ALIGNMENT)
            ld = column_bytes // size
            for each in "cd" if name == "d" and problem.beta_zero else name:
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

    def steps(self, binaries: Binaries) -> list[Step]:
        if not self.operands:
            return []
        fields = {"operands": self.operands, "k_multiple": self._k_multiple}
        return [{"kind": REPACK, **fields, **kernel_fields(binaries.get(_RECIPE))}]


def _rounded(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
