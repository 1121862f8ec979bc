"""The engine's view of its devices."""

import contextlib
import queue
import threading
import time
from collections.abc import Sequence
from typing import Protocol

from hotshape.errors import UnavailableError
from hotshape.job import Event, Job, Lost, Ready, WorkerSpec
from hotshape.workers.supervisor import Supervisor


class Pool(Protocol):
    """Devices announce themselves with `Ready`, and each runs its jobs one at a time, in order."""

    def now(self) -> float:
        """The clock that the budget is spent on, in seconds."""

    def starting(self) -> bool:
        """Whether more devices may yet become ready."""

    def submit(self, device: str, job: Job) -> None: ...

    def poll(self, timeout_s: float) -> list[tuple[str, Event]]:
        """The (device, event) pairs that have arrived, waiting up to `timeout_s` for the first."""

    def close(self) -> None:
        """Stop all work at once. `poll` still returns what had arrived."""


class LocalPool:
    """A supervised worker for each device of this machine."""

    def __init__(self, specs: Sequence[WorkerSpec]) -> None:
        self._events: queue.SimpleQueue[tuple[str, Event]] = queue.SimpleQueue()
        self._jobs: dict[str, queue.SimpleQueue[Job | None]] = {
            spec.device: queue.SimpleQueue() for spec in specs
        }
        self._starting = set(self._jobs)
        self._supervisors = [Supervisor(spec) for spec in specs]
        self._threads = [
            threading.Thread(target=self._drive, args=(s,), daemon=True) for s in self._supervisors
        ]
        for thread in self._threads:
            thread.start()

    def now(self) -> float:
        return time.monotonic()

    def starting(self) -> bool:
        return bool(self._starting)

    def submit(self, device: str, job: Job) -> None:
        self._jobs[device].put(job)

    def poll(self, timeout_s: float) -> list[tuple[str, Event]]:
        arrived = []
        with contextlib.suppress(queue.Empty):
            arrived.append(self._events.get(timeout=max(0.0, timeout_s)))
            while True:
                arrived.append(self._events.get_nowait())
        self._starting.difference_update(device for device, _ in arrived)
        return arrived

    def close(self) -> None:
        for supervisor in self._supervisors:
            supervisor.kill()
            self._jobs[supervisor.spec.device].put(None)
        for thread in self._threads:
            thread.join(timeout=5)

    def _drive(self, supervisor: Supervisor) -> None:
        device = supervisor.spec.device
        try:
            self._events.put((device, Ready(supervisor.start())))
            while (job := self._jobs[device].get()) is not None:
                for event in supervisor.run(job):
                    self._events.put((device, event))
        except (UnavailableError, OSError) as error:
            self._events.put((device, Lost(str(error))))
        finally:
            supervisor.close()
