"""What `run` says at the end. It goes to standard error, since standard output is the program's."""

from rich import box
from rich.table import Column, Table

from hotshape.backends.usage import Proof
from hotshape.deploy.comparing import Gain
from hotshape.records.subject import Gemm
from hotshape.records.trial import Comparison
from hotshape.report.labels import labels_of
from hotshape.report.terminal import console, microseconds
from hotshape.support.text import plain

_ROWS, _REASONS = 30, 8


def print_proof(proof: Proof, has_winners: bool, failed: bool = False) -> None:
    out = console(stderr=True)
    if proof.problems:
        table = Table(
            Column("problem", overflow="fold"), box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False
        )
        for heading in ("hits", "default kept", "misses", "fall-backs"):
            table.add_column(heading, justify="right")
        table.add_column("why")
        winners_first = sorted(proof.problems, key=lambda usage: usage.misses + usage.kept == usage.calls)
        labels = labels_of([usage.subject for usage in winners_first])
        for usage, label in zip(winners_first[:_ROWS], labels, strict=False):
            counts = (usage.hits, usage.kept, usage.misses, sum(usage.fallbacks.values()))
            table.add_row(plain(label), *(f"{n:,}" for n in counts), plain("; ".join(usage.fallbacks)))
        out.print(table)
    if len(proof.problems) > _ROWS:
        out.print(f"… and {len(proof.problems) - _ROWS} more problems")
    for line in _findings(proof):
        out.print(plain(line), soft_wrap=True)
    print_alarms(proof, has_winners, failed)


def print_alarms(proof: Proof, has_winners: bool, failed: bool = False) -> None:
    for line in _alarms(proof, has_winners, failed):
        console(stderr=True).print(plain(f"WARNING: {line}"), style="bold red", soft_wrap=True)


def print_gain(gain: Gain) -> None:
    out = console(stderr=True)
    if gain.problems:
        table = Table(
            Column("problem", overflow="fold"), box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False
        )
        for heading in ("share", "µs before", "µs after", "speed-up"):
            table.add_column(heading, justify="right")
        labels = labels_of([each.subject for each in gain.problems])
        for each, label in zip(gain.problems[:_ROWS], labels, strict=False):
            times = map(microseconds, (each.before_us, each.after_us))
            table.add_row(plain(label), f"{each.share:.1%}", *times, f"{each.before_us / each.after_us:.3f}×")
        out.print("\nGPU time of a call inside the program, under the profiler:", table)
    lines = [f"Never ran: {label}, since {why}." for label, why in list(gain.never_ran.items())[:_REASONS]]
    if len(gain.never_ran) > _REASONS:
        lines.append(f"… and {len(gain.never_ran) - _REASONS:,} more winners never ran.")
    if gain.coverage is not None:
        lines.append(f"Winners ran in {gain.coverage:.1%} of the tunable kernels' time.")
    if gain.saving_served is not None:
        lines.append(f"Of the forecast saving, {gain.saving_served:.1%} ran.")
    if figure := gain.figure:
        low, high = figure.ratio_ci
        lines.append(
            f"The program's own figure: {figure.before:,.5g} without the winners, {figure.after:,.5g} with: "
            f"{figure.after / figure.before:.3f} times as much (95% interval {low:.3f} to {high:.3f})"
            + {True: ", which is better.", False: ", which is worse.", None: "."}[figure.is_better]
        )
    lines += gain.notices
    if gain.comparison:
        lines.append(_compared(gain.comparison, gain.per_step))
    if gain.kernels_took_longer and not gain.per_step:
        lines.append("Under the profiler, the tunable kernels took LONGER with the winners.")
    for line in lines:
        out.print(plain(line), soft_wrap=True)


def _compared(comparison: Comparison, per_step: bool) -> str:
    low, high = comparison.speedup_ci
    verdict = "faster" if low > 1 else "SLOWER" if high < 1 else "no difference beyond noise"
    what, unit, scale = ("A step", "ms", 1e3) if per_step else ("Wall time", "s", 1e6)
    before, after = (f"{us / scale:,.5g} {unit}" for us in (comparison.default_us, comparison.tuned_us))
    return (
        f"{what} over {len(comparison.rounds)} pairs of runs: {before} without the winners, {after} with: "
        f"{comparison.speedup:.3f}× (95% interval {low:.3f} to {high:.3f}), {verdict}."
    )


def _findings(proof: Proof) -> list[str]:
    lines = []
    if proof.calls:
        only_gemms = {isinstance(each.subject, Gemm) for each in proof.problems} == {True}
        noun = "GEMM calls" if only_gemms else "calls"
        lines.append(
            f"Winners ran in {proof.hits:,} of {proof.calls:,} {noun} ({proof.hits / proof.calls:.1%}). "
            "A call captured in a graph counts once."
        )
    if proof.undescribed_others:
        lines.append(f"{proof.undescribed_others:,} calls were of kinds that hotshape passes on untouched.")
    passed_on = sorted(proof.passed_on.items(), key=lambda item: -item[1])
    lines += [f"  {calls:,} of {why}" for why, calls in passed_on[:_REASONS]]
    if checked := [usage for usage in proof.problems if usage.checked]:
        lines.append(
            f"{sum(usage.checked for usage in checked)} calls of {len(checked)} problems were computed both "
            f"ways; the largest difference was {max(usage.worst_error for usage in checked):.2f} of the "
            "tolerance."
        )
    return lines


def _alarms(proof: Proof, has_winners: bool, failed: bool) -> list[str]:
    labels = labels_of([usage.subject for usage in proof.problems])
    lines = [
        f"the winner of {label} DISAGREES with the program's own kernel, by {usage.worst_error:.3g} times "
        "the tolerance, and was switched off."
        for usage, label in zip(proof.problems, labels, strict=True)
        if usage.disagreed
    ]
    if not proof.calls and failed:
        lines.append("NO WINNER RAN: the program failed or was stopped before any call was seen.")
    elif not proof.calls:
        lines.append(
            "NO WINNER RAN, and no call was seen. The program may link cuBLAS statically or open it with "
            "dlsym, use rocBLAS, or start Python without our PYTHONPATH, or its workers may run where our "
            "environment does not reach."
        )
    elif not proof.hits:
        held_back = next((why for usage in proof.problems for why in usage.fallbacks), None)
        cause = (
            f"One was held back: {held_back}."
            if held_back
            else "Tuning kept the default for all its calls."
            if sum(usage.kept for usage in proof.problems) == proof.calls
            else "Its calls, GPU or library differ from those tuned."
        )
        lines.append(f"NO WINNER RAN. {cause if has_winners else 'The folder has none.'}")
    return lines
