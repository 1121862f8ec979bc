"""What the page says of the devices, and of the problems without a winner."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from hotshape.records.result import Result, Status, TaskResult
from hotshape.report.page.rows import reason, spelt
from hotshape.store.trace import Trace

_SHIFTS = 3


class Omission(NamedTuple):
    status: Status
    reason: str
    problems: int
    share: float
    heaviest: str


def omissions(table: Result) -> list[Omission]:
    """The heaviest first. Reasons that differ only in a measured figure are one, told by its heaviest row."""
    groups: dict[tuple[Status, str], list[TaskResult]] = defaultdict(list)
    for row in sorted(table.problems, key=lambda row: -row.before_us):
        if row.calls and not row.winner:
            groups[row.status, re.sub(r"\d+\.\d+", "", reason(row))].append(row)
    found = (
        Omission(status, reason(rows[0]), len(rows), sum(r.share or 0.0 for r in rows), rows[0].label)
        for (status, _), rows in groups.items()
    )
    return sorted(found, key=lambda each: -each.share)


def conditions(table: Result, trace: Trace | None) -> Iterator[tuple[str, str]]:
    if not table.devices:
        return
    device = table.devices[0]
    yield "Model", f"{device.model}, back end {device.backend}"
    for each in table.devices:
        yield each.id, spelt(each.details)
    if settings := [f"{name}: {value}" for name, value in device.versions.items() if value != "None"]:
        yield "Versions and settings", "\n".join(settings)
    yield "Verified by", _verification(table)
    yield "Clocks", _clocks(table) or "not recorded"
    yield "Drift", _drift(table)
    if trace and trace.last_at and not table.merged:
        yield "Last measured", f"{datetime.fromtimestamp(trace.last_at, UTC):%Y-%m-%d %H:%M} UTC"


def _verification(table: Result) -> str:
    usual = table.devices[0].verification
    ways = {row.subject.noun: row.subject.verification or usual for row in table.problems}
    if len(ways) > 1:
        return "\n".join(f"for {noun}: {way}" for noun, way in ways.items())
    return next(iter(ways.values()), usual)


def _clocks(table: Result) -> str:
    """The span of each reading over the winners' confirmations."""
    readings: dict[str, set[str | int]] = defaultdict(set)
    for row in table.problems:
        for name, value in row.winner.conditions.items() if row.winner else ():
            readings[name].add(value)
    lines = []
    for name, values in readings.items():
        numbers = sorted(value for value in values if isinstance(value, int))
        span = f"{numbers[0]} to {numbers[-1]}" if numbers[1:] else "; ".join(sorted(map(str, values)))
        lines.append(f"{name}: {span}")
    return "\n".join(lines)


def _drift(table: Result) -> str:
    if not table.drift:
        return "none seen"
    labels = {row.key: row.label for row in table.problems}
    largest = sorted(
        table.drift, key=lambda d: min(d.before_us, d.after_us) / (max(d.before_us, d.after_us) or 1)
    )
    lines = [
        f"• {d.device}, {labels.get(d.task, 'another problem')}: {d.before_us:,.1f} → {d.after_us:,.1f} µs "
        + spelt(d.conditions)
        for d in largest[:_SHIFTS]
    ]
    return "\n".join([f"Shifts in the default's time: {len(table.drift):,}. The largest:", *lines])
