"""Whether a device's troubles are its own, judged against its equals."""

from collections import Counter
from collections.abc import Sequence

from hotshape.records.trial import Baseline, Drift, Outcome, Record, Trial

_FATAL = (Outcome.CRASHED, Outcome.TIMED_OUT)
_DOUBTFUL_FROM = 2  # failures in a row that no candidate explains
_FEWEST = 6  # troubles of one kind, before a device is judged by them
_LEAST_RATE = 0.2  # for each job
_EXCESS = 4  # times the rate of its equals
_MEMORY = 200  # jobs, after which the past counts half


class Health:
    def __init__(self) -> None:
        self.failed_tasks: list[str] = []  # those that failed here since anything last worked
        self._counts: Counter[str] = Counter()

    def see(self, record: Record) -> None:
        if isinstance(record, Drift):
            self._counts["drifts"] += 1
        elif isinstance(record, Baseline) and record.outcome in _FATAL:
            self.failed_tasks.append(record.task)
        elif isinstance(record, Trial) and record.outcome in (*_FATAL, Outcome.WRONG):
            self._counts["keeps failing"] += 1
        elif not isinstance(record, Baseline | Trial) or record.outcome is Outcome.OK:
            self.failed_tasks.clear()

    def job_done(self) -> None:
        self._counts["jobs"] += 1
        if self._counts["jobs"] > _MEMORY:
            self._counts = Counter({name: count // 2 for name, count in self._counts.items()})

    @property
    def doubtful(self) -> bool:
        """Whether it should show that it can still run something that works elsewhere."""
        return len(self.failed_tasks) >= _DOUBTFUL_FROM

    def complaint(self, equals: Sequence["Health"]) -> str | None:
        jobs = self._counts["jobs"]
        for trouble in ("drifts", "keeps failing"):
            if (count := self._counts[trouble]) >= max(_FEWEST, _LEAST_RATE * jobs):
                theirs = sum((other._counts for other in equals), Counter[str]())
                if count * theirs["jobs"] >= _EXCESS * (theirs[trouble] + 1) * jobs:
                    return (
                        f"it {trouble} ({count} times in {jobs} jobs, "
                        f"against {theirs[trouble]} in {theirs['jobs']} on its equals)"
                    )
        return None
