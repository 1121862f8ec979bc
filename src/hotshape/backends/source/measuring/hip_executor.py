"""Run source kernels on an AMD GPU, through the HIP runtime on its null stream."""

import ctypes
import ctypes.util
import os
from collections.abc import Sequence
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from hotshape.backends.amd.hardware import installed_architectures
from hotshape.backends.source.measuring.executor import Bytes, Executor, Launch, pointer
from hotshape.errors import UnavailableError
from hotshape.records.trial import CandidateError, Outcome

_OUT_OF_MEMORY = 2
_TO_DEVICE, _TO_HOST, _ON_DEVICE = 1, 2, 3
_FLUSH_BYTES = 512 * 2**20  # twice the MI300's last-level cache


class HipExecutor(Executor):
    timer_version = "1"

    def __init__(self, index: int) -> None:
        rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib", "libamdhip64.so")
        try:
            self._hip = ctypes.CDLL(str(rocm) if rocm.exists() else _system_runtime())
            self._hip.hipGetErrorName.restype = ctypes.c_char_p
            self._open(index)
        except (OSError, CandidateError, MemoryError) as error:
            raise UnavailableError(f"Cannot open hip:{index}: {error}; check with rocminfo.") from error

    def _open(self, index: int) -> None:
        name, version, free = ctypes.create_string_buffer(256), c_int(), c_size_t()
        self._call("hipSetDevice", index)
        self._call("hipDeviceGetName", name, len(name), index)
        self._call("hipRuntimeGetVersion", byref(version))
        self._call("hipMemGetInfo", byref(free), byref(c_size_t()))
        self.arch = installed_architectures()[index]
        self.model = f"{name.value.decode()} {self.arch}".strip()
        self.versions = {"hip": str(version.value)}
        self.room_bytes = free.value // 2
        self._flush_at = self.allocate(_FLUSH_BYTES)
        self._events = c_void_p(), c_void_p()
        for event in self._events:
            self._call("hipEventCreate", byref(event))

    def allocate(self, size_bytes: int) -> int:
        address = c_void_p()
        self._call("hipMalloc", byref(address), c_size_t(size_bytes))
        return address.value or 0

    def free(self, address: int) -> None:
        self._call("hipFree", c_void_p(address))

    def write(self, address: int, content: Bytes) -> None:
        self._move(address, pointer(content), content.size, _TO_DEVICE)

    def read(self, address: int, size_bytes: int) -> Bytes:
        content = np.empty(size_bytes, np.uint8)
        self._move(pointer(content), address, size_bytes, _TO_HOST)
        return content

    def copy(self, to: int, source: int, size_bytes: int) -> None:
        self._move(to, source, size_bytes, _ON_DEVICE)

    def wait(self) -> None:
        self._call("hipDeviceSynchronize")

    def time(self, launch: Launch, regions: Sequence[tuple[int, int]], written_bytes: int) -> float:
        """The call is queued while the flush still runs, which keeps Python's speed out of the time."""
        start, stop = self._events
        self._call("hipMemsetAsync", c_void_p(self._flush_at), 0, c_size_t(_FLUSH_BYTES), None)
        self._call("hipEventRecord", start, None)
        launch()
        self._call("hipEventRecord", stop, None)
        self.wait()
        ms = c_float()
        self._call("hipEventElapsedTime", byref(ms), start, stop)
        return ms.value * 1e3

    def _move(self, to: int, source: int, size_bytes: int, way: int) -> None:
        self._call("hipMemcpy", c_void_p(to), c_void_p(source), c_size_t(size_bytes), way)

    def _call(self, name: str, *arguments: Any) -> None:
        if (code := self._hip[name](*arguments)) == _OUT_OF_MEMORY:
            self._hip.hipGetLastError()
            raise MemoryError("the GPU's memory is full")
        if code:
            cause = self._hip.hipGetErrorName(code).decode()
            raise CandidateError(Outcome.CRASHED, f"{name} failed with {cause}")


def _system_runtime() -> str:
    return ctypes.util.find_library("amdhip64") or "libamdhip64.so"
