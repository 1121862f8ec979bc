"""What a table's winners will give the program whose profile it holds."""

from typing import NamedTuple

import msgspec

from hotshape.engine.measure.backend import EAGER, HEATED, SUSTAINED
from hotshape.records.profile import ProblemTime, Profile
from hotshape.records.result import Result, TaskResult
from hotshape.records.scratch import profiled_winners, scratch_limit, scratch_need
from hotshape.records.subject import Gemm

# A kernel among others meets other caches, neighbours and clocks than the timer's. These bound the share of
# the forecast saving that arrives; docs/optimize.md says how far they have been checked.
_LEAST_ARRIVING, _MOST_ARRIVING = 0.65, 1.3
_LEAST_OF_OTHERS = 0.5  # than plain GEMMs
_MOST_STRETCH = 1.15  # by the profiler, which lengthens the rest of the program alike
_HEATING_DUTY = 0.5  # up to which the card stays below its power limit
_DRIFT = 0.003  # of any program's time, from one run to the next


class Forecast(msgspec.Struct, frozen=True, kw_only=True):
    speedup: float  # of the whole program, once it has started up
    interval: tuple[float, float]
    regime: str
    savings_us: dict[str, float]  # by `call_key`, over the profile's time
    scratch_bytes: int  # what the winners need on each GPU, at most


class _Saving(NamedTuple):
    expected: float
    least: float
    most: float


def forecast(table: Result) -> Forecast | None:
    """None without a profile."""
    if not (profile := table.profile) or not profile.elapsed_us:
        return None
    winners = profiled_winners(table, profile)
    if profile.at_power_limit is False and _may_heat(winners, profile):
        profile = msgspec.structs.replace(profile, at_power_limit=None)
    savings = {key: _saving(row, profile.problems[key], profile) for key, row in winners.items()}
    room = scratch_limit(table)
    for key in sorted(savings, key=lambda key: -savings[key].expected):  # as the runtime gives it out
        if (need := scratch_need(winners[key], profile.problems[key])) > room:
            savings[key] = _Saving(0.0, 0.0, savings[key].most)
        else:
            room -= need

    def speedup(saved_us: float) -> float:
        return profile.elapsed_us / max(profile.elapsed_us - saved_us, profile.elapsed_us / 100)

    expected, least, most = (sum(each[at] for each in savings.values()) for at in range(3))
    drift = _DRIFT * bool(winners)
    return Forecast(
        speedup=speedup(expected),
        interval=(speedup(least) - drift, speedup(most) + drift),
        regime=_regime(profile),
        savings_us={key: each.expected for key, each in savings.items()},
        scratch_bytes=scratch_limit(table) - room,
    )


def _may_heat(winners: dict[str, TaskResult], profile: Profile) -> bool:
    """Slow defaults can leave the card cool, although their winners will not."""
    elapsed_us, hot_us = profile.elapsed_us, 0.0
    for key, row in winners.items():
        assert row.winner
        before_us = profile.problems[key].total_us
        after_us = before_us / (row.speedup or 1)
        elapsed_us -= before_us - after_us
        hot_us += after_us * (SUSTAINED in row.winner.other_regimes)
    return hot_us > _HEATING_DUTY * elapsed_us


def _saving(row: TaskResult, time: ProblemTime, profile: Profile) -> _Saving:
    assert row.winner
    if not (row.speedup and row.default_us and time.total_us):
        return _Saving(0.0, 0.0, 0.0)
    regimes, cool = row.winner.other_regimes, row.speedup
    hot = regimes.get(SUSTAINED, regimes.get(HEATED, cool))
    # Time far beyond the timer's is spent waiting, and stays, unless a lower clock caused it.
    timed_us = min(time.total_us, _MOST_STRETCH * time.calls * row.default_us)
    on_cool = timed_us * (1 - 1 / cool)
    on_hot = (time.total_us if SUSTAINED in regimes else timed_us) * (1 - 1 / hot)
    saved_us = {True: on_hot, False: on_cool, None: min(on_hot, on_cool)}[profile.at_power_limit]
    runs = 1.0 if regimes.get(EAGER, 1.0) >= 1 else time.graph_us / time.total_us
    arrives = min(runs, 1 - time.hidden_us / time.total_us)
    least = arrives * (_LEAST_ARRIVING if isinstance(row.subject, Gemm) else _LEAST_OF_OTHERS)
    most = runs * _MOST_ARRIVING
    return _Saving(saved_us * arrives, min(on_hot, on_cool) * least, max(on_hot, on_cool) * most)


def _regime(profile: Profile) -> str:
    times = profile.problems.values()
    in_graphs = sum(time.graph_us for time in times) / (sum(time.total_us for time in times) or 1)
    launches = "in graphs" if in_graphs > 0.9 else "eagerly" if in_graphs < 0.1 else "partly in graphs"
    power = {
        True: "at the power limit",
        False: "on a cool card",
        None: "at the lesser gain of a cool and a hot card",
    }
    return f"{launches}, {power[profile.at_power_limit]}"
