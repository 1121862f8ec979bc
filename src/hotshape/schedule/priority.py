"""What the next second of tuning is expected to save, and on which family to spend it."""

import math
import operator
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hotshape.schedule.task_state import TaskState
from hotshape.search.task_search import FamilySearch

# Gains are shares of a task's best time so far.
_MOST_EXPECTED = 0.3  # however far away the roofline is
_ROOFLINE_DOUBT = 0.04  # it is an estimate, so even a task that has reached it may gain this
_NEGLIGIBLE = 5e-5
_STUBBORN_SHARE = 0.05
_USUAL_SIZE, _LARGEST_SIZE = 10**4, 10**6  # of a space: before its survey, and as far as it matters
_COMEBACK = 0.5  # the lag behind the best that a family can make up at its start
_OPENING_TRIALS = 48  # over which a survey and a finish are written off
_EAGERNESS = 1.5  # to open a task: it also informs its neighbours, and may no longer fit later
_BUILD_S = 0.3  # assumed for a family that compiles, until its trials have shown their cost
_worth = operator.attrgetter("worth")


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
        pace = _pace(_USUAL_SIZE)
        gain = expected * (_unfound(trials, pace) - _unfound(trials + _OPENING_TRIALS, pace))
        return Bet(_EAGERNESS * stake_us * gain / (opening_s + _OPENING_TRIALS * trial_s), trial_s)

    bets = []
    for family in state.search.open_families:
        progress = family.progress
        effort, pace = progress.effort + progress.out, _pace(family.size)
        unfound = _unfound(effort, pace)
        # A search that has just gained is likely to gain again.
        left = min(headroom, expected * unfound + progress.recent_gain / 4)
        if progress.best < math.inf:
            lag = max(0.0, math.log(progress.best / state.best_relative_time))
            left *= math.exp(-min(lag, 1.0) / (left + _COMEBACK * unfound**0.4))
        if left >= _NEGLIGIBLE or exhaustive:
            guess_s = sample_s + _BUILD_S * bool(family.family.space.compiled)
            trial_s = (progress.spent_s + guess_s) / (progress.trials + 1)
            bets.append(Bet(stake_us * left / (effort + pace) / trial_s, trial_s, family))
    return max(bets, key=lambda bet: bet.worth, default=None)


def best_first(bets: Mapping[str, Bet]) -> Iterator[str]:
    """The keys, which may change meanwhile. Usually the first will do, so the rest are sorted only then."""
    if bets:
        yield max(zip(bets, map(_worth, bets.values()), strict=True), key=operator.itemgetter(1))[0]
        yield from sorted(bets, key=lambda key: -bets[key].worth)


def _pace(size: int) -> float:
    """The number of trials over which returns diminish, as they do on recorded spaces."""
    return 3.3 * math.pow(min(max(size, 1), _LARGEST_SIZE), 0.25)


def _unfound(trials: float, pace: float) -> float:
    """The share of the gain that is still hidden: most is found soon, and a little is stubborn."""
    decay = pace / (trials + pace)
    return (1 - _STUBBORN_SHARE) * decay**3 + _STUBBORN_SHARE * decay
