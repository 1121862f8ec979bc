"""The few calls of the CUDA driver that the tuner needs, through ctypes so that any driver will do."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

OUT_OF_MEMORY = 2
NO_DEVICE = 100
_ATTRIBUTES = {
    "sm_count": 16,
    "clock_khz": 13,
    "memory_clock_khz": 36,
    "memory_bus_bits": 37,
    "l2_bytes": 38,
    "major": 75,
    "minor": 76,
}


class DriverError(Exception):
    def __init__(self, call: str, code: int, name: str) -> None:
        super().__init__(f"{call} failed with {name}")
        self.code = code


class Gpu(NamedTuple):
    name: str
    pci_address: str
    sm_count: int
    clock_khz: int
    memory_clock_khz: int
    memory_bus_bits: int
    l2_bytes: int
    major: int
    minor: int


class Driver:
    """Raises OSError if there is no driver, and DriverError for each call that fails."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)

    def call(self, name: str, *arguments: Any) -> None:
        """Plain integers are passed as C ints; wrap addresses and sizes."""
        self.check(name, self._library[name](*arguments))

    def check(self, call: str, code: int) -> None:
        if code:
            name = ctypes.c_char_p()
            self._library.cuGetErrorName(code, byref(name))
            raise DriverError(call, code, name.value.decode() if name.value else f"error {code}")

    def fetch(self, kind: Any, name: str, *arguments: Any) -> int:
        """For the calls that return a value through their first argument."""
        value = kind()
        self.call(name, byref(value), *arguments)
        return int(value.value or 0)

    @property
    def version(self) -> int:
        """The newest CUDA that it supports, such as 13000."""
        return self.fetch(c_int, "cuDriverGetVersion")

    def gpus(self) -> list[Gpu]:
        return [self._gpu(index) for index in range(self.fetch(c_int, "cuDeviceGetCount"))]

    def use(self, index: int) -> None:
        """Make the GPU's primary context, which cuBLAS shares, current on this thread."""
        context = self.fetch(c_void_p, "cuDevicePrimaryCtxRetain", self.fetch(c_int, "cuDeviceGet", index))
        self.call("cuCtxSetCurrent", c_void_p(context))

    def free_bytes(self) -> int:
        return self.fetch(c_size_t, "cuMemGetInfo_v2", byref(c_size_t()))

    def allocate(self, size_bytes: int) -> int:
        return self.fetch(c_uint64, "cuMemAlloc_v2", c_size_t(size_bytes))

    def free(self, address: int) -> None:
        self.call("cuMemFree_v2", c_uint64(address))

    def _gpu(self, index: int) -> Gpu:
        device = self.fetch(c_int, "cuDeviceGet", index)
        name, address = ctypes.create_string_buffer(256), ctypes.create_string_buffer(32)
        self.call("cuDeviceGetName", name, len(name), device)
        self.call("cuDeviceGetPCIBusId", address, len(address), device)
        values = {key: self.fetch(c_int, "cuDeviceGetAttribute", n, device) for key, n in _ATTRIBUTES.items()}
        return Gpu(name.value.decode(), address.value.decode(), **values)
