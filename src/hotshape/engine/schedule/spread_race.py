"""A task's last race, shared out over devices that would otherwise be idle."""

from collections.abc import Container, Sequence

from hotshape.records.job import Check, CheckJob, Timing
from hotshape.records.space import Candidate
from hotshape.records.task import Task

_FEWEST = 3  # finalists and idle devices; with fewer, one device's race by halving is as quick
_STAGES = 3  # of a race by halving: each finalist gets the rounds that only the best would get there


def worth_spreading(finalists: int, idle_devices: int) -> bool:
    return min(finalists, idle_devices) >= _FEWEST


class SpreadRace:
    """Each finalist is timed against the default on its own device, so only ratios are compared."""

    def __init__(self, task: Task, field: Sequence[Candidate]) -> None:
        self._checks = tuple(Check(task, candidate) for candidate in field)
        self.timings: dict[Candidate, Timing] = {}

    def heats(self, devices: int, race_rounds: int, seed: int) -> list[CheckJob]:
        return [
            CheckJob(
                checks=self._checks[n::devices], rounds=_STAGES * race_rounds, seed=seed + n + 1, race=True
            )
            for n in range(min(devices, len(self._checks)))
        ]

    def ranking(self, failed: Container[Candidate]) -> list[Timing]:
        """Best first; nothing if a finalist was not timed, as when its device was lost."""
        field = [check.candidate for check in self._checks if check.candidate not in failed]
        if any(candidate not in self.timings for candidate in field):
            return []
        return sorted((self.timings[candidate] for candidate in field), key=lambda timing: -timing.speedup)
