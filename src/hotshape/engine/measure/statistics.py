"""Intervals for a speed-up, from paired rounds."""

import math
import random
import statistics
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from hotshape.records.trial import Comparison

Side = TypeVar("Side")

_Z = statistics.NormalDist().inv_cdf(0.975)
_T_FOR_FEW_DEGREES = {1: 12.707, 2: 4.303, 3: 3.183, 4: 2.777}


def t_quantile(degrees: int) -> float:
    """Student's t at 97.5%. A series, because importing SciPy would cost each worker a second."""
    if degrees in _T_FOR_FEW_DEGREES:
        return _T_FOR_FEW_DEGREES[degrees]
    z = _Z
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / degrees**power for power, term in enumerate(terms, start=1))


class PairedRounds(Generic[Side]):
    """An A/B test whose number of rounds is fixed beforehand. Each side goes first equally often, at random.

    Time the sides of each of `orders` as they come, and give the times to `compare` in the same shape.
    """

    def __init__(self, default: Side, candidate: Side, count: int, rng: random.Random) -> None:
        self._default_first = [index % 2 == 0 for index in range(count)]
        rng.shuffle(self._default_first)
        self.orders = [
            [default, candidate] if first else [candidate, default] for first in self._default_first
        ]

    def compare(self, times: Iterable[Sequence[float]]) -> Comparison:
        rounds = zip(self._default_first, times, strict=True)
        return compare([(a, b) if default_first else (b, a) for default_first, (a, b) in rounds])


def compare(rounds: Sequence[tuple[float, float]]) -> Comparison:
    """The 95% interval over the log ratios of at least two (default, candidate) pairs."""
    ratios = [math.log(default / tuned) for default, tuned in rounds]
    mean = statistics.fmean(ratios)
    error = statistics.stdev(ratios) / math.sqrt(len(ratios))
    margin = t_quantile(len(ratios) - 1) * error
    return Comparison(
        default_us=statistics.geometric_mean(default for default, _ in rounds),
        tuned_us=statistics.geometric_mean(tuned for _, tuned in rounds),
        log_error=error,
        speedup_ci=(math.exp(mean - margin), math.exp(mean + margin)),
        rounds=tuple(rounds),
    )


def refusal(comparison: Comparison, min_gain: float) -> str | None:
    """Why the candidate is not a winner, or None if it is one."""
    low, high = comparison.speedup_ci
    if low <= 1:
        return f"its speed-up, {low:.3f} to {high:.3f}, is not clearly above 1"
    if comparison.speedup < 1 + min_gain:
        shown = math.floor(comparison.speedup * 1000) / 1000  # or it could be rounded up to the limit
        return f"its speed-up, {shown:.3f}, is below the least gain of {min_gain:.1%}"
    return None
