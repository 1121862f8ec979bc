"""A row for every problem of a band, from the few problems that were measured."""

import bisect
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from hotshape.engine.ranges.bands import Band, RangeRules
from hotshape.engine.ranges.evidence import Evidence
from hotshape.engine.schedule.summary import untouched
from hotshape.records.device import Device
from hotshape.records.result import Status, TaskResult, TokenRange

_LOST = "the winner of a nearby token count does not win at this one"
_FAULTY = "the winner of a nearby token count failed a check, so it serves only the counts where it passed"
_OUTSIDE = "it lies outside the ranges in which a nearby token count's winner was seen to win"
_UNCHECKED = "the run ended before a nearby token count's winner was checked around it"
_UNTRIED = "a nearby token count is at its roofline, and the run ended before it was searched"
_NO_RANGE = "the winner of a nearby token count is of a kind that serves no range"
_NO_WINNER = "nothing beat the default at the token count that was tuned for it"


def band_rows(
    band: Band, tuned: TaskResult, evidence: Evidence | None, device: Device, rules: RangeRules
) -> Iterator[TaskResult]:
    """`tuned` is the representative's row. Calls are the workload's again.

    A count that the workload lacks has a row, with no calls, only if it was judged.
    """
    points = evidence.points if evidence else {band.representative: tuned}
    timed = sorted(t for t, row in points.items() if row.default_us and row.floor_us)
    served = {t: r for run in evidence.ranges() for t, r in _served(evidence, run, rules)} if evidence else {}
    status, reason = _unserved(tuned, evidence)
    unseen = [t for t, row in points.items() if row.status in (Status.IMPROVED, Status.DEFAULT_KEPT)]
    for tokens in sorted({*band.members, *(unseen if band.unseen_us else ())}):
        task = band.task_at(tokens)
        blank, floor_us = untouched(task), device.floor_us(task) or None
        if row := served.get(tokens) or points.get(tokens):
            if row.status is Status.DEFAULT_KEPT and tokens != band.representative:
                row = replace(row, reason=_FAULTY if evidence and evidence.faulty else _LOST)
            own = {name: getattr(blank, name) for name in ("subject", "key", "label", "calls")}
            yield replace(row, **own, floor_us=floor_us)
        else:
            nearest = points[min(timed, key=lambda t: abs(t - tokens))] if timed else None
            estimated_us = floor_us * _slowness(nearest) if nearest and floor_us else None
            yield replace(blank, status=status, reason=reason, floor_us=floor_us, estimated_us=estimated_us)


def _slowness(row: TaskResult) -> float:
    assert row.default_us and row.floor_us
    return row.default_us / row.floor_us


def _served(evidence: Evidence, run: list[int], rules: RangeRules) -> Iterator[tuple[int, TaskResult]]:
    span = TokenRange(axis=evidence.band.axis, low=run[0], high=run[-1], measured=tuple(run))
    winners = {t: winner for t in run if (winner := evidence.points[t].winner)}
    plan = evidence.winner.plan | {"scratch_bytes": max(w.plan["scratch_bytes"] for w in winners.values())}
    # Thousands of rows may share a kernel, so only the representative's holds it.
    light = rules.without_binaries(plan)
    plans = dict.fromkeys(run, light) | {evidence.band.representative: plan}
    measured = {
        t: replace(evidence.points[t], winner=replace(winners[t], plan=plans[t]), token_range=span)
        for t in run
    }
    for tokens in {*evidence.band.members, *run}:
        if tokens in measured:
            yield tokens, measured[tokens]
        elif span.low < tokens < span.high:
            above = bisect.bisect(run, tokens)
            low, high = run[above - 1], run[above]
            yield tokens, _interpolated(measured[low], measured[high], (tokens - low) / (high - low), light)


def _interpolated(below: TaskResult, above: TaskResult, position: float, plan: dict[str, Any]) -> TaskResult:
    """The default's time lies on the line between the neighbours', and the gain is the lesser of theirs."""
    weaker = min(below, above, key=lambda row: row.speedup or 1.0)
    assert below.default_us and above.default_us and weaker.speedup and weaker.winner
    default_us = below.default_us + position * (above.default_us - below.default_us)
    return replace(
        weaker,
        winner=replace(weaker.winner, plan=plan),
        default_us=default_us,
        tuned_us=default_us / weaker.speedup,
        interpolated=True,
        verified=False,
        error=None,
        default=None,
        trials=0,
        failures={},
    )


def _unserved(tuned: TaskResult, evidence: Evidence | None) -> tuple[Status, str | None]:
    """Of a member that was neither measured nor is in a range."""
    if evidence and evidence.faulty:
        return Status.DEFAULT_KEPT, _FAULTY
    if evidence:
        unchecked = evidence.wanted().counts
        return (Status.OUT_OF_BUDGET, _UNCHECKED) if unchecked else (Status.DEFAULT_KEPT, _OUTSIDE)
    if tuned.status is Status.DEFAULT_KEPT and not (tuned.trials or tuned.verified):
        return Status.OUT_OF_BUDGET, _UNTRIED
    if tuned.status in (Status.IMPROVED, Status.DEFAULT_KEPT):
        return Status.DEFAULT_KEPT, _NO_RANGE if tuned.winner else _NO_WINNER
    return tuned.status, tuned.reason
