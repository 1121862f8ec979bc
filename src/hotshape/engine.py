"""The coordinator's loop: hand out jobs, keep what comes back, and stop on time."""

import contextlib
import signal
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from hotshape.device import Device
from hotshape.errors import UnavailableError
from hotshape.job import Done, Event, Job, Lost, Notice, Ready, ScreenJob, Survey
from hotshape.result import Result
from hotshape.schedule.campaign import Campaign
from hotshape.schedule.summary import summarise, untouched
from hotshape.schedule.transfer import Transfer
from hotshape.settings import Settings
from hotshape.store.database import Store
from hotshape.store.history import own_history, read_history
from hotshape.task import Task
from hotshape.trial import Record
from hotshape.workers.pool import Pool

_POLL_S = 0.1
_EARLY_SHARE = 0.9  # of the budget
_WRITING_S = 0.2  # kept back for stopping the workers and writing the results


class Progress(Protocol):
    def update(self, campaign: Campaign | None, elapsed_s: float) -> None:
        """Called often; `campaign` is None until a device is ready."""

    def notice(self, text: str) -> None: ...


def run(
    tasks: Sequence[Task],
    pool: Pool,
    store: Store,
    settings: Settings,
    *,
    started: float,
    progress: Progress | None = None,
    notices: Sequence[str] = (),
) -> Result:
    """Tune until the budget, counted from `started` on the pool's clock, is spent. Closes the pool.

    SIGINT and SIGTERM end the run early, with a result. Raises UnavailableError if no device opens, and
    InputError, before anything is measured, for a warm start that cannot be read.
    """
    coordinator = _Coordinator(tasks, pool, store, settings, started, progress)
    with _signals_as_event() as interrupted:
        try:
            for text in notices:
                coordinator.notice(text)
            coordinator.warm_start()
            coordinator.work(interrupted)
        finally:
            pool.close()
        coordinator.receive([(device, event) for device, event in pool.poll(0) if isinstance(event, Record)])
        return coordinator.result(interrupted.is_set())


@contextlib.contextmanager
def _signals_as_event() -> Iterator[threading.Event]:
    event = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: event.set()) for number in signals}
    try:
        yield event
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class _Coordinator:
    def __init__(
        self,
        tasks: Sequence[Task],
        pool: Pool,
        store: Store,
        settings: Settings,
        started: float,
        progress: Progress | None,
    ) -> None:
        self._tasks = tasks
        self._pool = pool
        self._store = store
        self._settings = settings
        self._started = started
        self._progress = progress
        self._transfer = Transfer()
        self._campaign: Campaign | None = None
        self._devices: dict[str, Device] = {}
        self._jobs: dict[str, deque[Job]] = {}  # what each working device has been given
        self._notices: dict[str, None] = {}
        self._losses: list[str] = []

    @property
    def _elapsed_s(self) -> float:
        return self._pool.now() - self._started

    def warm_start(self) -> None:
        for folder in self._settings.warm_start:
            if not self._transfer.remember(read_history(Path(folder), self._tasks, self._store)):
                self.notice(f"{folder} has nothing new on problems like these, so it gives no warm start.")

    def work(self, interrupted: threading.Event) -> None:
        budget_s = self._settings.budget_s
        # A job that overruns gets half of the tolerance that the budget promises, and is then cut off.
        last_s = budget_s + max(2.0, 0.1 * budget_s) / 2 - _WRITING_S
        while not interrupted.is_set() and self._elapsed_s < last_s:
            self._hand_out()
            if not any(self._jobs.values()) and (self._jobs or not self._pool.starting()):
                break
            self.receive(self._pool.poll(min(_POLL_S, last_s - self._elapsed_s)))
            if self._progress:
                self._progress.update(self._campaign, self._elapsed_s)
        if self._losses and not self._devices:
            raise UnavailableError(self._losses[0])
        for reason in self._losses:
            self.notice(reason)
        if self._campaign and self._campaign.nothing_left and self._elapsed_s < _EARLY_SHARE * budget_s:
            self.notice(
                f"Ended early, with {budget_s - self._elapsed_s:.0f} s left: nothing more is worth trying."
            )

    def receive(self, events: Sequence[tuple[str, Event]]) -> None:
        records = [event for device, event in events if isinstance(event, Record) and device in self._jobs]
        if records and self._campaign:
            self._store.append(self._campaign.device.key, records)
        for device, event in events:
            if isinstance(event, Ready):
                self._join(device, event.device)
            elif isinstance(event, Lost):
                self._leave(device, event.reason)
            elif isinstance(event, Notice):
                self.notice(event.text)
            elif self._campaign and device in self._jobs:
                if isinstance(event, Done):
                    self._campaign.job_done(self._jobs[device].popleft(), event)
                elif isinstance(event, Survey):
                    self._campaign.surveyed(event)
                elif isinstance(event, Record):
                    self._campaign.record(event)

    def notice(self, text: str) -> None:
        if text not in self._notices and self._progress:
            self._progress.notice(text)
        self._notices[text] = None

    def result(self, interrupted: bool) -> Result:
        if self._campaign:
            problems, speedup, speedup_ci = summarise(self._campaign)
        else:
            problems, speedup, speedup_ci = [untouched(task) for task in self._tasks], 1.0, (1.0, 1.0)
        return Result(
            devices=tuple(self._devices.values()),
            elapsed_s=self._elapsed_s,
            budget_s=self._settings.budget_s,
            speedup=speedup,
            speedup_ci=speedup_ci,
            interrupted=interrupted,
            notices=tuple(self._notices),
            drift=tuple(self._campaign.drift) if self._campaign else (),
            problems=tuple(problems),
        )

    def _hand_out(self) -> None:
        for depth in (0, 1):
            for device, jobs in self._jobs.items():
                # Queuing a batch behind a batch lets the strategy think while the device measures.
                if len(jobs) == depth and all(isinstance(job, ScreenJob) for job in jobs) and self._campaign:
                    remaining_s = self._settings.budget_s - _WRITING_S - self._elapsed_s
                    if remaining_s <= 0 or not (job := self._campaign.next_job(remaining_s, len(self._jobs))):
                        return
                    jobs.append(job)
                    self._pool.submit(device, job)

    def _join(self, name: str, device: Device) -> None:
        if self._campaign is None:
            self._campaign = Campaign(device, self._tasks, self._settings, self._transfer)
            self._transfer.remember(own_history(self._store, self._tasks, device.key))
            self._store.register(device, self._tasks)
            for record in self._store.records(device.key):
                self._campaign.record(record)
            self._campaign.start()
        if device.key != self._campaign.device.key:
            self.notice(f"{name} ({device.model}) differs from {self._campaign.device.id}, and is not used.")
            return
        self._devices[name] = device
        self._jobs[name] = deque()

    def _leave(self, name: str, reason: str) -> None:
        self._losses.append(reason)
        for job in self._jobs.pop(name, ()):
            assert self._campaign
            self._campaign.job_done(job, Done())
