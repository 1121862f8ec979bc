"""A case's arguments on the device, and the check of what a call made of them."""

import contextlib
import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from hotshape.backends.source.rig import Bytes, Launch, Rig
from hotshape.errors import InputError
from hotshape.kernels.code import Code
from hotshape.kernels.definition import Case
from hotshape.kernels.tuners import explain
from hotshape.measure.probes import GUARD_BYTES
from hotshape.trial import CandidateError, Outcome, Verification

_GUARD = 0xA5
_TOLERANCES = {8: 1e-12, 4: 1e-5}  # by a float's bytes; shorter ones get two units in the last place


class Data(NamedTuple):
    arguments: dict[str, Any]  # arrays and NumPy scalars
    expected: dict[str, NDArray[Any] | None]


def make_data(code: Code, case: Case) -> Data:
    """Runs the tuner's `arguments` and `reference`. Raises CandidateError."""
    try:
        given = code.kernel.arguments(case, np.random.default_rng(0))
        if not isinstance(given, Mapping):
            raise InputError("`arguments` must return a dict of arrays and scalars by name")
        arguments = {name: _argument(name, value) for name, value in given.items()}
        answer = code.kernel.reference(**arguments)
        if not isinstance(answer, Mapping) or all(value is None for value in answer.values()):
            raise InputError("`reference` must return a dict with the values of at least one output")
        return Data(arguments, {name: _expected(name, v, arguments) for name, v in answer.items()})
    except (Exception, SystemExit) as error:
        raise CandidateError(Outcome.BUILD_FAILED, explain(error, code.file)) from error


def _argument(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        if not value.flags.c_contiguous:
            raise InputError(f"the argument {name} is not in C order; pass np.ascontiguousarray of it")
        value = value.view()
        value.flags.writeable = False  # a reference that worked in place would change the input
        return value
    if isinstance(value, np.generic):
        return value
    if isinstance(value, bool | int | float):
        return {bool: np.bool_, int: np.int32, float: np.float32}[type(value)](value)
    raise InputError(f"the argument {name} is a {type(value).__name__}; give a NumPy array or a number")


def _expected(name: str, value: Any, arguments: dict[str, Any]) -> NDArray[Any] | None:
    if not isinstance(output := arguments.get(name), np.ndarray):
        raise InputError(f"`reference` returns {name!r}, which is no array among the arguments")
    if value is None:
        return None
    if np.size(value) != output.size:
        raise InputError(f"`reference` gives {np.size(value)} values for {name}, which has {output.size}")
    return np.ascontiguousarray(value, output.dtype)


@dataclass
class _Array:
    """Each address is that of an image: the array between its guards."""

    dtype: np.dtype[Any]
    size_bytes: int
    image_bytes: int
    written: bool
    live: int = 0
    initial: int = 0
    expected: int = 0  # 0 for scratch
    accepted: int = 0  # the latest output that was within the tolerance, which most candidates repeat
    accepted_error: float = 0.0


class Operands:
    """Raises MemoryError."""

    def __init__(self, rig: Rig, data: Data, tolerance: float | None) -> None:
        self._rig, self._tolerance = rig, tolerance
        self._arrays: dict[str, _Array] = {}
        self._addresses: list[int] = []
        self.held_bytes = 0
        self.scalars = {name: v for name, v in data.arguments.items() if isinstance(v, np.generic)}
        self.dtypes = {name: value.dtype for name, value in data.arguments.items()}
        self.values: dict[str, Any] = {}  # as ctypes passes them
        try:
            for name, value in data.arguments.items():
                self.values[name] = _scalar(value) if name in self.scalars else self._place(name, data)
        except MemoryError:
            self.close()
            raise

    def time(self, launch: Launch) -> float:
        """Outputs are put back first, so a kernel that works in place always meets the same data."""
        self._restore(everything=False)
        arrays = self._arrays.values()
        written_bytes = sum(array.size_bytes for array in arrays if array.written)
        return self._rig.time(launch, [(array.live, array.image_bytes) for array in arrays], written_bytes)

    def check(self, launch: Launch) -> Verification:
        self._restore(everything=True)
        try:
            launch()
            self._rig.wait()
            results = [self._check(name, array) for name, array in self._arrays.items()]
        finally:
            self._rig.wait()
            self._restore(everything=True)  # the next candidate must not pay for this one
        return max(results, key=lambda result: (not result.passed, result.error))

    def close(self) -> None:
        while self._addresses:
            self._rig.free(self._addresses.pop())

    def _place(self, name: str, data: Data) -> ctypes.c_void_p:
        value = data.arguments[name]
        image_bytes = 2 * GUARD_BYTES + value.nbytes + -value.nbytes % 8
        array = self._arrays[name] = _Array(value.dtype, value.nbytes, image_bytes, name in data.expected)
        array.initial, array.live = self._upload(array, value), self._allocate(array)
        self._rig.copy(array.live, array.initial, image_bytes)
        if not array.written:
            array.expected = array.initial
        elif (expected := data.expected[name]) is not None:
            array.expected = self._upload(array, expected)
        return ctypes.c_void_p(array.live + GUARD_BYTES)

    def _allocate(self, array: _Array) -> int:
        self._addresses.append(self._rig.allocate(array.image_bytes))
        self.held_bytes += array.image_bytes
        return self._addresses[-1]

    def _upload(self, array: _Array, value: NDArray[Any]) -> int:
        address, end = self._allocate(array), GUARD_BYTES + array.size_bytes
        self._rig.write(address, np.full(GUARD_BYTES, _GUARD, np.uint8))
        if value.size:
            self._rig.write(address + GUARD_BYTES, value.reshape(-1).view(np.uint8))
        self._rig.write(address + end, np.full(array.image_bytes - end, _GUARD, np.uint8))
        return address

    def _restore(self, everything: bool) -> None:
        for array in self._arrays.values():
            if everything or array.written:
                self._rig.copy(array.live, array.initial, array.image_bytes)

    def _check(self, name: str, array: _Array) -> Verification:
        rig, end = self._rig, GUARD_BYTES + array.size_bytes
        for known, error in ((array.expected, 0.0), (array.accepted, array.accepted_error)):
            if known and rig.same(array.live, known, array.image_bytes):
                return Verification(True, error)
        image = rig.read(array.live, array.image_bytes)
        if (image[:GUARD_BYTES] != _GUARD).any() or (image[end:] != _GUARD).any():
            return Verification(False, reason=f"it writes outside {name}")
        if not array.written:
            return Verification(False, reason=f"it changes {name}, which `reference` gives as no output")
        if not array.expected:
            return Verification(True)

        def items(image: Bytes) -> NDArray[Any]:
            return image[GUARD_BYTES:end].view(array.dtype)

        expected = items(rig.read(array.expected, array.image_bytes))
        result = compare(name, items(image), expected, self._tolerance)
        if result.passed:
            with contextlib.suppress(MemoryError):
                array.accepted = array.accepted or self._allocate(array)
                rig.copy(array.accepted, array.live, array.image_bytes)
                array.accepted_error = result.error
        return result


def compare(name: str, got: NDArray[Any], expected: NDArray[Any], tolerance: float | None) -> Verification:
    """A float may be off by `tolerance` times the sum of its own magnitude and the median one."""
    differs = np.flatnonzero(got != expected)
    shares = np.full(len(differs), np.inf)
    if len(differs) and (tolerance := _tolerance(expected.dtype, tolerance)) is not None:
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            sample = np.abs(expected[:: len(expected) // 65521 + 1].astype(wide))
            typical = np.median(sample[np.isfinite(sample)]) if np.isfinite(sample).any() else 0.0
            ours, theirs = got[differs].astype(wide), expected[differs].astype(wide)
            shares = np.abs(ours - theirs) / (tolerance * (np.abs(theirs) + typical))
        shares[np.isnan(shares)] = np.inf
        shares[np.isnan(ours) & np.isnan(theirs)] = 0
    if not len(wrong := differs[shares > 1]):
        return Verification(True, float(shares.max(initial=0.0)))
    first = f"{name}[{wrong[0]}] is {got[wrong[0]]!s} where {expected[wrong[0]]!s} is right"
    return Verification(False, reason=f"{first}, and {len(wrong):,} of {len(got):,} values are wrong")


def _tolerance(dtype: np.dtype[Any], given: float | None) -> float | None:
    """None for what is no float, and must be equal."""
    try:
        info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call, unused-ignore]
    except (ValueError, TypeError):
        return None
    return _TOLERANCES.get(info.bits // 8, 2 * float(info.eps)) if given is None else given


def _scalar(value: Any) -> Any:
    try:
        kind: Any = np.ctypeslib.as_ctypes_type(value.dtype)
    except NotImplementedError:  # such as a half, which a GPU kernel takes as its bytes
        kind = ctypes.c_ubyte * value.dtype.itemsize
    return kind.from_buffer_copy(value.tobytes())
