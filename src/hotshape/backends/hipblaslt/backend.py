"""The back end: each of the engine's questions becomes entries of a bench run."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from hotshape.backends.hipblaslt import clocks, hardware, spelling, tolerance
from hotshape.backends.hipblaslt.output import Block
from hotshape.backends.hipblaslt.requests import CONFIRM_US, ROTATING_MIB, SCREEN_US, Request
from hotshape.backends.hipblaslt.runner import Answer, Runner
from hotshape.backends.options import AmdOptions
from hotshape.device import Device
from hotshape.job import Batch, Survey
from hotshape.measure.watch import Watch
from hotshape.space import DEFAULT, Candidate
from hotshape.task import Gemm, Task
from hotshape.trial import Baseline, CandidateError, Outcome, Trial, Verification

FAMILY = "hipblaslt"
_LIST = "heuristic"  # the family of the one candidate that stands for the library's first `top` solutions
_NO_LIMIT_S = 86_400.0  # for the supervisor; each bench process has a limit of its own
_FINISH_STARTS = 5  # processes for racing, verifying and confirming, beyond the one that the schedule counts
_NO_TIME = "hipblaslt-bench printed no usable time for it"


def solution(index: int) -> Candidate:
    return Candidate.of(FAMILY, {"index": index})


def plan_of(block: Block) -> dict[str, Any]:
    return {
        "backend": FAMILY,
        "solution_index": block.index,
        "solution_name": block.solution_name,
        "kernel_name": block.kernel_name,
        "row": block.cells,
    }


class HipblasltBackend:
    def __init__(self, device: str, bench: str, options: dict[str, Any], workspace_bytes: int) -> None:
        self._options = amd = msgspec.convert(options, AmdOptions)
        self._runner = Runner(Path(bench), int(device.partition(":")[2]), amd, workspace_bytes)
        self._latest: dict[tuple[str, Candidate], Block] = {}
        found = self._runner.installation
        self._device = Device(
            id=device,
            backend=FAMILY,
            model=found.model,
            versions={
                "hipblaslt": found.version,
                "revision": found.revision,
                "architecture": hardware.architecture(found.target),
                "compute_units": str(found.compute_units),
                "rotating_mib": str(ROTATING_MIB),
                "cold_iters": str(amd.cold_iters),
                "iters": str(amd.iters),
                "workspace_bytes": str(self._runner.recipe.workspace_bytes),
                "clock_cap_mhz": str(clocks.CAP_MHZ if amd.lock_clocks else 0),
            },
            details={"target": found.target, "bench": bench, "override_layout": found.layout},
            roofline=self._runner.recipe.roofline,
            startup_s=found.startup_s,
            verification=tolerance.METHOD,
        )

    @property
    def device(self) -> Device:
        return self._device

    def baselines(self, tasks: Sequence[Task], watch: Watch) -> Iterator[Baseline]:
        requests: dict[Request, Task] = {}
        planned_s = self.device.startup_s
        for task in tasks:
            request = Request(Gemm.of(task))
            if reason := spelling.obstacle(request.gemm.problem, self._runner.installation.columns):
                yield Baseline(task.key, Outcome.UNSUPPORTED, reason=reason)
                continue
            planned_s += self._runner.recipe.expected_s(request)
            if requests and planned_s > watch.remaining_s:
                break
            requests[request] = task
        entry_s, started = 0.0, time.monotonic()
        for request, answer in self._answers(requests, watch):
            task = requests[request]
            entry_s = entry_s or max(
                1e-3, (time.monotonic() - started - self.device.startup_s) / len(requests)
            )
            if (answer := _timed(answer)).outcome is not Outcome.OK:
                yield Baseline(task.key, answer.outcome, reason=answer.reason)
                continue
            expected_s = self._runner.recipe.expected_s(request)
            check_s = self._runner.recipe.expected_s(Request(request.gemm, verify=True, sample_us=0))
            yield Baseline(
                task.key,
                Outcome.OK,
                answer.blocks[0].us,
                description=f"solution {answer.blocks[0].index}",
                # The run's mean, unless this problem is far heavier or lighter than its company.
                sample_s=min(max(entry_s, expected_s / 4), 10 * expected_s),
                verify_s=check_s + _FINISH_STARTS * self.device.startup_s,
            )

    def survey(self, task: Task, watch: Watch) -> Survey:
        return Survey(task.key, suggestions=(Candidate.of(_LIST, {"top": self._options.requested_solution}),))

    def screen(self, batches: Sequence[Batch], watch: Watch) -> Iterator[Trial]:
        """One process for all the batches, with each task's default before its candidates."""
        asked = [{c: _request(b.task, c, SCREEN_US) for c in (DEFAULT, *b.candidates)} for b in batches]
        owners = {r: b.task for b, requests in zip(batches, asked, strict=True) for r in requests.values()}
        started = time.monotonic()
        answers = dict(self._answers(owners, watch))
        cost_s = (time.monotonic() - started) / sum(len(answer.blocks) or 1 for answer in answers.values())
        for batch, requests in zip(batches, asked, strict=True):
            default = _timed(answers[requests[DEFAULT]])
            default_us = default.blocks[0].us if default.outcome is Outcome.OK else batch.default_us
            seen = {default.blocks[0].index} if default.blocks else set()
            for candidate in batch.candidates:
                answer = answers[requests[candidate]]
                if candidate.family != _LIST:
                    yield _trial(batch.task, candidate, answer, default_us, cost_s)
                    continue
                for index, found in self._listed(batch.task, requests[candidate], answer, watch):
                    if index not in seen:
                        seen.add(index)
                        yield _trial(batch.task, solution(index), found, default_us, cost_s)
                # Last, so that a run cut short asks for the list again. It stands for its first: the default.
                us = default_us if answer.outcome is Outcome.OK else None
                yield Trial(batch.task.key, candidate, answer.outcome, us, us, cost_s, answer.reason)

    def verify(self, task: Task, candidate: Candidate, watch: Watch) -> Verification:
        watch.begin(task, candidate, _NO_LIMIT_S)
        request = _request(task, candidate, 0, verify=True)
        [(_, answer)] = self._runner.answers([request])
        if answer.outcome is not Outcome.OK:
            raise CandidateError(answer.outcome, answer.reason)
        return tolerance.judge(request.gemm.problem, answer.blocks[0])

    def sample(
        self, task: Task, rounds: Sequence[Sequence[Candidate]], regime: str, watch: Watch
    ) -> list[list[float]]:
        table = [
            {_request(task, candidate, CONFIRM_US): candidate for candidate in order} for order in rounds
        ]
        candidates = {request: candidate for row in table for request, candidate in row.items()}
        us: dict[Request, float] = {}
        for request, answer in self._answers(dict.fromkeys(candidates, task), watch):
            if (answer := _timed(answer)).outcome is not Outcome.OK:
                watch.begin(task, candidates[request], _NO_LIMIT_S)
                raise CandidateError(answer.outcome, answer.reason)
            us[request] = answer.blocks[0].number("us")
            self._latest[task.key, candidates[request]] = answer.blocks[0]
        return [[us[request] for request in row] for row in table]

    def other_regimes(self, task: Task, candidate: Candidate) -> dict[str, int]:
        return {}

    def plan(self, task: Task, candidate: Candidate) -> dict[str, Any]:
        return plan_of(self._latest[task.key, candidate])

    def conditions(self) -> dict[str, str | int]:
        return {"clock_cap_mhz": clocks.CAP_MHZ} if self._options.lock_clocks else {}

    def _answers(self, requests: dict[Request, Task], watch: Watch) -> Iterator[tuple[Request, Answer]]:
        if requests:
            watch.begin(next(iter(requests.values())), DEFAULT, _NO_LIMIT_S)
        return self._runner.answers(list(requests))

    def _listed(
        self, task: Task, request: Request, answer: Answer, watch: Watch
    ) -> Iterator[tuple[int, Answer]]:
        """A list's solutions. If one broke the bench, the rest are listed without launching, then timed."""
        timed = {block.index: block for block in answer.blocks if block.index is not None}
        yield from ((index, Answer([block])) for index, block in timed.items())
        if answer.outcome in (Outcome.CRASHED, Outcome.TIMED_OUT):
            [(_, listing)] = self._answers(
                {Request(request.gemm, top=request.top, sample_us=None): task}, watch
            )
            rest = {
                Request(request.gemm, block.index, sample_us=SCREEN_US): block.index
                for block in listing.blocks
                if block.index is not None and block.index not in timed
            }
            yield from ((rest[one], found) for one, found in self._answers(dict.fromkeys(rest, task), watch))


def _request(task: Task, candidate: Candidate, sample_us: float, verify: bool = False) -> Request:
    values = {name: int(value) for name, value in candidate.params}
    return Request(Gemm.of(task), values.get("index"), values.get("top", 1), verify, sample_us)


def _timed(answer: Answer) -> Answer:
    unusable = answer.outcome is Outcome.OK and answer.blocks[0].us is None
    return Answer([], Outcome.UNSUPPORTED, _NO_TIME) if unusable else answer


def _trial(
    task: Task, candidate: Candidate, answer: Answer, default_us: float | None, cost_s: float
) -> Trial:
    if int(candidate.values["index"]) <= 0:
        answer = Answer([], Outcome.UNSUPPORTED, "the override file cannot name an index below 1")
    if (answer := _timed(answer)).outcome is not Outcome.OK:
        return Trial(task.key, candidate, answer.outcome, cost_s=cost_s, reason=answer.reason)
    return Trial(task.key, candidate, Outcome.OK, answer.blocks[0].us, default_us, cost_s)
