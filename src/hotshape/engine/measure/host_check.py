"""Run the GEMM probes on arrays in host memory, with NumPy in a wider type as the reference."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotshape.engine.measure.probes import GUARD_BYTE, GUARD_BYTES, POISON_BYTE, Finding, Probe
from hotshape.records.dtypes import DTYPES
from hotshape.records.problem import Matrix, Problem

Array = NDArray[Any]


class HostCall(NamedTuple):
    """The matrices are views of shape (batch, rows, columns) into column-major memory."""

    a: Array
    b: Array
    c: Array | None
    d: Array
    bias: Array | None
    alpha: float
    beta: float


def numpy_type(name: str) -> np.dtype[Any]:
    if not hasattr(np, DTYPES[name].numpy_name):
        import ml_dtypes  # noqa: F401 - importing it teaches NumPy the narrow types
    return np.dtype(DTYPES[name].numpy_name)


def matrix_view(memory: Array, matrix: Matrix) -> Array:
    """`matrix` at the start of a flat array."""
    strides = [step * memory.itemsize for step in (matrix.stride, 1, matrix.ld)]
    # `as_strided` cannot describe every narrow type, and checks no bounds.
    shape = (matrix.batch, matrix.rows, matrix.cols)
    return np.ndarray(shape, memory.dtype, memory.view(np.uint8), strides=strides)


def transposed(view: Array, trans: str) -> Array:
    return view.swapaxes(-1, -2) if trans == "T" else view


def activate(values: Array, activation: str) -> Array:
    if activation == "gelu":
        return np.asarray(values * (1 + np.tanh(np.sqrt(2 / np.pi) * (values + 0.044715 * values**3))) / 2)
    return np.maximum(values, 0) if activation == "relu" else values


class HostCheck:
    """The `run` of `verify_gemm`, for a kernel that `launch` calls."""

    def __init__(self, problem: Problem, launch: Callable[[HostCall], None], seed: int) -> None:
        self._problem = problem
        self._launch = launch
        self._rng = np.random.default_rng(seed)

    def __call__(self, probe: Probe) -> Finding:
        problem = self._problem
        a, b = self._filled(problem.a, probe), self._filled(problem.b, probe)
        c = None if problem.beta_zero else self._filled(problem.c, probe)
        bias = self._values(problem.bias_type, (problem.m,), probe) if problem.bias_type else None
        terms = slice(probe.k_start, None, probe.k_step)
        op_b = transposed(b, problem.trans_b)
        kept = (op_b[:, terms].astype(np.float64) * probe.b_sign).astype(b.dtype)
        op_b[...] = 0
        op_b[:, terms] = kept
        expected, magnitude = self._reference(
            transposed(a, problem.trans_a)[:, :, terms], kept, c, bias, probe
        )

        memory = np.full(problem.d.extent_bytes + 2 * GUARD_BYTES, GUARD_BYTE, np.uint8)
        d = matrix_view(memory[GUARD_BYTES:-GUARD_BYTES].view(numpy_type(problem.d_type)), problem.d)
        _fill_bytes(d, POISON_BYTE)
        self._launch(HostCall(a, b, c, d, bias, probe.alpha, probe.beta))

        relative, of_terms, absolute = probe.tolerance
        allowed = relative * np.abs(expected) + of_terms * magnitude + absolute
        with np.errstate(invalid="ignore"):
            error = np.abs(d.astype(np.float64) - expected)
            wrong = int(np.count_nonzero(~(error <= allowed)))
        worst = 0.0 if wrong else float(np.max(error / np.where(allowed > 0, allowed, 1)))
        _fill_bytes(d, GUARD_BYTE)
        return Finding(wrong, worst, int(np.count_nonzero(memory != GUARD_BYTE)))

    def _filled(self, matrix: Matrix, probe: Probe) -> Array:
        """The padding is poison, so a kernel that reads it is found out."""
        memory = np.full(matrix.extent_bytes, POISON_BYTE, np.uint8).view(numpy_type(matrix.dtype))
        view = matrix_view(memory, matrix)
        view[...] = self._values(matrix.dtype, (matrix.batch, matrix.cols, matrix.rows), probe).swapaxes(1, 2)
        return view

    def _values(self, dtype: str, shape: tuple[int, ...], probe: Probe) -> Array:
        values: Array
        if probe.exact:
            values = self._rng.integers(0, 2, shape, np.int8) * 2 - 1
        elif DTYPES[dtype].integer:
            values = self._rng.integers(-127, 128, shape, np.int8)
        else:
            values = self._rng.uniform(-1, 1, shape)
        return values.astype(numpy_type(dtype))

    def _reference(
        self, a: Array, b: Array, c: Array | None, bias: Array | None, probe: Probe
    ) -> tuple[Array, Array]:
        """The expected output, and the root of the sum of its squared terms."""
        a, b = a.astype(np.float64), b.astype(np.float64)
        wider = self._problem.a_type == "f64" and not probe.exact
        expected = probe.alpha * (_split_product(a, b) if wider else a @ b)
        squares = probe.alpha**2 * (a**2 @ b**2) if probe.tolerance.of_terms else np.zeros(())
        for addend, factor in ((c, probe.beta), (None if bias is None else bias[:, None], 1.0)):
            if addend is not None:
                term = factor * addend.astype(np.float64)
                expected, squares = expected + term, squares + term**2
        return activate(expected, self._problem.activation), np.sqrt(squares)


def _fill_bytes(array: Array, byte: int) -> None:
    array.view(f"u{array.itemsize}")[...] = int.from_bytes(bytes([byte]) * array.itemsize)


def _split_product(a: Array, b: Array) -> Array:
    """a @ b for values within ±1, with next to no error beyond the last rounding.

    The leading bits are few enough for their product to be exact in f64, in any order of addition.
    """
    scale = 2.0 ** ((52 - a.shape[-1].bit_length()) // 2)
    a_high, b_high = np.round(a * scale) / scale, np.round(b * scale) / scale
    return np.asarray(a_high @ b_high + (a_high @ (b - b_high) + (a - a_high) @ b))
