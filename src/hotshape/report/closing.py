"""The table at the end of a run."""

from collections import Counter

from rich import box
from rich.table import Column, Table

from hotshape.deploy.forecast import Forecast, forecast
from hotshape.engine.measure.backend import EAGER, HEATED, SUSTAINED
from hotshape.records.result import Result, Status, TaskResult
from hotshape.report.labels import told_apart
from hotshape.report.terminal import console, memory, microseconds
from hotshape.report.withheld import withheld_lines
from hotshape.support.text import plain

_ROWS = 40
_REASONS = 8


def print_result(result: Result) -> None:
    out, result = console(), told_apart(result)
    labels = Column("problem", overflow="fold")
    table = Table(labels, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in ("calls", "share", "default µs", "tuned µs", "speed-up", "trials"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("status", no_wrap=True)
    ranked = sorted(_called(result), key=lambda problem: -(problem.share or 0.0))
    for problem in ranked[:_ROWS]:
        table.add_row(*_cells(problem), style="green" if problem.status is Status.IMPROVED else None)
    out.print(table)
    if len(ranked) > _ROWS:
        out.print(f"… and {len(ranked) - _ROWS} more in results.csv")
    out.print()
    for line in summary_lines(result):
        out.print(plain(line), soft_wrap=True)


def summary_lines(result: Result) -> list[str]:
    lines = []
    untuned = (Status.UNSUPPORTED, Status.FAILED, Status.OUT_OF_BUDGET)
    reasons = Counter((p.status, p.reason) for p in _called(result) if p.status in untuned)
    lines += [f"{count} {status}: {reason}" for (status, reason), count in reasons.most_common(_REASONS)]
    lines += [*withheld_lines(result), *caveats(result)] if result.measured else []
    statuses = Counter(row.status for row in _called(result))
    counts = ", ".join(f"{statuses[status]} {status}" for status in Status if statuses[status])
    where = f" on {result.devices[0].model}" if result.devices else ""
    lines.append(
        f"{'Interrupted after' if result.interrupted else 'Took'} {result.elapsed_s:.1f} s{where}: {counts}."
    )
    if not result.measured:
        return [*lines, "Nothing was measured, so there is no speed-up to give."]
    low, high = result.speedup_ci
    if expected := forecast(result):
        return [
            *lines,
            *forecast_lines(expected),
            f"Its tunable {result.kernels} alone, by the tuner's timer: {result.speedup:.3f}×.",
        ]
    lines.append(f"Whole workload: {result.speedup:.3f}× (95% interval {low:.3f} to {high:.3f}).")
    return lines


def _called(result: Result) -> list[TaskResult]:
    """Without the token counts that only a range's checks ran."""
    return [row for row in result.problems if row.calls]


def forecast_lines(expected: Forecast) -> list[str]:
    low, high = expected.interval
    scratch = [f"The winners need up to {memory(expected.scratch_bytes)} of scratch memory on each GPU."]
    return [
        *(scratch if expected.scratch_bytes else []),
        f"Forecast for the program: {expected.speedup:.3f}× ({low:.3f} to {high:.3f}), {expected.regime}.",
    ]


def caveats(result: Result) -> list[str]:
    """What the total speed-up rests on, beyond plain measurements."""
    lines = []
    if estimated := sum(p.share or 0.0 for p in result.problems if p.default_us is None):
        lines.append(f"{estimated:.1%} of the time is estimated (~), for problems that were not timed.")
    if result.drift:
        often = f"{len(result.drift)} times" if result.drift[1:] else "once"
        lines.append(f"The device's speed shifted {often}; those trials were timed again.")
    in_graphs = [p for p in _called(result) if p.winner and p.winner.other_regimes.get(EAGER, 1.0) < 1]
    if in_graphs:
        lines.append(
            f"Winners that are used only inside graphs: {len(in_graphs):,}, with "
            f"{sum(p.share or 0.0 for p in in_graphs):.1%} of the time."
        )
    return lines + _interpolation_lines(result) + _power_lines(result)


def _power_lines(result: Result) -> list[str]:
    """The total again, with each winner at the lesser of its gains on a cool card and on a hot one."""
    lost = sum(
        p.share * max(0.0, 1 / hot - 1 / p.speedup)
        for p in result.problems
        if p.winner and p.share and p.speedup
        for regime, hot in p.winner.other_regimes.items()
        if regime in (HEATED, SUSTAINED)
    )
    hot_total = f"{1 / (1 / result.speedup + lost):.3f}"
    if result.profile or hot_total == f"{result.speedup:.3f}":  # a forecast knows the regime
        return []
    return [
        f"If the program holds the card at its power limit, as long GEMMs do, expect {hot_total}× in all."
    ]


def _interpolation_lines(result: Result) -> list[str]:
    saved = [
        (p.interpolated, p.calls * (p.default_us - p.tuned_us))
        for p in result.problems
        if p.winner and p.default_us and p.tuned_us
    ]
    if not (count := sum(interpolated for interpolated, _ in saved)):
        return []
    measured_us = sum(us for interpolated, us in saved if not interpolated)
    measured = measured_us / sum(us for _, us in saved)
    alone = 1 / (1 - measured * (1 - 1 / result.speedup))
    return [
        f"{measured:.0%} of the gain was measured, which alone gives {alone:.3f}×. "
        f"The rest is interpolated (≈) for {count:,} problems, "
        "each at the lesser gain of the token counts checked on either side."
    ]


def _cells(problem: TaskResult) -> list[str]:
    about = "≈" * problem.interpolated
    share = "" if problem.share is None else f"{about if problem.default_us else '~'}{problem.share:.1%}"
    return [
        plain(problem.label),
        f"{problem.calls:,}",
        share,
        about + microseconds(problem.default_us),
        about + microseconds(problem.tuned_us),
        f"{about}{problem.speedup:.3f}×" if problem.speedup else "",
        str(problem.trials),
        "interpolated" if problem.interpolated else str(problem.status),
    ]
