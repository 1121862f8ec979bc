"""The cpu back end's winners, as a stand-in for `numpy.matmul`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotshape.backends.cpu.kernel import CpuKernel
from hotshape.records.problem import Matrix, Problem

Array = NDArray[Any]
Axes = list[tuple[int, int]]  # the length of each, and its step in elements
_TYPES: dict[str, np.dtype[Any]] = {"f32": np.dtype(np.float32), "f64": np.dtype(np.float64)}


class NumpyTable:
    """`hits` and `misses` count the calls that did and did not run a winner."""

    def __init__(
        self, kernels: dict[Problem, CpuKernel], rebuild: "Callable[[], NumpyTable] | None" = None
    ) -> None:
        """The problems have packed outputs. Machine code cannot be pickled, so `rebuild` is."""
        self._rebuild = rebuild
        self._calls: dict[tuple[Any, ...], tuple[CpuKernel, tuple[int, ...]]] = {}
        for problem, kernel in kernels.items():
            dtype = _TYPES[problem.a_type]
            for left, right, shape in _spellings(problem):
                self._calls[dtype, *_layout(left, dtype), *_layout(right, dtype)] = kernel, shape
        self.hits = 0
        self.misses = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return self._rebuild, ()

    def matmul(self, a: Any, b: Any, out: Any = None) -> Any:
        """`a @ b`: by a winner if the types, shapes and strides are a tuned problem's, else by NumPy."""
        call = None
        if type(a) is type(b) is np.ndarray and a.dtype == b.dtype and a.flags.aligned and b.flags.aligned:
            call = self._calls.get((a.dtype, a.shape, _steps(a), b.shape, _steps(b)))
        if call is None or not (out is None or _can_take(out, call[1], a, b)):
            self.misses += 1
            return np.matmul(a, b, out=out)
        self.hits += 1
        kernel, shape = call
        product = np.empty(shape, a.dtype) if out is None else out
        kernel(b.ctypes.data, a.ctypes.data, product.ctypes.data)
        return product


def _can_take(out: Any, shape: tuple[int, ...], a: Array, b: Array) -> bool:
    """A kernel writes a packed output, and does so while it still reads the inputs."""
    if type(out) is not np.ndarray or (out.dtype, out.shape) != (a.dtype, shape):
        return False
    return out.flags.carray and not (np.may_share_memory(out, a) or np.may_share_memory(out, b))


def _steps(array: Array) -> tuple[int, ...]:
    """Strides, with 0 where a dimension of one makes them meaningless."""
    if 1 not in array.shape:
        return array.strides
    return tuple(stride * (size > 1) for size, stride in zip(array.shape, array.strides, strict=True))


def _layout(axes: Axes, dtype: np.dtype[Any]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape and `_steps` of an array with these axes."""
    return tuple(size for size, _ in axes), tuple(step * dtype.itemsize * (size > 1) for size, step in axes)


def _spellings(problem: Problem) -> Iterator[tuple[Axes, Axes, tuple[int, ...]]]:
    """The ways to write the problem as `left @ right`, each with the product's shape.

    NumPy's row-major product is the column-major one with the operands exchanged.
    """

    def axes(matrix: Matrix, trans: str) -> Axes:
        return [(matrix.cols, matrix.ld), (matrix.rows, 1)][:: 1 if trans == "N" else -1]

    left, right = axes(problem.b, problem.trans_b), axes(problem.a, problem.trans_a)
    if problem.batch == 1:
        yield left, right, (problem.n, problem.m)
        if problem.n == 1:
            yield left[1:], right, (problem.m,)
        elif problem.m == 1:
            yield left, right[:1], (problem.n,)
        return
    lefts, rights = [(problem.batch, problem.stride_b), *left], [(problem.batch, problem.stride_a), *right]
    shape = (problem.batch, problem.n, problem.m)
    yield lefts, rights, shape
    if not problem.stride_a:
        yield lefts, right, shape
    if not problem.stride_b:
        yield left, rights, shape
