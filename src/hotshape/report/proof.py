"""What `run` says at the end. It goes to standard error, since standard output is the program's."""

from rich import box
from rich.table import Table

from hotshape.backends.usage import Proof
from hotshape.records.trial import Comparison
from hotshape.report.terminal import console
from hotshape.support.text import plain

_ROWS = 30


def print_proof(proof: Proof, has_winners: bool) -> None:
    out = console(stderr=True)
    if proof.problems:
        table = Table("problem", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for heading in ("hits", "misses", "fall-backs"):
            table.add_column(heading, justify="right")
        table.add_column("why")
        for usage in sorted(proof.problems, key=lambda usage: usage.misses == usage.calls)[:_ROWS]:
            counts = (usage.hits, usage.misses, sum(usage.fallbacks.values()))
            table.add_row(
                plain(usage.problem.label), *(f"{n:,}" for n in counts), plain("; ".join(usage.fallbacks))
            )
        out.print(table)
    if len(proof.problems) > _ROWS:
        out.print(f"… and {len(proof.problems) - _ROWS} more problems")
    for line in _findings(proof):
        out.print(plain(line), soft_wrap=True)
    for line in _alarms(proof, has_winners):
        out.print(plain(f"WARNING: {line}"), style="bold red", soft_wrap=True)


def print_comparison(comparison: Comparison) -> None:
    low, high = comparison.speedup_ci
    verdict = "faster" if low > 1 else "SLOWER" if high < 1 else "no difference beyond noise"
    console(stderr=True).print(
        f"Wall time over {len(comparison.rounds)} pairs of runs: {comparison.default_us / 1e6:.3f} s "
        f"without the winners, {comparison.tuned_us / 1e6:.3f} s with: {comparison.speedup:.3f}× (95% "
        f"interval {low:.3f} to {high:.3f}), {verdict}.",
        soft_wrap=True,
    )


def _findings(proof: Proof) -> list[str]:
    lines = []
    if proof.calls:
        lines.append(
            f"Winners ran in {proof.hits:,} of {proof.calls:,} GEMM calls ({proof.hits / proof.calls:.1%}). "
            "A call captured in a graph counts once."
        )
    if proof.undescribed_others:
        lines.append(f"{proof.undescribed_others:,} calls were of kinds that hotshape passes on untouched.")
    if checked := [usage for usage in proof.problems if usage.checked]:
        lines.append(
            f"{sum(usage.checked for usage in checked)} calls of {len(checked)} problems were computed both "
            f"ways; the largest difference was {max(usage.worst_error for usage in checked):.2f} of the "
            "tolerance."
        )
    return lines


def _alarms(proof: Proof, has_winners: bool) -> list[str]:
    lines = [
        f"the winner of {usage.problem.label} DISAGREES with the library, by {usage.worst_error:.3g} times "
        "the tolerance, and was switched off."
        for usage in proof.problems
        if usage.disagreed
    ]
    if not proof.calls:
        lines.append(
            "NO WINNER RAN, and no GEMM call was seen. The program may link cuBLAS statically or open it "
            "with dlsym, or use rocBLAS, or its workers may run where our environment does not reach."
        )
    elif not proof.hits:
        cause = (
            "Its calls, GPU or library differ from those tuned." if has_winners else "The folder has none."
        )
        lines.append(f"NO WINNER RAN. {cause}")
    return lines
