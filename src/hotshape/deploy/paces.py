"""Compare runs of a program: by its own figure, by its steps, or else by its wall time."""

import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from hotshape.backends.usage import Beat, Pace
from hotshape.deploy.launching import Ended
from hotshape.engine.measure.statistics import compare
from hotshape.records.trial import Comparison

_TIME = re.compile(r"(?i)\d\s*([mµun]?s|sec(ond)?s?)\b|latency|time|duration|elapsed|\b(tpot|ttft|itl)\b")
_RATE = re.compile(r"(?i)(/|\bper |\ba )s(ec(ond)?)?\b|throughput|\b[fqt]ps\b|flops")
_PRESENT_SHARE = 0.6  # of the longest beat's time; one that covers less stopped early, or is rare


class Run(NamedTuple):
    ended: Ended
    pace: Pace


class Figure(msgspec.Struct, frozen=True, kw_only=True):
    """The program's own, as `--metric` read it."""

    before: float
    after: float
    ratio_ci: tuple[float, float]  # after over before
    is_rate: bool | None  # None if its line does not say whether more is better

    @property
    def is_better(self) -> bool | None:
        """None where that is in doubt."""
        low, high = self.ratio_ci
        return None if self.is_rate is None or low <= 1 <= high else (low > 1) == self.is_rate


def by_wall_time(pairs: Sequence[tuple[Run, Run]]) -> Comparison:
    return compare([(1e6 * plain.ended.wall_s, 1e6 * tuned.ended.wall_s) for plain, tuned in pairs])


def by_steps(pairs: Sequence[tuple[Run, Run]]) -> Comparison | None:
    """A step is one replay of the main graph, or the time from one call of the rarest layer to its next."""
    paces = [run.pace for pair in pairs for run in pair]
    graphs, calls = _common([pace.graphs for pace in paces]), _common([pace.calls for pace in paces])
    longest_us = max((beat.total_us for beat in calls.values()), default=0.0)
    if graphs and sum(beat.total_us for beat in graphs.values()) >= _PRESENT_SHARE * longest_us:
        steps = max(graphs.values(), key=lambda beat: beat.total_us).times
        times = [
            sum(_us(pace.graphs[key]) * beat.times / steps for key, beat in graphs.items()) for pace in paces
        ]
    elif calls:
        present = (key for key, beat in calls.items() if beat.total_us >= _PRESENT_SHARE * longest_us)
        anchor = max(present, key=lambda key: _us(calls[key]))
        times = [_us(pace.calls[anchor]) for pace in paces]
    else:
        return None
    return compare(list(zip(times[::2], times[1::2], strict=True))) if min(times) > 0 else None


def by_figure(pairs: Sequence[tuple[Run, Run]]) -> Figure | None:
    """None if a run printed none. Of several, the first third are taken for warm-up."""
    printed = [[figure for figure in run.ended.figures if figure[0] > 0] for pair in pairs for run in pair]
    if not all(printed):
        return None
    values = [statistics.median(value for value, _ in each[len(each) // 3 :]) for each in printed]
    ratio = compare(list(zip(values[1::2], values[::2], strict=True)))
    line = printed[0][-1][1]
    units = [(found.start(), kind is _RATE) for kind in (_RATE, _TIME) if (found := kind.search(line))]
    is_rate = min(units)[1] if units else None
    return Figure(before=ratio.tuned_us, after=ratio.default_us, ratio_ci=ratio.speedup_ci, is_rate=is_rate)


def _common(runs: Sequence[dict[int, Beat]]) -> dict[int, Beat]:
    """The first run's beats that every run has."""
    return {key: beat for key, beat in runs[0].items() if all(key in run for run in runs)}


def _us(beat: Beat) -> float:
    return beat.total_us / beat.times
