"""Threads that compile the next candidates while the device measures."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from hotshape.space import Candidate

_MOST_THREADS = 8


class BuildAhead:
    def __init__(self) -> None:
        # None: any that this process may use. With none at all, each candidate is built in its turn.
        self.cores: tuple[int, ...] | None = None
        self._threads: ThreadPoolExecutor | None = None
        self._builds: dict[tuple[str, Candidate], Future[None]] = {}

    def start(self, task: str, candidates: Iterable[Candidate], build: Callable[[Candidate], None]) -> None:
        """Builds that were asked for earlier and have not begun give way."""
        if not (cores := os.sched_getaffinity(0) if self.cores is None else self.cores):
            return
        if self._threads is None:
            count = min(len(cores), _MOST_THREADS)
            self._threads = ThreadPoolExecutor(count, initializer=os.sched_setaffinity, initargs=(0, cores))
        self._builds = {key: each for key, each in self._builds.items() if not (each.cancel() or each.done())}
        for candidate in candidates:
            if (task, candidate) not in self._builds:
                self._builds[task, candidate] = self._threads.submit(build, candidate)

    def is_pending(self, task: str, candidate: Candidate) -> bool:
        return (task, candidate) in self._builds and not self._builds[task, candidate].done()

    def wait(self, task: str, candidate: Candidate) -> None:
        if build := self._builds.pop((task, candidate), None):
            build.exception()
