"""Advice for a task from its nearest neighbours: those of this run, and those of earlier results."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable

from hotshape.engine.schedule.task_state import TaskState
from hotshape.engine.search.standings import pooled, standings
from hotshape.records.space import Candidate
from hotshape.records.task import Task
from hotshape.records.trial import Outcome, Trial
from hotshape.store.history import Experience

_DONORS = 6
_KEPT = 192  # of a donor's trials
_FEWEST_TRIALS = 4  # before a task of this run has anything to say
_GROWTH = 1.3  # in trials, after which advice is worked out again
_MOST_SNAPSHOTS = 1000


class _Donor:
    def __init__(self, task: Task, trials: Iterable[Trial], winner: Candidate | None) -> None:
        self.task = task
        times = {
            trial.candidate: trial.relative_time or math.inf
            for trial in trials
            if trial.outcome is not Outcome.UNSUPPORTED  # it may still suit another shape
        }
        if winner:  # it was confirmed, where the fastest in screening may only have been lucky
            times[winner] = 0.999 * min([1.0, *times.values()])
        self.standings = standings(times, _KEPT)


class Transfer:
    def __init__(self) -> None:
        self._earlier: dict[str, list[_Donor]] = defaultdict(list)  # these two by kind
        self._current: dict[str, dict[str, TaskState]] = defaultdict(dict)
        self._snapshots: dict[str, tuple[int, float, _Donor]] = {}  # with the trial count and best time
        self._advised: dict[str, tuple[int, list[_Donor]]] = {}

    def remember(self, experiences: Iterable[Experience]) -> bool:
        """Whether there was anything to learn."""
        donors = [donor for experience in experiences if (donor := _Donor(*experience)).standings]
        for donor in donors:
            self._earlier[_kind(donor.task)].append(donor)
        return bool(donors)

    def copy(self) -> "Transfer":
        """With what earlier results taught, for another kind of device."""
        other = Transfer()
        other._earlier.update({kind: list(donors) for kind, donors in self._earlier.items()})
        return other

    def forget(self, state: TaskState) -> None:
        """Call when a task's search is dropped, so that its next one is advised afresh."""
        self._advised.pop(state.task.key, None)

    def notice(self, state: TaskState) -> None:
        """Call when a task of this run has a new trial."""
        if len(state.trials) >= _FEWEST_TRIALS:
            self._current[_kind(state.task)][state.task.key] = state

    def advise(self, state: TaskState) -> None:
        """Bring the advice of the task's search up to date, if enough has changed."""
        assert state.search
        task = state.task
        trials, before = self._advised.get(task.key, (0, []))
        if len(state.trials) < _GROWTH * trials:
            return
        others = (other for other in self._current[_kind(task)].values() if other is not state)
        # Among donors at the same distance, this run's come first, and then the latest.
        sources: list[TaskState | _Donor] = [*others, *reversed(self._earlier[_kind(task)])]
        nearest = heapq.nsmallest(_DONORS, sources, key=lambda source: _distance(task, source.task))
        donors = [self._snapshot(each) if isinstance(each, TaskState) else each for each in nearest]
        self._advised[task.key] = len(state.trials), donors
        if donors != before:
            weighted = [((0.5 + _distance(task, d.task)) ** -2, d.standings) for d in donors]
            state.search.advise(pooled(weighted))

    def _snapshot(self, state: TaskState) -> _Donor:
        known = self._snapshots.get(state.task.key)
        if not known or len(state.trials) >= _GROWTH * known[0] or state.best_relative_time != known[1]:
            winner = state.winner
            donor = _Donor(state.task, state.trials.values(), winner.candidate if winner else None)
            known = self._snapshots[state.task.key] = len(state.trials), state.best_relative_time, donor
            if len(self._snapshots) > _MOST_SNAPSHOTS:
                del self._snapshots[next(iter(self._snapshots))]
        return known[2]


def _kind(task: Task) -> str:
    """A task of no kind learns only from itself."""
    return task.kind or task.key


def _distance(a: Task, b: Task) -> float:
    """In octaves over all sizes. Tiles are rarely smaller than 8, so sizes below that are much alike."""
    if a.key == b.key:
        return 0.0
    octaves = (math.log2((x + 8) / (y + 8)) for x, y in zip(a.sizes, b.sizes, strict=False))
    return 0.1 + math.hypot(*octaves)
