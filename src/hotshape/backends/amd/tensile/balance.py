"""Which job starts next, and where. No clock and no I/O, so any decision can be replayed.

A device's slots share one GPU, so a job that takes a free slot may only be joining a queue. Each time a slot
frees, all waiting jobs are therefore dealt out afresh, longest first to the least loaded device; a slot stays
empty if its device already has its share.
"""

from collections.abc import Iterable, Iterator, Sequence

from hotshape.backends.amd.tensile.jobs import Job

Slot = tuple[int, int]  # a device, and a number within it
_LONG = 0.1  # of a device's share of the work that is left


class Balancer:
    def __init__(self, jobs: Iterable[Job], devices: Sequence[int], slots: int, now: float) -> None:
        self._waiting = list(jobs)
        self._slots = slots
        self._running: dict[int, dict[int, Job]] = {device: {} for device in devices}
        self._failed_on: dict[Job, int] = {}
        # Work is in no unit of time; the jobs that have ended tell how much of it a second does.
        self._since = dict.fromkeys(devices, now)  # when the device last ended a job, or left idleness
        self._done_work = self._done_s = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._waiting) or any(self._running.values())

    def starts(self, now: float) -> Iterator[tuple[Job, Slot]]:
        """The jobs to start now: the long ones and then the others, each heaviest first."""
        loads = {device: self._load(device, now) for device in self._running}
        places = {}
        for job in sorted(self._waiting, key=lambda job: -job.work):
            # A job gets its second try on another device, in case the first is at fault.
            places[job] = min(loads, key=lambda d: (d == self._failed_on.get(job), loads[d]))
            loads[places[job]] += job.work
        # A long job that started late would leave the other devices idle at the end, however few its calls.
        long_work = _LONG * sum(loads.values()) / len(loads) if len(loads) > 1 else 0.0
        for job in sorted(self._waiting, key=lambda job: (job.work <= long_work, -job.weight)):
            running = self._running[device := places[job]]
            if len(running) < self._slots:
                if not running:
                    self._since[device] = now
                running[number := min(set(range(self._slots)) - running.keys())] = job
                self._waiting.remove(job)
                yield job, (device, number)

    def ended(self, slot: Slot, now: float, succeeded: bool) -> Job:
        device, number = slot
        job = self._running[device].pop(number)
        if succeeded:
            self._done_work += job.work
            self._done_s += now - self._since[device]
            self._since[device] = now
        return job

    def retry(self, job: Job, failed_on: int) -> bool:
        """Queue the job again, unless this was its second try."""
        if job in self._failed_on:
            return False
        self._failed_on[job] = failed_on
        self._waiting.append(job)
        return True

    def _load(self, device: int, now: float) -> float:
        """The work that the device has left. A job that overruns its guess still counts for something."""
        work = sum(job.work for job in self._running[device].values())
        progress = (now - self._since[device]) * self._done_work / self._done_s if self._done_s else 0.0
        return max(work - progress, work / 10)
