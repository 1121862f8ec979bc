"""Run source kernels on the processor."""

import ctypes
import os
import platform
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hotshape.backends import cpu
from hotshape.backends.cpu.discovery import processor_features, processor_model
from hotshape.backends.source.measuring.executor import Bytes, Executor, Launch, pointer
from hotshape.support.compiler import build_library
from hotshape.support.digests import digest

_ALIGNMENT = 4096


class HostExecutor(Executor):
    timer_version = "1"
    measures_on_host = True

    def __init__(self, index: int) -> None:
        self.model, self.arch = processor_model(), platform.machine()
        self.versions = {"features": digest(processor_features())[:8]}
        self.room_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8
        self._held: dict[int, Bytes] = {}
        source, native = Path(cpu.__file__).with_name("evict.c"), ["-march=native"] * (self.arch == "x86_64")
        library = build_library("evict", [source], ["-O2", *native], self.versions["features"])
        self._evict = ctypes.CDLL(str(library)).hs_evict

    def allocate(self, size_bytes: int) -> int:
        block = np.empty(size_bytes + _ALIGNMENT, np.uint8)
        aligned = block[-pointer(block) % _ALIGNMENT :]
        self._held[pointer(aligned)] = aligned
        return pointer(aligned)

    def free(self, address: int) -> None:
        del self._held[address]

    def write(self, address: int, content: Bytes) -> None:
        ctypes.memmove(address, pointer(content), content.size)

    def read(self, address: int, size_bytes: int) -> Bytes:
        return self._held[address][:size_bytes]

    def copy(self, to: int, source: int, size_bytes: int) -> None:
        ctypes.memmove(to, source, size_bytes)

    def wait(self) -> None:
        pass

    def time(self, launch: Launch, regions: Sequence[tuple[int, int]], written_bytes: int) -> float:
        for address, size_bytes in regions:
            self._evict(ctypes.c_void_p(address), ctypes.c_int64(size_bytes))
        started = time.perf_counter()
        launch()
        return (time.perf_counter() - started) * 1e6
