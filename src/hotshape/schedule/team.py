"""The equal devices that work through one campaign, and which of them can be trusted with it."""

import math
import re
from collections import deque
from collections.abc import Callable, Iterator

from hotshape.device import Device
from hotshape.job import BaselineJob, Busy, Done, Event, Job, ScreenJob, Survey, tasks_of
from hotshape.schedule.campaign import Campaign
from hotshape.schedule.health import Health
from hotshape.trial import Baseline, Outcome, Record

_FIRST_LEAVE_S = 300.0  # after which a busy or drifting device is tried again; it doubles each time


def device_order(name: str) -> list[str]:
    """Puts cuda:2 before cuda:10."""
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


class _Member:
    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()  # what it has been given
        self.health = Health()
        self.complaint = ""
        self.aside = False
        self.leave_s = _FIRST_LEAVE_S
        self.back_at_s = -math.inf  # the time that will be left when it is tried again
        self.broken = False
        self.on_probation = False  # its one job is a default that works elsewhere, and counts for nothing


class Team:
    """The last device of a team is named for its faults but kept, since nothing could take its place."""

    def __init__(self, campaign: Campaign, notice: Callable[[str], None]) -> None:
        self.campaign = campaign
        self.devices: dict[str, Device] = {}  # all that ever joined
        self._members: dict[str, _Member] = {}
        self._notice = notice
        self._left_s = 0.0

    @property
    def busy(self) -> bool:
        return any(member.jobs for member in self._members.values())

    @property
    def deserted(self) -> bool:
        return not self._members

    def join(self, name: str, device: Device) -> None:
        self.devices[name], self._members[name] = device, _Member()
        for other, member in self._working.items():
            if member.complaint:  # it was kept only for being the last
                self._set_aside(other, member.complaint)

    def leave(self, name: str) -> None:
        member = self._members.pop(name)
        for job in () if member.on_probation else member.jobs:
            self.campaign.job_done(job, Done())
        spare = next((other for other, each in self._members.items() if not each.broken), None)
        if self._working:
            self.campaign.forgive(member.health.failed_tasks)
        elif spare:
            self._members[spare].aside = False
            self._notice(f"{spare} is used again, since no equal device is left.")

    def counts(self, name: str) -> bool:
        """Whether what the device measures now is kept."""
        return not (self._members[name].on_probation or self._members[name].broken)

    def next_jobs(self, remaining_s: Callable[[], float]) -> Iterator[tuple[str, Job]]:
        self._left_s = remaining_s()
        for member in self._members.values():
            if member.aside and not member.broken and self._left_s < member.back_at_s:
                member.aside, member.complaint, member.health = False, "", Health()
        working = self._working
        for depth in (0, 1):
            for name, member in working.items():
                # Queuing a batch behind a batch lets the strategy think while the device measures.
                if len(member.jobs) != depth or not all(isinstance(job, ScreenJob) for job in member.jobs):
                    continue
                if (left_s := remaining_s()) <= 0:
                    return
                job: Job | None = None
                if member.health.doubtful and len(working) > 1:
                    if depth == 0 and (task := self.campaign.lightest_working_task()):
                        job, member.on_probation = BaselineJob((task,), 0.0), True
                    elif any(other.jobs for other in working.values()):
                        continue
                if not (job := job or self.campaign.next_job(left_s, len(working), queued=bool(depth))):
                    return
                member.jobs.append(job)
                yield name, job

    def receive(self, name: str, event: Event) -> None:
        member = self._members[name]
        if isinstance(event, Busy):
            self._set_aside(name, event.reason)
        elif member.on_probation:
            self._judge(name, event)
        elif isinstance(event, Done):
            self._job_done(name, Done(event.cost_s) if member.broken else event)
        elif isinstance(event, Survey):
            self.campaign.surveyed(event)
            for text in event.notices:
                self._notice(text)
        elif isinstance(event, Record) and not member.broken:
            member.health.see(event)
            self.campaign.record(event)

    @property
    def _working(self) -> dict[str, _Member]:
        return {name: member for name, member in self._members.items() if not member.aside}

    def _job_done(self, name: str, done: Done) -> None:
        member = self._members[name]
        job = member.jobs.popleft()
        self.campaign.job_done(job, done)
        member.health.job_done()
        if done.error:
            member.health.failed_tasks += [task.key for task in tasks_of(job)]
        equals = [other.health for other in self._working.values() if other is not member]
        if complaint := member.health.complaint(equals):
            self._set_aside(name, complaint)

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
            member.back_at_s, member.leave_s = self._left_s - member.leave_s, 2 * member.leave_s
            self._notice(f"{name} is set aside: {reason}.")
            self.campaign.forgive(member.health.failed_tasks)
        elif not member.aside and not member.complaint:
            self._notice(f"{name} gives noisy timings: {reason}. No equal device can take its place.")
        member.complaint = reason
