"""What is known about one task on one kind of device."""

import functools
import heapq
import sys

import msgspec

from hotshape.search.task_search import TaskSearch
from hotshape.space import Candidate, Value
from hotshape.task import Task
from hotshape.trial import Baseline, Outcome, Trial, Verdict


class TaskState:
    def __init__(self, task: Task, floor_us: float) -> None:
        self.task = task
        self.floor_us = floor_us
        self.baseline: Baseline | None = None
        self.trials: dict[Candidate, Trial] = {}
        self.verdicts: list[Verdict] = []
        self.best_relative_time = 1.0
        self.spent_s = 0.0  # on trials, earlier runs included
        # Only candidates timed since the last verdict may be finalists, so no loser gets a second try.
        self._unjudged: dict[Candidate, float] = {}

        # The rest holds for this run only.
        self.search: TaskSearch | None = None
        self.survey_s = 0.0
        self.selected = False
        self.finished = False
        self.jobs_out = 0
        self.candidates_out = 0
        self.errors: list[str] = []

    def add(self, record: Baseline | Trial | Verdict) -> None:
        if isinstance(record, Baseline):
            self.baseline = record
        elif isinstance(record, Verdict):
            self.verdicts.append(record)
            self._unjudged.clear()
        else:
            self._add_trial(_compact(record))

    @property
    def default_us(self) -> float | None:
        return self.baseline.us if self.baseline else None

    @property
    def weight_us(self) -> float:
        return self.task.calls * (self.default_us or 0.0)

    @property
    def has_other_regimes(self) -> bool:
        return bool(self.baseline and self.baseline.other_regimes_s)

    @property
    def exhausted(self) -> bool:
        return self.search is not None and not (self.search.suggestions_left or self.search.open_families)

    @property
    def winner(self) -> Verdict | None:
        """The latest accepted verdict whose candidate has not failed since."""
        for verdict in reversed(self.verdicts):
            trial = self.trials.get(verdict.candidate)
            if verdict.accepted and (trial is None or trial.outcome is Outcome.OK):
                return verdict
        return None

    def finalists(self, count: int) -> list[Candidate]:
        """The fastest candidates that no verdict has covered, if screening saw them beat the default."""
        return heapq.nsmallest(count, self._unjudged, key=self._unjudged.__getitem__)

    @property
    def finalist_count(self) -> int:
        return len(self._unjudged)

    def _add_trial(self, trial: Trial) -> None:
        replaces = trial.candidate in self.trials
        self.trials[trial.candidate] = trial
        self.spent_s += trial.cost_s
        self._unjudged.pop(trial.candidate, None)
        relative = trial.relative_time or 1.0
        if replaces:
            self.best_relative_time = min(1.0, *(t.relative_time or 1.0 for t in self.trials.values()))
        elif relative < 1:
            self._unjudged[trial.candidate] = relative
            self.best_relative_time = min(self.best_relative_time, relative)
        if self.search:
            self.search.tell(trial)


def _compact(trial: Trial) -> Trial:
    """Each decoded candidate has its own copy of every name, which would be most of a long run's memory."""
    params = tuple(_shared(name, value) for name, value in trial.candidate.params)
    return msgspec.structs.replace(
        trial, candidate=Candidate(sys.intern(trial.candidate.family), params), task=sys.intern(trial.task)
    )


@functools.lru_cache(maxsize=2**14, typed=True)
def _shared(name: str, value: Value) -> tuple[str, Value]:
    return name, value
