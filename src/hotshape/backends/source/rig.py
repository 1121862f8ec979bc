"""The seam between a source kernel and the device that it runs on."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Launch = Callable[[], None]  # enqueues one call
Bytes = NDArray[np.uint8]


class Rig(abc.ABC):
    """One device's memory and clock. Work on it happens in the order given."""

    model: str
    arch: str
    versions: dict[str, str]
    details: Mapping[str, str] = {}
    room_bytes: int  # for the operands of all open cases
    stream = 0
    measures_on_host = False  # so that compiling would disturb it

    @abc.abstractmethod
    def allocate(self, size_bytes: int) -> int:
        """Raises MemoryError."""

    @abc.abstractmethod
    def free(self, address: int) -> None: ...

    @abc.abstractmethod
    def write(self, address: int, content: Bytes) -> None: ...

    @abc.abstractmethod
    def read(self, address: int, size_bytes: int) -> Bytes: ...

    @abc.abstractmethod
    def copy(self, to: int, source: int, size_bytes: int) -> None: ...

    @abc.abstractmethod
    def wait(self) -> None:
        """Raises CandidateError if the device has faulted."""

    @abc.abstractmethod
    def time(self, launch: Launch, regions: Sequence[tuple[int, int]], written_bytes: int) -> float:
        """µs of one call, with these (address, bytes) in no cache. Its outputs take `written_bytes`."""

    def same(self, first: int, second: int, size_bytes: int) -> bool:
        """The size is a multiple of 8."""
        return np.array_equal(self.read(first, size_bytes), self.read(second, size_bytes))

    def conditions(self) -> dict[str, str | int]:
        return {}

    _scratch = (0, 0)

    def scratch(self, size_bytes: int) -> int:
        """An address that holds until more is asked for."""
        if self._scratch[1] < size_bytes:
            address, self._scratch = self._scratch[0], (0, 0)
            if address:
                self.free(address)
            self._scratch = self.allocate(size_bytes), size_bytes
        return self._scratch[0]


def pointer(array: NDArray[Any]) -> int:
    return int(array.ctypes.data)
