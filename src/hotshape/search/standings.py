"""Times from elsewhere on one scale, so that other shapes and devices can be pooled as advice."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)

_TIE = 0.03  # gaps to the best well below this hardly carry over
_UNKNOWN = math.log(0.25)  # what is assumed where a donor is silent
_SILENCE = 0.3  # the weight of that assumption, beside what a donor says


def standings(times: Mapping[Item, float], limit: int | None = None) -> dict[Item, float]:
    """The log of each gap to the best, fastest first; a failure has an infinite time.

    With `limit`, half of those kept are the fastest, and the others are spread over the rest.
    """
    order = sorted(times, key=times.__getitem__)
    if not order or (best := times[order[0]]) == math.inf:
        return {}
    slowest = max(2 * best, *(time for time in times.values() if time < math.inf))
    if limit and len(order) > limit:
        half = limit // 2
        order = order[:half] + order[half :: math.ceil((len(order) - half) / half)]
    return {item: math.log(math.log(min(times[item], slowest) / best) + _TIE) for item in order}


def pooled(donors: Sequence[tuple[float, Mapping[Item, float]]]) -> dict[Item, float]:
    """The mean of weighted standings, except that the donors' winners lead, the weightiest first."""
    donors = sorted(((weight, each) for weight, each in donors if each), key=lambda donor: -donor[0])
    silence = _SILENCE * sum(weight for weight, _ in donors)
    sums: dict[Item, tuple[float, float]] = {}
    for weight, each in donors:
        for item, standing in each.items():
            total, weights = sums.get(item, (silence * _UNKNOWN, silence))
            sums[item] = total + weight * (standing - _SILENCE * _UNKNOWN), weights + weight * (1 - _SILENCE)
    merged = {item: total / weights for item, (total, weights) in sums.items()}
    lead = min(merged.values(), default=0.0)
    for _, each in reversed(donors):
        merged[next(iter(each))] = lead = lead - 0.01
    return merged
