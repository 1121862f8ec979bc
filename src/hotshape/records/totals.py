"""A whole workload's speed-up, and each problem's share of its time."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from hotshape.records.result import Result, TaskResult


def totalled(table: Result) -> Result:
    """The table with its rows' shares, its speed-up and its interval worked out from the rows' times.

    A problem that has no time still counts, at its roofline scaled as the timed ones turned out.
    """
    measured = (row for row in table.problems if row.calls and not row.interpolated)
    ratios = [row.default_us / row.floor_us for row in measured if row.default_us and row.floor_us]
    slowness = statistics.median(ratios) if ratios else 1.0
    rows = [
        replace(row, estimated_us=row.floor_us * slowness) if row.floor_us and not _has_time(row) else row
        for row in table.problems
    ]
    total_us = sum(row.before_us for row in rows)
    shared = (replace(r, share=r.before_us / total_us if total_us and _has_time(r) else None) for r in rows)
    speedup, speedup_ci = total_speedup(rows)
    return replace(table, problems=tuple(shared), speedup=speedup, speedup_ci=speedup_ci)


def total_speedup(rows: Iterable[TaskResult]) -> tuple[float, tuple[float, float]]:
    """With its 95% interval. A row without a winner counts at 1.0."""
    before_us = after_us = 0.0
    # Rows that take their gain from one measurement, as in a token range, share its error.
    margins_us: dict[tuple[float, float], float] = defaultdict(float)
    for row in rows:
        before_us += (us := row.before_us)
        if row.winner and row.speedup and row.speedup_ci:
            us /= row.speedup
            margins_us[row.speedup, row.speedup_ci[1]] += us * math.log(row.speedup_ci[1] / row.speedup)
        after_us += us
    if not after_us:
        return 1.0, (1.0, 1.0)
    speedup, spread = before_us / after_us, math.exp(math.hypot(*margins_us.values()) / after_us)
    return speedup, (speedup / spread, speedup * spread)


def _has_time(row: TaskResult) -> bool:
    return bool(row.default_us or row.estimated_us)
