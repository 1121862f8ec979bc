"""One GPU, opened: its stream, its memory, and the harness kernels."""

import struct
from ctypes import addressof, c_size_t, c_uint64, c_void_p, create_string_buffer
from pathlib import Path

from hotshape.backends.cuda.device.driver import OUT_OF_MEMORY, Driver, DriverError
from hotshape.backends.cuda.device.nvrtc import Nvrtc
from hotshape.records.trial import CandidateError, Outcome

HARNESS = Path(__file__).with_name("harness.cu")
HARNESS_OPTIONS = ("--fmad=false",)  # compensated sums need each operation rounded as written
_THREADS = 128
_NON_BLOCKING = 1

Field = int | float


class Context:
    def __init__(self, index: int, nvrtc: Nvrtc) -> None:
        self.driver = Driver()
        self.gpu = self.driver.gpus()[index]
        self.driver.use(index)
        self.stream = self.driver.fetch(c_void_p, "cuStreamCreate", _NON_BLOCKING)
        cubin = nvrtc.cubin(
            HARNESS.read_text(encoding="utf-8"), f"sm_{self.gpu.major}{self.gpu.minor}", HARNESS_OPTIONS
        )
        self._module = c_void_p(self.driver.fetch(c_void_p, "cuModuleLoadData", cubin))
        self._functions: dict[str, int] = {}
        self._buffers: dict[str, tuple[int, int]] = {}
        self.contents: dict[str, tuple[str, int]] = {}  # the type and bytes of random values in a buffer

    def buffer(self, name: str, size_bytes: int) -> int:
        """The address of at least so many bytes, the same as last time if those were enough."""
        address, held_bytes = self._buffers.get(name, (0, 0))
        if held_bytes < size_bytes:
            self.release(name)
            try:
                address = self.driver.allocate(size_bytes)
            except DriverError as error:
                if error.code != OUT_OF_MEMORY:
                    raise
                reason = f"the GPU has no room for a buffer of {size_bytes / 2**20:,.0f} MiB"
                raise CandidateError(Outcome.UNSUPPORTED, reason) from error
            self._buffers[name] = address, size_bytes
        return address

    def held_bytes(self, prefix: str) -> int:
        return sum(size for name, (_, size) in self._buffers.items() if name.startswith(prefix))

    def release(self, prefix: str) -> None:
        for name in [name for name in self._buffers if name.startswith(prefix)]:
            self.driver.free(self._buffers.pop(name)[0])
            self.contents.pop(name, None)

    def function(self, name: str) -> int:
        if name not in self._functions:
            self._functions[name] = self.driver.fetch(
                c_void_p, "cuModuleGetFunction", self._module, name.encode()
            )
        return self._functions[name]

    def launch(self, name: str, items: int, *fields: Field) -> None:
        """Run a harness kernel over `items`; its one argument is a structure of these fields."""
        packed = struct.pack("".join("d" if isinstance(field, float) else "q" for field in fields), *fields)
        argument = create_string_buffer(packed)
        blocks = min(-(-items // _THREADS), 16 * self.gpu.sm_count)
        self.driver.call(
            "cuLaunchKernel",
            *(c_void_p(self.function(name)), blocks, 1, 1, _THREADS, 1, 1, 0, c_void_p(self.stream)),
            *((c_void_p * 1)(addressof(argument)), None),
        )

    def set_bytes(self, address: int, value: int, size_bytes: int) -> None:
        self.driver.call(
            "cuMemsetD8Async", c_uint64(address), value, c_size_t(size_bytes), c_void_p(self.stream)
        )

    def read(self, address: int, size_bytes: int) -> bytes:
        """Waits for the stream."""
        content = create_string_buffer(size_bytes)
        stream = c_void_p(self.stream)
        self.driver.call("cuMemcpyDtoHAsync_v2", content, c_uint64(address), c_size_t(size_bytes), stream)
        self.driver.call("cuStreamSynchronize", stream)
        return content.raw
