"""Threads that compile while the device measures. Each build runs once."""

import os
import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

KeyT = TypeVar("KeyT", bound=Hashable)
ResultT = TypeVar("ResultT")


class CompilePool(Generic[KeyT, ResultT]):
    """A build that is cancelled before it begins counts as never asked for."""

    def __init__(self, threads: int, cores: Iterable[int] | None = None) -> None:
        affinity = os.sched_getaffinity(0) if cores is None else cores
        self._threads = ThreadPoolExecutor(threads, initializer=os.sched_setaffinity, initargs=(0, affinity))
        self._builds: dict[KeyT, tuple[Future[ResultT], Callable[[], ResultT]]] = {}
        self._lock = threading.RLock()

    def __contains__(self, key: KeyT) -> bool:
        with self._lock:
            return key in self._builds and not self._builds[key][0].cancelled()

    def __getitem__(self, key: KeyT) -> Future[ResultT]:
        return self._builds[key][0]

    def start(self, keys: Iterable[KeyT], build: Callable[[], ResultT]) -> None:
        """One build for all these keys, unless each has one already."""
        with self._lock:
            if new := [key for key in keys if key not in self]:
                future = Future[ResultT]()
                self._builds.update(dict.fromkeys(new, (future, build)))
                self._threads.submit(self._run, future, build)

    def result(self, key: KeyT) -> ResultT:
        """What is needed now does not wait behind other builds: if it has not begun, the caller runs it."""
        future, build = self._builds[key]
        self._run(future, build)
        return future.result()

    def keep_running(self) -> None:
        """Cancel the builds that have not begun, and forget those that have ended."""
        with self._lock:
            builds = self._builds.items()
            self._builds = {key: each for key, each in builds if not (each[0].cancel() or each[0].done())}

    def _run(self, future: Future[ResultT], build: Callable[[], ResultT]) -> None:
        with self._lock:
            if future.running() or future.done() or not future.set_running_or_notify_cancel():
                return
        try:
            future.set_result(build())
        except Exception as error:
            future.set_exception(error)
