"""Times from elsewhere on one scale, so that other shapes and devices can be pooled as advice."""

import bisect
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)

_TIE = 2  # ranks within which the order hardly carries over
_UNKNOWN = math.log(0.5)  # a candidate that a donor has not tried is assumed to rank in its middle
_SILENCE = 0.3  # the weight of that assumption, beside what a donor says


def standings(times: Mapping[Item, float], limit: int | None = None) -> dict[Item, float]:
    """The log of each rank as a share of all, fastest first; a failure has an infinite time.

    Ranks carry over between devices better than ratios do.
    With `limit`, half of those kept are the fastest, and the others are spread over the rest.
    """
    order = sorted(times, key=times.__getitem__)
    if not order or times[order[0]] == math.inf:
        return {}
    ordered_times, count = [times[item] for item in order], len(order)
    if limit and count > limit:
        half = limit // 2
        order = order[:half] + order[half :: math.ceil((count - half) / half)]
    ranks = ((item, bisect.bisect_right(ordered_times, times[item])) for item in order)
    return {item: math.log((rank + _TIE) / (count + _TIE)) for item, rank in ranks}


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
