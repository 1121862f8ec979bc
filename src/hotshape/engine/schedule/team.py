"""The equal devices that share one piece of work, and which of them can be trusted with it."""

import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from hotshape.engine.schedule.health import Health
from hotshape.records.device import Device
from hotshape.records.job import (
    BaselineJob,
    Busy,
    CheckJob,
    Done,
    Event,
    Finding,
    FinishJob,
    Job,
    ScreenJob,
    Survey,
    Timing,
    tasks_of,
)
from hotshape.records.space import Candidate
from hotshape.records.task import Task
from hotshape.records.trial import Baseline, Outcome, Record, Trial

_FIRST_PAUSE_S = 300.0  # after which a busy or drifting device is tried again; it doubles each time
_REMEMBERED = 512  # candidates for each device


def device_order(name: str) -> list[str]:
    """Puts cuda:2 before cuda:10."""
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


class Work(Protocol):
    """What a team does in one pass: a Campaign, or Checks."""

    def next_job(self, remaining_s: float, devices: int, queued: bool = False) -> Job | None: ...

    def record(self, record: Finding) -> None: ...

    def job_done(self, job: Job, done: Done) -> None: ...

    def forgive(self, keys: Iterable[str]) -> None: ...

    def lightest_working_task(self) -> Task | None: ...


class _Member:
    def __init__(self) -> None:
        self.jobs: deque[tuple[Work, Job]] = deque()  # a job may outlast the pass that gave it
        self.built: deque[tuple[str, Candidate]] = deque(maxlen=_REMEMBERED)  # those that beat the default
        self.health = Health()
        self.complaint = ""
        self.aside = False
        self.pause_s = _FIRST_PAUSE_S
        self.back_at_s = math.inf  # when it is tried again
        self.broken = False
        self.on_probation = False  # it is tested on a default that works elsewhere; no result is kept


class Team:
    """A faulty or busy device is set aside, unless it is the last: that one only gets a warning."""

    def __init__(self, device: Device, now: Callable[[], float], notice: Callable[[str], None]) -> None:
        self.device = device
        self.work: Work | None = None
        self.devices: dict[str, Device] = {}  # all that ever joined
        self._members: dict[str, _Member] = {}
        self._notice = notice
        self._now = now

    @property
    def busy(self) -> bool:
        """Whether its work is under way, or waits for an earlier pass's job to free a device."""
        own = any(work is self.work for member in self._members.values() for work, _ in member.jobs)
        working = self._working.values()
        return own or bool(self.work and working and all(member.jobs for member in working))

    @property
    def deserted(self) -> bool:
        return not self._members

    def join(self, name: str, device: Device) -> None:
        self.devices[name], self._members[name] = device, _Member()
        for other, member in self._working.items():
            if member.complaint:  # it could not be set aside while it was the only one
                self._set_aside(other, member.complaint)

    def leave(self, name: str) -> None:
        member = self._members.pop(name)
        for work, job in () if member.on_probation else member.jobs:
            work.job_done(job, Done())
        spare = next((other for other, each in self._members.items() if not each.broken), None)
        if self._working:
            self._forgive(member)
        elif spare:
            self._members[spare].aside = False
            self._notice(f"{spare} is used again, since no equal device is left.")

    def counts(self, name: str) -> bool:
        """Whether what the device measures now is kept."""
        return not (self._members[name].on_probation or self._members[name].broken)

    def next_jobs(self, remaining_s: Callable[[], float]) -> Iterator[tuple[str, Job]]:
        if not (work := self.work):
            return
        for member in self._members.values():
            if member.aside and not member.broken and self._now() > member.back_at_s:
                member.aside, member.complaint, member.health = False, "", Health()
        working = self._working
        for depth in (0, 1):
            for name, member in working.items():
                # Queuing a batch behind a batch lets the strategy think while the device measures.
                while len(member.jobs) == depth and all(isinstance(job, ScreenJob) for _, job in member.jobs):
                    if (left_s := remaining_s()) <= 0:
                        return
                    job: Job | None = None
                    if member.health.doubtful and len(working) > 1:
                        if depth == 0 and (task := work.lightest_working_task()):
                            job, member.on_probation = BaselineJob((task,), 0.0), True
                        elif any(other.jobs for other in working.values()):
                            break
                    if not (job := job or work.next_job(left_s, len(working), queued=bool(depth))):
                        return
                    chosen = self._best_placed(job, name)
                    working[chosen].jobs.append((work, job))
                    yield chosen, job

    def receive(self, name: str, event: Event) -> None:
        member = self._members[name]
        if isinstance(event, Busy):
            self._set_aside(name, event.reason)
        elif member.on_probation:
            self._judge(name, event)
        elif isinstance(event, Done):
            self._job_done(name, Done(event.cost_s) if member.broken else event)
        elif isinstance(event, Finding) and member.jobs and not member.broken:
            member.jobs[0][0].record(event)
            if isinstance(event, Record):
                member.health.see(event)
            if isinstance(event, Timing) or (isinstance(event, Trial) and (event.relative_time or 1) < 1):
                member.built.append((event.task, event.candidate))
            for text in event.notices if isinstance(event, Survey) else ():
                self._notice(text)

    @property
    def _working(self) -> dict[str, _Member]:
        return {name: member for name, member in self._members.items() if not member.aside}

    def _best_placed(self, job: Job, offered: str) -> str:
        """An idle device that has built the job's candidates need not build them again."""
        if isinstance(job, FinishJob):
            wanted = [(job.task.key, candidate) for candidate in job.finalists[: 1 if job.raced else None]]
        elif isinstance(job, CheckJob):
            wanted = [check.key for check in job.checks]
        else:
            return offered
        idle = [name for name, each in self._working.items() if not (each.jobs or each.health.doubtful)]
        return max([offered, *idle], key=lambda name: sum(key in self._members[name].built for key in wanted))

    def _job_done(self, name: str, done: Done) -> None:
        member = self._members[name]
        work, job = member.jobs.popleft()
        work.job_done(job, done)
        member.health.job_done()
        if done.error:
            member.health.failed_tasks += [task.key for task in tasks_of(job)]
        equals = [other.health for other in self._working.values() if other is not member]
        if complaint := member.health.complaint(equals):
            self._set_aside(name, complaint)

    def _forgive(self, member: _Member) -> None:
        if self.work:
            self.work.forgive(member.health.failed_tasks)

    def _judge(self, name: str, event: Event) -> None:
        member = self._members[name]
        if isinstance(event, Baseline) and event.outcome is Outcome.OK:
            member.health.see(event)
        elif isinstance(event, Done):
            member.jobs.clear()
            member.on_probation = False
            if member.health.doubtful and len(self._working) > 1:
                self._set_aside(name, "it keeps failing, even on a default that works on its equals")
                member.broken = True

    def _set_aside(self, name: str, reason: str) -> None:
        member = self._members[name]
        if not member.aside and len(self._working) > 1:
            member.aside = True
            member.back_at_s, member.pause_s = self._now() + member.pause_s, 2 * member.pause_s
            self._notice(f"{name} is set aside: {reason}.")
            self._forgive(member)
        elif not member.aside and not member.complaint:
            self._notice(f"{name} gives noisy timings: {reason}. No equal device can take its place.")
        member.complaint = reason
