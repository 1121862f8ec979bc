"""One set of workers for several passes of the engine."""

import signal
import threading
from collections import defaultdict, deque
from collections.abc import Callable

from hotshape.device import Device
from hotshape.job import Busy, Done, Event, Job, Lost, Ready, Survey, SurveyJob
from hotshape.space import Candidate
from hotshape.workers.pool import Pool


class SharedPool:
    """A `Pool` that outlives `close` when it is idle, since opening a GPU again would take seconds."""

    def __init__(self, make_pool: Callable[[], Pool], interrupted: threading.Event) -> None:
        self._make_pool = make_pool
        self._interrupted = interrupted
        self._pool = make_pool()
        self._open = True
        self._ready: dict[str, Ready] = {}
        self._busy: dict[str, Busy] = {}
        self._only: dict[str, Candidate] | None = None
        self._like: Device | None = None
        self.deserted = False  # whether every device is lost
        self._due: list[tuple[str, Event]] = []
        # Each device's jobs in order: the answer to one that is answered here, or None for a worker's.
        self._jobs: dict[str, deque[Survey | None]] = defaultdict(deque)

    def begin(self, only: dict[str, Candidate] | None, like: Device | None) -> None:
        """Call before each pass. The tasks in `only` get no survey, and try just that candidate.

        With `like`, the pass sees only the devices that are equal to it.
        """
        if not self._open:
            self._pool, self._open = self._make_pool(), True
            self._ready.clear()
            self._busy.clear()
            self._jobs.clear()
        self._only, self._like = only, like
        self._due = [*self._ready.items(), *self._busy.items()]

    def now(self) -> float:
        return self._pool.now()

    def starting(self) -> bool:
        """A round of checks is too short to wait for devices that it can do without."""
        waits = self._only is None or not any(map(self._is_seen, self._ready))
        return bool(self._due) or (waits and self._pool.starting())

    def submit(self, device: str, job: Job) -> None:
        if isinstance(job, SurveyJob) and self._only:
            self._jobs[device].append(Survey(job.task.key, suggestions=(self._only[job.task.key],)))
            self._answer(device)
        else:
            self._jobs[device].append(None)
            self._pool.submit(device, job)

    def poll(self, timeout_s: float) -> list[tuple[str, Event]]:
        if self._interrupted.is_set() and threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)  # it came just before the engine began to listen
        for device, event in self._pool.poll(0 if self._due else timeout_s):
            self._due.append((device, event))
            if isinstance(event, Ready):
                self._ready[device] = event
            elif isinstance(event, Lost):
                self._ready.pop(device, None)
                self._busy.pop(device, None)
                self._jobs.pop(device, None)
                self.deserted = not self._ready and not self._pool.starting()
            elif isinstance(event, Busy):
                self._busy[device] = event
            elif isinstance(event, Done) and self._jobs[device]:
                self._jobs[device].popleft()
                self._answer(device)
        arrived, self._due = self._due, []
        return [(device, event) for device, event in arrived if self._is_seen(device)]

    def close(self) -> None:
        if any(self._jobs.values()) or not self._ready:
            self.shut_down()

    def shut_down(self) -> None:
        if self._open:
            self._open = False
            self._pool.close()

    def _is_seen(self, device: str) -> bool:
        ready = self._ready.get(device)
        return not (self._like and ready) or ready.device.key == self._like.key

    def _answer(self, device: str) -> None:
        jobs = self._jobs[device]
        while jobs and (survey := jobs[0]):
            jobs.popleft()
            self._due += [(device, survey), (device, Done())]
