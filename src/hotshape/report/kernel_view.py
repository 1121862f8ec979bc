"""What `kernel tune` says of each case: the winning parameters, and the candidates that failed."""

from collections.abc import Iterator, Mapping, Sequence

from hotshape.records.result import Result
from hotshape.records.trial import Outcome, Trial

_LONGEST_REASON = 200
_FAILURES = {
    Outcome.BUILD_FAILED: "did not compile",
    Outcome.WRONG: "gave wrong results",
    Outcome.CRASHED: "crashed",
    Outcome.TIMED_OUT: "timed out",
    Outcome.UNSUPPORTED: "cannot run here",
}


def case_lines(table: Result, failed: Mapping[str, Sequence[Trial]]) -> Iterator[str]:
    """`failed` has examples by task. A kind of failure is explained once, since cases mostly share it."""
    for row in table.problems:
        if row.winner:
            yield f"Winner for {row.label}: {_spelt(row.winner.params)}"
    examples = [trial for row in table.problems for trial in failed.get(row.key, ())]
    trials = sum(row.trials for row in table.problems)
    for outcome, words in _FAILURES.items():
        if count := sum(row.failures.get(outcome, 0) for row in table.problems):
            first = next((trial for trial in examples if trial.outcome is outcome), None)
            example = f" The first, {_spelt(first.candidate.values)}: {_gist(first.reason)}" if first else ""
            yield f"{count:,} of {trials:,} candidates {words}.{example}"


def _spelt(params: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in params.items())


def _gist(reason: str) -> str:
    """Of a compiler's output, the first error."""
    lines = reason.strip().splitlines() or ["no reason is known"]
    line = next((line for line in lines if "error" in line.lower()), lines[0])
    line = line.removeprefix("it does not compile:").strip()
    return line[:_LONGEST_REASON] + "…" * (len(line) > _LONGEST_REASON)
