"""A back end's line to its supervisor during one job."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator

from hotshape.engine.measure.device_lock import DeviceLock
from hotshape.records.job import Event, Notice, Started, Waiting
from hotshape.records.space import Candidate
from hotshape.records.task import Task


class Watch:
    def __init__(
        self,
        send: Callable[[Event], None],
        limit_s: float = math.inf,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.send = send
        self.clock = clock
        self.suspect: Started | None = None
        self._deadline = clock() + limit_s

    def begin(self, task: Task, candidate: Candidate, timeout_s: float) -> None:
        """Call before anything that could crash or hang; it is charged to this candidate."""
        self.suspect = Started(task.key, candidate, timeout_s)
        self.send(self.suspect)

    @contextlib.contextmanager
    def turn(self, lock: DeviceLock | None) -> Iterator[None]:
        """Have the device to ourselves. Call `begin` inside it, since waiting lifts the last time limit."""
        with lock.turn(lambda: self.send(Waiting())) if lock else contextlib.nullcontext():
            yield

    def notice(self, text: str) -> None:
        self.send(Notice(text))

    @property
    def remaining_s(self) -> float:
        return self._deadline - self.clock()
