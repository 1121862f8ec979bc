"""Which tasks carry enough of the time to be tuned."""

from collections.abc import Iterable

from hotshape.engine.schedule.task_state import TaskState

# Small tasks are left alone only while together they are no more than this much of the time.
_LARGEST_TAIL = 0.2


def worth_tuning(states: Iterable[TaskState], min_share: float) -> list[TaskState]:
    """The measured tasks above `min_share`, heaviest first, and more where the tail is the workload."""
    ranked = sorted((state for state in states if state.default_us), key=lambda state: -state.weight_us)
    total_us = tail_us = sum(state.weight_us for state in ranked)
    for position, state in enumerate(ranked):
        if state.weight_us < min_share * total_us and tail_us <= _LARGEST_TAIL * total_us:
            return ranked[:position]
        tail_us -= state.weight_us
    return ranked
