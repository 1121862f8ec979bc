"""Which tasks keep their trials and their search in memory."""

from hotshape.engine.schedule.task_state import TaskState

_MOST_BYTES = 400e6
_SEARCH_BYTES, _TRIAL_BYTES = 150e3, 800  # as measured on cuBLASLt's spaces


class SearchCache:
    def __init__(self) -> None:
        self._sizes: dict[TaskState, float] = {}  # the least recently used first
        self._total = 0.0

    @property
    def full(self) -> bool:
        return self._total + _SEARCH_BYTES > 0.9 * _MOST_BYTES

    def used(self, state: TaskState) -> list[TaskState]:
        """The tasks that should be unloaded now, to make room."""
        self._total -= self._sizes.pop(state, 0.0)
        self._sizes[state] = _SEARCH_BYTES * bool(state.search) + _TRIAL_BYTES * len(state.trials)
        self._total += self._sizes[state]
        idle = []
        for other, size in self._sizes.items():
            if self._total <= _MOST_BYTES:
                break
            if other is not state and not other.jobs_out:
                idle.append(other)
                self._total -= size
        for other in idle:
            del self._sizes[other]
        return idle
