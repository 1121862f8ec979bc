"""What the next second of tuning is expected to save, and on which family to spend it."""

import math
from typing import NamedTuple

from hotshape.schedule.task_state import TaskState
from hotshape.search.task_search import FamilySearch

# Gains are shares of a task's best time so far.
_MOST_EXPECTED = 0.3  # however far away the roofline is
_ROOFLINE_DOUBT = 0.04  # it is an estimate, so even a task that has reached it may gain this
_NEGLIGIBLE = 0.001
_HALF_WAY_TRIALS = 16  # after which half of what there is to gain has usually been found
_COMEBACK = 0.5  # the lag behind the best that a family can make up at its start
_OPENING_TRIALS = 48  # over which a survey and a finish are written off
_BUILD_S = 0.3  # assumed for a family that compiles, until its trials have shown their cost


class Bet(NamedTuple):
    worth: float  # calls × µs saved, for each second of tuning
    trial_s: float
    family: FamilySearch | None = None  # None: the survey or its suggestions


def best_bet(state: TaskState, opening_s: float, exhaustive: bool = False) -> Bet | None:
    """None if nothing is worth trying. `opening_s` is what searching the task at all would still cost."""
    assert state.baseline and state.default_us
    best_us = state.default_us * state.best_relative_time
    stake_us = state.task.calls * best_us
    headroom = max(_ROOFLINE_DOUBT, 1 - state.floor_us / best_us)
    expected = min(headroom, _MOST_EXPECTED)
    sample_s = state.baseline.sample_s + 1e-4

    if state.search is None or state.search.suggestions_left:
        trials = len(state.trials)
        trial_s = (state.spent_s + sample_s) / (trials + 1)
        gain = expected * (_unfound(trials) - _unfound(trials + _OPENING_TRIALS))
        return Bet(stake_us * gain / (opening_s + _OPENING_TRIALS * trial_s), trial_s)

    bets = []
    for family in state.search.open_families:
        progress = family.progress
        effort = progress.effort + progress.out
        # A search that has just gained is likely to gain again.
        left = min(headroom, expected * _unfound(effort) + progress.recent_gain / 2)
        if progress.best < math.inf:
            lag = max(0.0, math.log(progress.best / state.best_relative_time))
            left *= math.exp(-min(lag, 1.0) / (left + _COMEBACK * _unfound(effort) ** 0.5))
        if left >= _NEGLIGIBLE or exhaustive:
            guess_s = sample_s + _BUILD_S * bool(family.family.space.compiled)
            trial_s = (progress.spent_s + guess_s) / (progress.trials + 1)
            bets.append(Bet(stake_us * left / (effort + _HALF_WAY_TRIALS) / trial_s, trial_s, family))
    return max(bets, key=lambda bet: bet.worth, default=None)


def _unfound(trials: float) -> float:
    return _HALF_WAY_TRIALS / (trials + _HALF_WAY_TRIALS)
