"""cuBLASLt's questions about algorithms, and the C runtime that runs them."""

import ctypes
from ctypes import addressof, byref, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotshape.backends.cuda.device import libraries
from hotshape.backends.cuda.device.context import Context
from hotshape.backends.cuda.device.timer import TimedCall
from hotshape.backends.cuda.gemm.algorithm import IN_OUTPUT_TYPE, IN_PLACE, Algorithm
from hotshape.backends.cuda.gemm.encoding import COMPUTE_TYPES, TYPES, GemmCall, Words, c_words, gemm_words
from hotshape.backends.cuda.gemm.rotation import Rotation
from hotshape.backends.cuda.runtime.build import timing_library
from hotshape.errors import UnavailableError
from hotshape.records.problem import Problem
from hotshape.records.trial import CandidateError, Outcome

_STATUS_NAMES = {3: "ALLOC_FAILED", 7: "INVALID_VALUE", 8: "ARCH_MISMATCH", 15: "NOT_SUPPORTED"}
_OPERATION_BYTES, _LAYOUT_BYTES = 512, 128
_PREFER_WORKSPACE, _PREFER_REDUCTIONS, _PREFER_ALIGNMENTS = 1, 3, 5
_MOST_ANSWERS = 128
_FULL_PRECISION_REDUCTION = 16

RawAlgorithm = c_uint64 * 8


class _Answer(ctypes.Structure):
    _fields_ = (("algo", RawAlgorithm), ("workspace_bytes", c_size_t), ("state", c_int), ("rest", c_int * 5))


class Runner(ctypes.Structure):
    _fields_ = tuple((name, c_void_p) for name in ("plan", "classic", "gemm_ex", "gemm_strided_ex"))


class _Rotated(ctypes.Structure):
    """hs_rotation of runtime/timing.c."""

    _fields_ = (
        ("runner", ctypes.POINTER(Runner)),
        ("gemm", ctypes.POINTER(c_int64)),
        ("first", ctypes.POINTER(GemmCall)),
        ("copies", c_int64),
        ("copy_bytes", c_int64 * 4),
    )


class Choice(NamedTuple):
    """One answer of the heuristic."""

    algorithm: Algorithm
    raw: bytes  # may hold more than the nine attributes can say


class Capabilities(NamedTuple):
    tiles: list[int]
    stages: list[int]
    split_k: bool
    reductions: int  # a mask
    swizzles: int
    customs: int
    alignment: int


def check_status(status: int) -> None:
    """The library's refusals leave the context usable; anything else may not."""
    if status in _STATUS_NAMES:
        raise CandidateError(Outcome.UNSUPPORTED, f"the call was refused with {_STATUS_NAMES[status]}")
    if status:
        raise CandidateError(Outcome.CRASHED, f"cuBLAS failed with status {status}")


class CublasLt:
    def __init__(self, context: Context, path: Path) -> None:
        self.context = context
        self.path = path
        try:
            self.lt = ctypes.CDLL(str(path))
        except OSError as error:
            raise UnavailableError(f"Cannot load {path}: {error}.") from error
        self.runtime = ctypes.CDLL(str(timing_library()))
        self.runtime.hs_bind.restype = ctypes.c_char_p
        driver = ctypes.CDLL("libcuda.so.1")
        if missing := self.runtime.hs_bind(c_void_p(self.lt._handle), c_void_p(driver._handle)):
            raise UnavailableError(
                f"{path} or the driver lacks {missing.decode()}; CUDA 12 or later is needed."
            )
        self.lt.cublasLtGetVersion.restype = c_size_t
        self.version = str(self.lt.cublasLtGetVersion())
        self.handle = c_void_p()
        if status := self.lt.cublasLtCreate(byref(self.handle)):
            raise UnavailableError(
                f"{path} does not start (status {status}); it may be too new for the driver."
            )
        self._classic: tuple[ctypes.CDLL, c_void_p] | None = None

    def classic_runner(self) -> Runner:
        if self._classic is None:
            if not (path := libraries.classic_beside(self.path)):
                raise CandidateError(
                    Outcome.UNSUPPORTED, f"the program calls libcublas, which is not beside {self.path}"
                )
            library, handle = ctypes.CDLL(str(path)), c_void_p()
            check_status(library.cublasCreate_v2(byref(handle)))
            check_status(library.cublasSetStream_v2(handle, c_void_p(self.context.stream)))
            self._classic = library, handle
        library, handle = self._classic
        functions = (
            ctypes.cast(library[name], c_void_p) for name in ("cublasGemmEx", "cublasGemmStridedBatchedEx")
        )
        return Runner(None, handle, *functions)

    def set_up_classic(self, workspace: int, size_bytes: int, reductions: int) -> None:
        assert self._classic
        library, handle = self._classic
        check_status(library.cublasSetWorkspace_v2(handle, c_void_p(workspace), c_size_t(size_bytes)))
        rounding = reductions & (IN_PLACE | IN_OUTPUT_TYPE)
        check_status(library.cublasSetMathMode(handle, 0 if rounding else _FULL_PRECISION_REDUCTION))

    def load(self, gemm: Words, plan: bytes) -> Runner:
        handle = c_void_p()
        check_status(
            self.runtime.hs_plan_load(self.handle, gemm, plan, c_int64(len(plan) // 8), byref(handle))
        )
        return Runner(handle)

    def launch(self, runner: Runner, gemm: Words, call: GemmCall) -> None:
        check_status(self.runtime.hs_launch(byref(runner), gemm, byref(call)))

    def work(self, runner: Runner, gemm: Words, call: GemmCall, rotation: Rotation) -> TimedCall:
        """For the timer: the call, on each copy of its operands in turn."""
        copies, copy_bytes = rotation.copies, tuple(rotation.copy_bytes)
        rotated = ctypes.pointer(
            _Rotated(ctypes.pointer(runner), gemm, ctypes.pointer(call), copies, copy_bytes)
        )
        launch = self.runtime.hs_launch_rotated
        return TimedCall(launch, rotated, check_status, copies=copies, total_bytes=copies * sum(copy_bytes))


class Described:
    """A problem as cuBLASLt sees it. `call` supplies pointers for the bias and the scales."""

    def __init__(self, library: CublasLt, problem: Problem, call: GemmCall) -> None:
        self._library = library
        self._problem = problem
        self._capabilities: dict[int, Capabilities | None] = {}
        self.gemm = c_words(gemm_words(problem))
        self._memory = (c_uint64 * ((_OPERATION_BYTES + 4 * _LAYOUT_BYTES) // 8))()
        check_status(library.runtime.hs_describe(self.gemm, byref(call), self._memory))
        offsets = (0, *(_OPERATION_BYTES + index * _LAYOUT_BYTES for index in range(4)))
        self._descriptors = [c_void_p(addressof(self._memory) + offset) for offset in offsets]
        matrices = (problem.a, problem.b, problem.c, problem.d)
        self._types = (
            COMPUTE_TYPES[problem.compute_type],
            TYPES[problem.scale_type],
            *(TYPES[m.dtype] for m in matrices),
        )

    def heuristic(
        self, workspace_bytes: int, reductions: int = 7, count: int = _MOST_ANSWERS
    ) -> list[Choice]:
        lt, problem, preference = self._library.lt, self._problem, c_void_p()
        check_status(lt.cublasLtMatmulPreferenceCreate(byref(preference)))
        settings: dict[int, Any] = {
            _PREFER_WORKSPACE: c_uint64(workspace_bytes),
            _PREFER_REDUCTIONS: c_int(reductions),
        }
        for index, matrix in enumerate((problem.a, problem.b, problem.c, problem.d)):
            settings[_PREFER_ALIGNMENTS + index] = c_int(matrix.alignment)
        for attribute, value in settings.items():
            lt.cublasLtMatmulPreferenceSetAttribute(
                preference, attribute, byref(value), c_size_t(ctypes.sizeof(value))
            )
        answers, found = (_Answer * count)(), c_int()
        arguments = (*self._descriptors, preference, count, answers, byref(found))
        status = lt.cublasLtMatmulAlgoGetHeuristic(self._library.handle, *arguments)
        lt.cublasLtMatmulPreferenceDestroy(preference)
        usable = [answer.algo for answer in answers[: 0 if status else found.value] if answer.state == 0]
        return [Choice(self._attributes(raw), bytes(raw)) for raw in usable]

    def algorithm_ids(self) -> list[int]:
        ids, found = (c_int * 256)(), c_int()
        self._library.lt.cublasLtMatmulAlgoGetIds(
            self._library.handle, *self._types, len(ids), ids, byref(found)
        )
        return ids[: found.value]

    def capabilities(self, algorithm_id: int) -> Capabilities | None:
        if algorithm_id not in self._capabilities:
            self._capabilities[algorithm_id] = self._ask_capabilities(algorithm_id)
        return self._capabilities[algorithm_id]

    def _ask_capabilities(self, algorithm_id: int) -> Capabilities | None:
        lt, raw = self._library.lt, RawAlgorithm()
        if lt.cublasLtMatmulAlgoInit(self._library.handle, *self._types, algorithm_id, raw):
            return None

        def numbers(attribute: int) -> list[int]:
            size = c_size_t()
            lt.cublasLtMatmulAlgoCapGetAttribute(raw, attribute, None, c_size_t(0), byref(size))
            values = (c_int * (size.value // 4))()
            if values:
                lt.cublasLtMatmulAlgoCapGetAttribute(raw, attribute, values, size, byref(size))
            return list(values) or [0]

        return Capabilities(
            tiles=numbers(6),
            stages=numbers(13),
            split_k=bool(numbers(0)[0]),
            reductions=numbers(1)[0],
            swizzles=numbers(2)[0] + 1,
            customs=numbers(7)[0] + 1,
            alignment=max(numbers(attribute)[0] for attribute in range(16, 20)),
        )

    def workspace_needs(self, algorithms: NDArray[np.int64]) -> NDArray[np.int64]:
        """Bytes for each row of attributes, and -1 where the library refuses it."""
        rows, needs = np.ascontiguousarray(algorithms, np.int64), np.empty(len(algorithms), np.int64)
        arguments = (c_void_p(rows.ctypes.data), c_int64(len(rows)), c_void_p(needs.ctypes.data))
        self._library.runtime.hs_check_each(self._library.handle, self.gemm, self._memory, *arguments)
        return needs

    def workspace_need(self, algorithm: Algorithm) -> int | None:
        need = int(self.workspace_needs(np.array([algorithm]))[0])
        return None if need < 0 else need

    def _attributes(self, raw: Any) -> Algorithm:
        values = []
        for attribute in range(len(Algorithm._fields)):
            value = c_int() if attribute < 7 else ctypes.c_uint16()
            size = c_size_t(ctypes.sizeof(value))
            self._library.lt.cublasLtMatmulAlgoConfigGetAttribute(
                raw, attribute, byref(value), size, byref(size)
            )
            values.append(value.value)
        algorithm = Algorithm(*values)
        return algorithm._replace(split_k=algorithm.split_k or 1)
