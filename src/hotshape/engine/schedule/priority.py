"""What the next second of tuning is expected to save, and on which family to spend it."""

import enum
import math
import operator
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hotshape.engine.schedule.task_state import TaskState
from hotshape.engine.search.task_search import FamilySearch

# Values of `Settings.min_payoff`, from benchmarks/payoff.py.
USUAL_PAYOFF = 3e-5  # keeps nearly all of the gain
HIGH_PAYOFF = 3e-4  # keeps most of it, while other work waits for the time

# Gains are shares of a task's best time so far.
_MOST_EXPECTED = 0.3  # however far away the roofline is
_ROOFLINE_DOUBT = 0.04  # it is an estimate, so even a task that has reached it may gain this
_NEGLIGIBLE = 5e-5
_SLOW_SHARE = 0.05  # of a search's gain, which is found only slowly
_USUAL_SIZE, _LARGEST_SIZE = 10**4, 10**6  # of a space: before its survey, and as far as it matters
_CATCH_UP = 0.5  # the lag behind the task's best, on a log scale, that a new family can still make up
_OPENING_TRIALS = 48  # over which the cost of a survey and a finish is spread
_OPENING_BONUS = 1.5  # a task that is started also advises its neighbours, and may no longer fit later
_BUILD_S = 0.3  # assumed for a family that compiles, until its trials have shown their cost
_rank = operator.attrgetter("tier", "saving")


class Tier(enum.IntEnum):
    """A task of a higher tier goes first, whatever it is expected to save."""

    ORDINARY = 0
    JUST_SURVEYED = 1  # or a short run would spend itself on surveys, and use none of them
    JUST_LOADED = 2  # or, with memory short, tasks could push each other out and be surveyed for ever


class Priority(NamedTuple):
    saving: float  # calls × µs, for each second of tuning
    left_us: float  # calls × µs that are still to be found
    trial_s: float
    family: FamilySearch | None = None  # None: the survey or its suggestions
    tier: Tier = Tier.ORDINARY


def priority_of(state: TaskState, opening_s: float, exhaustive: bool = False) -> Priority | None:
    """None if nothing is worth trying. `opening_s` is what searching the task at all would still cost."""
    assert state.baseline and state.default_us
    best_us = state.default_us * state.best_relative_time
    weight_us = state.task.calls * best_us
    headroom = max(_ROOFLINE_DOUBT, 1 - state.floor_us / best_us)
    expected = min(headroom, _MOST_EXPECTED)
    sample_s = state.baseline.sample_s + 1e-4

    if state.search is None or state.search.suggestions_left:
        trials = len(state.trials)
        trial_s = (state.spent_s + sample_s) / (trials + 1)
        pace = _pace(_USUAL_SIZE)
        gain = expected * (_unfound(trials, pace) - _unfound(trials + _OPENING_TRIALS, pace))
        saving = _OPENING_BONUS * weight_us * gain / (opening_s + _OPENING_TRIALS * trial_s)
        return Priority(saving, weight_us * gain, trial_s)

    options = []
    for family in state.search.open_families:
        progress = family.progress
        effort, pace = progress.effort + progress.out, _pace(family.size)
        unfound = _unfound(effort, pace)
        # A search that has just gained is likely to gain again.
        left = min(headroom, expected * unfound + progress.recent_gain / 4)
        if progress.best < math.inf:
            lag = max(0.0, math.log(progress.best / state.best_relative_time))
            left *= math.exp(-min(lag, 1.0) / (left + _CATCH_UP * unfound**0.4))
        if left >= _NEGLIGIBLE or exhaustive:
            guess_s = sample_s + _BUILD_S * bool(family.family.space.compiled)
            trial_s = (progress.spent_s + guess_s) / (progress.trials + 1)
            left_us = weight_us * left
            options.append(Priority(left_us / (effort + pace) / trial_s, left_us, trial_s, family))
    return max(options, key=_rank, default=None)


def best_first(priorities: Mapping[str, Priority]) -> Iterator[str]:
    """The keys, which may change meanwhile. Usually the first will do, so the rest are sorted only then."""
    if priorities:
        ranks = map(_rank, priorities.values())
        yield max(zip(priorities, ranks, strict=True), key=operator.itemgetter(1))[0]
        yield from sorted(priorities, key=lambda key: _rank(priorities[key]), reverse=True)


def _pace(size: int) -> float:
    """The number of trials over which returns diminish, as they do on recorded spaces."""
    return 3.3 * math.pow(min(max(size, 1), _LARGEST_SIZE), 0.25)


def _unfound(trials: float, pace: float) -> float:
    """The share of the gain that is still hidden: most is found soon, and the rest slowly."""
    decay = pace / (trials + pace)
    return (1 - _SLOW_SHARE) * decay**3 + _SLOW_SHARE * decay
