"""The seam between a source kernel and the device that it runs on."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Launch = Callable[[], None]  # enqueues one call
Bytes = NDArray[np.uint8]


class Executor(abc.ABC):
    """One device's memory, stream and timer. Work on it happens in the order given."""

    model: str
    arch: str
    versions: dict[str, str]
    timer_version: str  # raising it retires stored timings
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

    def reaches_power_limit(self, launch: Launch, us: float) -> bool:
        """Whether a long run of these calls, which take `us` when cold, lowers the device's clock."""
        return False

    def sustained(self, launch: Launch, us: float) -> float:
        """µs a call in a long run. Asked only where the power limit is reached."""
        raise NotImplementedError

    def same(self, first: int, second: int, size_bytes: int) -> bool:
        """The size is a multiple of 8."""
        return np.array_equal(self.read(first, size_bytes), self.read(second, size_bytes))

    def conditions(self) -> dict[str, str | int]:
        return {}

    _scratch = (0, 0)

    def scratch(self, size_bytes: int) -> int:
        """An address that is valid until more is asked for."""
        if self._scratch[1] < size_bytes:
            address, self._scratch = self._scratch[0], (0, 0)
            if address:
                self.free(address)
            self._scratch = self.allocate(size_bytes), size_bytes
        return self._scratch[0]


def pointer(array: NDArray[Any]) -> int:
    return int(array.ctypes.data)
