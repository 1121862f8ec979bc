"""What `verify` found, and how it says so."""

import enum
from collections import Counter

import msgspec

from hotshape.records.device import Device
from hotshape.report.terminal import microseconds, print_table

_ROWS = 40
_REASONS = 8


class RecheckState(enum.StrEnum):
    HOLDS = "holds"  # correct, and faster than the default beyond noise
    NO_GAIN = "no_gain"
    SLOWER = "slower"
    WRONG = "wrong"
    FAILED = "failed"  # it cannot be built or run, or it crashes or hangs
    NOT_CHECKED = "not_checked"
    DEFAULT = "default"  # it was asked for and has no winner; its default is correct


class Recheck(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    label: str
    share: float | None
    state: RecheckState
    reason: str = ""
    stored_speedup: float | None
    speedup: float | None = None
    speedup_ci: tuple[float, float] | None = None
    default_us: float | None = None
    tuned_us: float | None = None
    error: float | None = None  # as a share of the tolerance
    interpolated: bool = False  # judged by the measured token counts of its range

    @property
    def fine(self) -> bool:
        return self.state in (RecheckState.HOLDS, RecheckState.DEFAULT)


class Rechecked(msgspec.Struct, frozen=True, kw_only=True):
    """Of one result, on one device."""

    folder: str
    device: Device | None  # None: the run ended before it was open
    differences: dict[str, tuple[str, str]]  # of the model and the versions: the stored one, then ours
    elapsed_s: float
    interrupted: bool
    stored_speedup: float
    # Of the whole workload; None if only some problems were asked for, or none was measured.
    speedup: float | None
    speedup_ci: tuple[float, float] | None
    notices: tuple[str, ...]
    problems: tuple[Recheck, ...]
    retired: str | None = None  # what became of the winners that were wrong

    @property
    def holds(self) -> bool:
        return all(problem.fine for problem in self.problems)


def print_rechecked(found: Rechecked) -> None:
    ranked = sorted(found.problems, key=lambda each: (each.fine, each.interpolated, -(each.share or 0.0)))
    headings = ("problem", "default µs", "tuned µs", "stored", "now", "95% interval", "state")
    rows = [(_cells(each), None if each.fine else "red") for each in ranked[:_ROWS]]
    more = [f"… and {len(ranked) - _ROWS:,} more, which --json lists."] * (len(ranked) > _ROWS)
    print_table(headings, rows, [*more, *_lines(found, ranked)])


def _cells(problem: Recheck) -> list[str]:
    about = "≈" * problem.interpolated
    return [
        problem.label,
        microseconds(problem.default_us),
        microseconds(problem.tuned_us),
        *(
            f"{about}{speedup:.3f}×" if speedup else ""
            for speedup in (problem.stored_speedup, problem.speedup)
        ),
        "{:.3f} to {:.3f}".format(*problem.speedup_ci) if problem.speedup_ci else "",
        str(problem.state),
    ]


def _lines(found: Rechecked, ranked: list[Recheck]) -> list[str]:
    if not ranked:
        return [f"{found.folder} has no winners, so there is nothing to verify."]
    reasons = Counter((each.state, each.reason) for each in ranked if each.reason)
    lines = [f"{count:,} {state}: {reason}" for (state, reason), count in reasons.most_common(_REASONS)]
    if count := sum(each.interpolated for each in ranked):
        lines.append(
            f"{count:,} problems (≈) are judged by the token counts at which their range was measured."
        )
    if winners := [each for each in ranked if each.state is not RecheckState.DEFAULT]:
        holding = sum(each.fine for each in winners)
        where = f" on {found.device.model}" if found.device else ""
        lines.append(f"Winners that hold{where}: {holding:,} of {len(winners):,}.")
    if found.speedup and found.speedup_ci:
        low, high = found.speedup_ci
        lines.append(
            f"Whole workload: {found.speedup:.3f}× (95% interval {low:.3f} to {high:.3f}); "
            f"the result says {found.stored_speedup:.3f}×."
        )
        if not all(each.speedup for each in ranked):
            lines.append("Winners that have no new time count at 1.0 in that.")
    if any(each.state is RecheckState.WRONG for each in ranked):
        outcome = found.retired or f"Do not deploy {found.folder}."
        lines.append(f"A kernel gives WRONG answers here. {outcome}")
    return lines
