"""Run source kernels on an NVIDIA GPU."""

import contextlib
from collections.abc import Iterator, Sequence
from ctypes import addressof, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from hotshape.backends.cuda.device import libraries
from hotshape.backends.cuda.device.context import Context
from hotshape.backends.cuda.device.driver import OUT_OF_MEMORY, Driver, DriverError
from hotshape.backends.cuda.device.nvrtc import Nvrtc
from hotshape.backends.cuda.device.telemetry import Telemetry
from hotshape.backends.cuda.device.timer import METHOD, CudaTimer, TimedCall
from hotshape.backends.source.measuring.executor import Bytes, Executor, Launch, pointer
from hotshape.errors import UnavailableError
from hotshape.records.trial import CandidateError, Outcome

_MAX_DYNAMIC_SHARED_BYTES = 8  # the function attribute
DIFFER = """
typedef unsigned long long u64;
extern "C" __global__ void differ(const u64 *first, const u64 *second, u64 words, int *found) {
    for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < words; i += gridDim.x * (u64)blockDim.x)
        if (first[i] != second[i]) *found = 1;
}
"""


def find_nvrtc(driver: Driver) -> Path:
    if path := libraries.find_library("nvrtc", driver.version // 1000):
        return path
    raise UnavailableError(f"NVRTC for this driver was not found; {libraries.INSTALL_HINT}.")


class CudaExecutor(Executor):
    timer_version = METHOD

    def __init__(self, index: int, capturable: bool = False) -> None:
        """`capturable` is for bare kernels. A host function may wait for its stream, copy from its stack or
        throw when a call is refused, none of which survives capture, so its calls are timed outside a graph.
        """
        self._capturable = capturable
        try:
            self._open(index)
        except (OSError, DriverError, CandidateError) as error:
            raise UnavailableError(f"Cannot open cuda:{index}: {error}.") from error

    def _open(self, index: int) -> None:
        self.nvrtc_path = find_nvrtc(Driver())
        self.nvrtc = Nvrtc(self.nvrtc_path)
        self._context = context = Context(index, self.nvrtc)
        self._driver, gpu = context.driver, context.gpu
        self.model, self.arch, self.stream = gpu.name, f"sm_{gpu.major}{gpu.minor}", context.stream
        self.versions = {"driver": str(self._driver.version), "sm_count": str(gpu.sm_count)}
        self.details = {"pci_address": gpu.pci_address}
        self.room_bytes = self._driver.free_bytes() // 2
        self._stream = c_void_p(context.stream)
        self._timer = CudaTimer(context)
        self._found_at = context.buffer("found", 4)
        self._differ = self.function(self.nvrtc.cubin(DIFFER, self.arch), "differ")
        self._telemetry = Telemetry(gpu.pci_address)

    def function(self, cubin: bytes, name: str) -> int:
        module = c_void_p(self._driver.fetch(c_void_p, "cuModuleLoadData", cubin))
        return self._driver.fetch(c_void_p, "cuModuleGetFunction", module, name.encode())

    def launcher(
        self, function: int, grid: Sequence[int], block: Sequence[int], shared_bytes: int, values: list[Any]
    ) -> Launch:
        """`values` are ctypes objects. A launch that the driver refuses is UNSUPPORTED."""
        addresses = (c_void_p * len(values))(*map(addressof, values))
        head = (c_void_p(function), *grid, *block, shared_bytes, self._stream)

        def launch(_kept: list[Any] = values) -> None:
            try:
                if shared_bytes:
                    self._driver.call("cuFuncSetAttribute", head[0], _MAX_DYNAMIC_SHARED_BYTES, shared_bytes)
                self._driver.call("cuLaunchKernel", *head, addresses, None)
            except DriverError as error:
                raise CandidateError(Outcome.UNSUPPORTED, f"the GPU refuses it: {error}") from error

        return launch

    def allocate(self, size_bytes: int) -> int:
        try:
            return self._driver.allocate(size_bytes)
        except DriverError as error:
            if error.code == OUT_OF_MEMORY:
                raise MemoryError from error
            raise

    def free(self, address: int) -> None:
        self.wait()
        self._driver.free(address)

    def write(self, address: int, content: Bytes) -> None:
        self._move("HtoD", address, pointer(content), content.size)
        self.wait()

    def read(self, address: int, size_bytes: int) -> Bytes:
        content = np.empty(size_bytes, np.uint8)
        self._move("DtoH", pointer(content), address, size_bytes)
        self.wait()
        return content

    def copy(self, to: int, source: int, size_bytes: int) -> None:
        self._move("DtoD", to, source, size_bytes)

    def same(self, first: int, second: int, size_bytes: int) -> bool:
        self._context.set_bytes(self._found_at, 0, 4)
        values = [c_uint64(value) for value in (first, second, size_bytes // 8, self._found_at)]
        self.launcher(self._differ, (8 * self._context.gpu.sm_count, 1, 1), (256, 1, 1), 0, values)()
        return not self.read(self._found_at, 4).any()

    def wait(self) -> None:
        with _faults():
            self._driver.call("cuStreamSynchronize", self._stream)

    def time(self, launch: Launch, regions: Sequence[tuple[int, int]], written_bytes: int) -> float:
        with _faults():
            return self._timer.single(self._work(launch), written_bytes)

    def reaches_power_limit(self, launch: Launch, us: float) -> bool:
        with _faults():
            return self._timer.reaches_power_limit(self._work(launch), us)

    def sustained(self, launch: Launch, us: float) -> float:
        with _faults():
            return self._timer.sustained(self._work(launch), us)

    def conditions(self) -> dict[str, str | int]:
        return self._telemetry.read()

    def _work(self, launch: Launch) -> TimedCall:
        return TimedCall.of_function(launch, self._capturable)

    def _move(self, way: str, to: int, source: int, size_bytes: int) -> None:
        self._driver.call(
            f"cuMemcpy{way}Async_v2", c_uint64(to), c_uint64(source), c_size_t(size_bytes), self._stream
        )


@contextlib.contextmanager
def _faults() -> Iterator[None]:
    try:
        yield
    except DriverError as error:
        raise CandidateError(Outcome.CRASHED, f"the GPU faulted: {error}") from error
