"""Rank a workload's problems by calls × time, as hipblaslt-bench measures it or the roofline guesses it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from hotshape.backends.amd.hipblaslt import spelling
from hotshape.backends.amd.hipblaslt.requests import Request
from hotshape.backends.amd.hipblaslt.runner import BenchRunner
from hotshape.backends.amd.tensile.memo import Memo
from hotshape.records.device import Roofline
from hotshape.records.problem import Problem
from hotshape.records.subject import Gemm
from hotshape.records.trial import Outcome
from hotshape.support.digests import digest
from hotshape.workload.model import Entry

_BATCH_SIZE = 256  # problems, so that an interrupt loses little


class RankedProblem(NamedTuple):
    problem: Problem
    calls: int
    cells: dict[str, str]  # a result row, with at least the problem and `us`
    measured: bool

    @property
    def total_us(self) -> float:
        return self.calls * float(self.cells["us"])


def measure(
    entries: Sequence[Entry], runner: BenchRunner, folder: Path, notice: Callable[[str], None]
) -> tuple[dict[Problem, dict[str, str]], int]:
    """Result rows for the problems that can be timed, and how many broke the bench."""
    memo = Memo(folder / "timings.json", dict[str, str])
    library = msgspec.to_builtins(runner.installation._replace(startup_s=0.0, device_count=0))
    keys = {entry.problem: digest([library, entry.problem]) for entry in entries}
    requests, broken = [], 0
    for problem, key in keys.items():
        if reason := runner.obstacle(problem):
            notice(f"{problem.label} is ranked by an estimate: {reason}.")
        elif key not in memo.values:
            requests.append(Request(Gemm(problem)))
    for start in range(0, len(requests), _BATCH_SIZE):
        for request, answer in runner.answers(requests[start : start + _BATCH_SIZE]):
            problem = request.gemm.problem
            if answer.outcome is Outcome.OK and answer.blocks[0].us:
                memo.values[keys[problem]] = answer.blocks[0].cells
            else:
                notice(f"{problem.label} is ranked by an estimate: {answer.reason or 'it got no time'}.")
                broken += answer.outcome in (Outcome.CRASHED, Outcome.TIMED_OUT)
        memo.save()
    return {problem: memo.values[key] for problem, key in keys.items() if key in memo.values}, broken


def rank(
    entries: Sequence[Entry], rows: dict[Problem, dict[str, str]], roofline: Roofline
) -> list[RankedProblem]:
    """The heaviest first. A problem without a row gets the roofline, scaled as the timed ones turned out."""
    floors = {entry.problem: roofline.floor_us(entry.subject) for entry in entries}
    ratios = sorted(float(row["us"]) / floors[problem] for problem, row in rows.items()) or [1.0]
    ranked = []
    for entry in entries:
        problem = entry.problem
        estimate = spelling.cells(problem) | {"us": f"{floors[problem] * ratios[len(ratios) // 2]:.6g}"}
        ranked.append(RankedProblem(problem, entry.calls, rows.get(problem, estimate), problem in rows))
    return sorted(ranked, key=lambda item: -item.total_us)
