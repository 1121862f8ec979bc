"""How much a task stands to gain from the next second of tuning."""

from hotshape.schedule.task_state import TaskState


def priority(state: TaskState) -> float:
    """Calls × expected saving for each second; zero if the task is not worth another batch."""
    assert state.baseline and state.default_us
    best_us = state.default_us * state.best_relative_time
    headroom = min(0.3, max(0.03, 1 - state.floor_us / best_us))
    return state.task.calls * best_us * headroom / (state.spent_s + 20 * trial_cost_s(state))


def trial_cost_s(state: TaskState) -> float:
    assert state.baseline
    return (state.spent_s + state.baseline.sample_s + 1e-4) / (len(state.trials) + 1)
