"""One set of workers for several passes of the engine."""

import signal
import threading
from collections import defaultdict, deque
from collections.abc import Callable

from hotshape.job import Done, Event, Job, Lost, Ready, Survey, SurveyJob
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
        self._only: dict[str, Candidate] = {}
        self._due: list[tuple[str, Event]] = []
        # Each device's jobs in order: the answer to one that is answered here, or None for a worker's.
        self._jobs: dict[str, deque[Survey | None]] = defaultdict(deque)

    def begin(self, only: dict[str, Candidate] | None = None) -> None:
        """Call before each pass. The tasks in `only` get no survey, and try just that candidate."""
        if not self._open:
            self._pool, self._open = self._make_pool(), True
            self._ready.clear()
            self._jobs.clear()
        self._only = only or {}
        self._due = list(self._ready.items())

    def now(self) -> float:
        return self._pool.now()

    def starting(self) -> bool:
        return bool(self._due) or self._pool.starting()

    def submit(self, device: str, job: Job) -> None:
        if isinstance(job, SurveyJob) and job.task.key in self._only:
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
                self._jobs.pop(device, None)
            elif isinstance(event, Done) and self._jobs[device]:
                self._jobs[device].popleft()
                self._answer(device)
        arrived, self._due = self._due, []
        return arrived

    def close(self) -> None:
        if any(self._jobs.values()) or not self._ready:
            self.shut_down()

    def shut_down(self) -> None:
        if self._open:
            self._open = False
            self._pool.close()

    def _answer(self, device: str) -> None:
        jobs = self._jobs[device]
        while jobs and (survey := jobs[0]):
            jobs.popleft()
            self._due += [(device, survey), (device, Done())]
