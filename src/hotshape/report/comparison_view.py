"""A comparison in words and rows, for the terminal and the page alike."""

from collections import Counter

from hotshape.report.comparison import LEAST_SHARE, Change, ChangeKind, TableComparison
from hotshape.report.terminal import differences, duration, microseconds, print_table

HEADINGS = ("problem", "share", "there µs", "here µs", "change", "finding")
_ROWS, _NAMED = 40, 8
_WORDS = {each: each.replace("_", " ") for each in ChangeKind} | {ChangeKind.SAME: "not clearly changed"}


def print_comparison(comparison: TableComparison) -> None:
    rows = [(cells(change), "red" if change.regression else None) for change in notable(comparison)]
    print_table(HEADINGS, rows, [*findings(comparison), verdict(comparison)])


def notable(comparison: TableComparison) -> list[Change]:
    """Regressions first, and then by how much of a pass the change is."""

    def rank(change: Change) -> tuple[bool, bool, bool, float]:
        moved = abs((change.time_ratio or 1.0) - 1) * change.calls * (change.other_us or 0.0)
        return (
            not change.regression,
            change.finding is not ChangeKind.BROKEN,
            change.finding is ChangeKind.SAME,
            -moved,
        )

    known = (change for change in comparison.problems if change.us or change.other_us)
    return sorted(known, key=rank)[:_ROWS]


def cells(change: Change) -> list[str]:
    return [
        change.label,
        f"{change.share:.1%}",
        microseconds(change.other_us),
        microseconds(change.us),
        f"{change.time_ratio - 1:+.1%}" if change.time_ratio else "",
        ", ".join(filter(None, [_WORDS[change.finding], change.note.strip()])),
    ]


def findings(comparison: TableComparison) -> list[str]:
    """What stands under the rows."""
    counts = Counter(change.finding for change in comparison.problems)
    told = [f"{counts[each]:,} {_WORDS[each]}" for each in ChangeKind if counts[each]]
    told += [f"{comparison.only_here:,} only here"] * bool(comparison.only_here)
    told += [f"{comparison.only_in_other:,} only there"] * bool(comparison.only_in_other)
    shown, count = len(notable(comparison)), len(comparison.problems)
    cut = f"The table has the {shown} most notable of {count:,} problems; --json lists them all."
    lines = [cut] if shown == _ROWS < count else []
    lines += [
        f"Here is {comparison.folder}, and there is {comparison.other}: "
        f"{differences(comparison.differences) or 'the same model and versions'}.",
        f"Problems: {', '.join(told)}.",
    ]
    for side, labels in (("here", comparison.labels_only_here), ("there", comparison.labels_only_in_other)):
        if labels:
            more = f"; and {len(labels) - _NAMED:,} lighter" * (len(labels) > _NAMED)
            lines.append(f"Only {side}: {'; '.join(labels[:_NAMED])}{more}.")
    if comparison.other_us:
        lines.append(
            f"Those that both timed ({comparison.compared_share:.1%} of the time here) take "
            f"{duration(comparison.us)} a pass here and {duration(comparison.other_us)} there: "
            f"{comparison.us / comparison.other_us - 1:+.1%}."
        )
    return lines


def verdict(comparison: TableComparison) -> str:
    limit = f"more than {comparison.threshold_percent:g}% slower, beyond the 95% intervals"
    if not comparison.regressed:
        return f"No regression: neither the total nor a problem of {LEAST_SHARE:.1%} or more is {limit}."
    counts = Counter(change.finding for change in comparison.problems)
    slower = sum(change.regression for change in comparison.problems) - counts[ChangeKind.BROKEN]
    causes = ["the total"] if comparison.total_regression else []
    if slower:
        causes.append(f"{slower:,} problem{'s' * (slower > 1)}")
    verdicts = [f"{' and '.join(causes)} became {limit}"] if causes else []
    if counts[ChangeKind.BROKEN]:
        verdicts.append(f"{counts[ChangeKind.BROKEN]:,} that worked there cannot run here")
    return f"REGRESSION: {'; '.join(verdicts)}."
