"""The cpu back end's winners, as a stand-in for `numpy.matmul`."""

import os
import warnings
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import threadpoolctl
from numpy.typing import NDArray

from hotshape.backends.cpu.discovery import processor_model
from hotshape.backends.cpu.kernel import Kernel, template_digest
from hotshape.errors import InputError
from hotshape.problem import Matrix, Problem
from hotshape.result import Result
from hotshape.store.result_files import read_results

Array = NDArray[Any]
_TYPES: dict[str, np.dtype[Any]] = {"f32": np.dtype(np.float32), "f64": np.dtype(np.float64)}


def load(folder: str | os.PathLike[str]) -> "NumpyTable":
    """The winners that `tune --backend cpu` left in a folder. Raises HotshapeError if it holds no result."""
    result = read_results(Path(folder))
    if any(device.backend != "cpu" for device in result.devices):
        raise InputError(
            f"{folder} was not tuned with --backend cpu, so its winners cannot run on NumPy arrays."
        )
    try:
        return NumpyTable(_usable_kernels(result, Path(folder)))
    except (KeyError, ValueError, msgspec.ValidationError) as error:
        raise InputError(f"A winner in {folder} is damaged ({error}); tune again.") from error


class NumpyTable:
    """`hits` and `misses` count the calls that did and did not run a winner."""

    def __init__(self, kernels: dict[Problem, Kernel]) -> None:
        self._kernels: dict[tuple[Any, ...], Kernel] = {}
        for problem, kernel in kernels.items():
            # NumPy's a @ b is the column-major product with the operands exchanged.
            left, right = _layout(problem.b, problem.trans_b), _layout(problem.a, problem.trans_a)
            self._kernels[_TYPES[problem.a_type], *left, *right] = kernel
        self._outputs = {kernel: problem.d for problem, kernel in kernels.items()}
        self.hits = 0
        self.misses = 0

    def matmul(self, a: Any, b: Any) -> Any:
        """`a @ b`: by a winner if the types, shapes and strides are a tuned problem's, else by NumPy."""
        kernel = None
        if type(a) is type(b) is np.ndarray and a.dtype == b.dtype and a.flags.aligned and b.flags.aligned:
            kernel = self._kernels.get((a.dtype, a.shape, _steps(a), b.shape, _steps(b)))
        if kernel is None:
            self.misses += 1
            return np.matmul(a, b)
        self.hits += 1
        d = self._outputs[kernel]
        memory = np.empty(d.extent, a.dtype)
        kernel(b.ctypes.data, a.ctypes.data, memory.ctypes.data)
        strides = (d.stride * a.itemsize, d.ld * a.itemsize, a.itemsize)
        return np.ndarray((d.batch, d.cols, d.rows)[-a.ndim :], a.dtype, memory, strides=strides[-a.ndim :])


def _steps(array: Array) -> tuple[int, ...]:
    """Strides, with 0 where a dimension of one makes them meaningless."""
    if 1 not in array.shape:
        return array.strides
    return tuple(stride * (size > 1) for size, stride in zip(array.shape, array.strides, strict=True))


def _layout(matrix: Matrix, trans: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape and `_steps` of the array that is op(matrix) transposed."""
    axes = [(matrix.cols, matrix.ld), (matrix.rows, 1)][:: 1 if trans == "N" else -1]
    if matrix.batch > 1:
        axes.insert(0, (matrix.batch, matrix.stride))
    size = _TYPES[matrix.dtype].itemsize
    return tuple(length for length, _ in axes), tuple(step * size * (length > 1) for length, step in axes)


def _usable_kernels(result: Result, folder: Path) -> dict[Problem, Kernel]:
    winners = [(row.problem, row.winner) for row in result.problems if row.winner]
    if not winners:
        return {}
    tuned_for = {device.model for device in result.devices}
    if processor_model() not in tuned_for or any(
        w.plan.get("template") != template_digest() for _, w in winners
    ):
        message = f"{folder} was tuned for another processor or hotshape version; NumPy will run every call."
        warnings.warn(message, stacklevel=3)
        return {}
    if any(
        pool["user_api"] == "blas" and pool["num_threads"] > 1 for pool in threadpoolctl.threadpool_info()
    ):
        message = "The winners use one thread and beat NumPy on one, but here NumPy's BLAS may use several."
        warnings.warn(message, stacklevel=3)
    problems = ((msgspec.convert(fields, Problem), winner) for fields, winner in winners)
    return {problem: Kernel(problem, winner.family, winner.params) for problem, winner in problems}
