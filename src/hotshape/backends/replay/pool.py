"""Devices on a virtual clock, so that hours of tuning replay in seconds and always alike."""

import functools
import heapq
import itertools
import math
from collections.abc import Iterable
from typing import Protocol

from hotshape.engine.measure.backend import Backend
from hotshape.engine.workers.execute import execute
from hotshape.records.job import Event, Job, Ready, Started


class VirtualBackend(Backend, Protocol):
    now_s: float  # which it advances by the cost of what it does


class VirtualPool:
    """Runs each job when it is submitted, and delivers its events at their virtual times."""

    def __init__(self, backends: Iterable[VirtualBackend]) -> None:
        self._backends = {backend.device.id: backend for backend in backends}
        self._now_s = 0.0
        self._order = itertools.count()
        self._pending: list[tuple[float, int, str, Event]] = []
        for name, backend in self._backends.items():
            backend.now_s = 0.0
            self._post(name, Ready(backend.device))

    def now(self) -> float:
        return self._now_s

    def starting(self) -> bool:
        return any(isinstance(event, Ready) for *_, event in self._pending)

    def submit(self, device: str, job: Job) -> None:
        backend = self._backends[device]
        backend.now_s = max(backend.now_s, self._now_s)
        execute(backend, job, functools.partial(self._post, device), lambda: backend.now_s)

    def poll(self, timeout_s: float) -> list[tuple[str, Event]]:
        first_s = self._pending[0][0] if self._pending else math.inf
        self._now_s = max(self._now_s, min(first_s, self._now_s + timeout_s))
        arrived = []
        while self._pending and self._pending[0][0] <= self._now_s:
            arrived.append(heapq.heappop(self._pending)[2:])
        return arrived

    def close(self) -> None:
        pass

    def _post(self, device: str, event: Event) -> None:
        if not isinstance(event, Started):
            heapq.heappush(self._pending, (self._backends[device].now_s, next(self._order), device, event))
