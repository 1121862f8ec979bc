"""The back end: each of the engine's questions becomes entries of a bench run."""

import dataclasses
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from hotshape.backends.amd import clocks, hardware
from hotshape.backends.amd.hipblaslt import override, tolerance
from hotshape.backends.amd.hipblaslt.output import ResultBlock
from hotshape.backends.amd.hipblaslt.requests import CONFIRM_US, ROTATING_MIB, SCREEN_US, Request
from hotshape.backends.amd.hipblaslt.runner import Answer, BenchRunner
from hotshape.backends.amd.hipblaslt.variants import variants
from hotshape.backends.options import AmdOptions
from hotshape.engine.measure.backend import Rounds
from hotshape.engine.measure.watch import Watch
from hotshape.records.device import Device
from hotshape.records.job import Batch, Survey
from hotshape.records.space import DEFAULT, Candidate
from hotshape.records.subject import Gemm
from hotshape.records.task import Task
from hotshape.records.trial import Baseline, CandidateError, Outcome, Trial, Verification

FAMILY = "hipblaslt"
_LIST = "heuristic"  # the family of the one candidate that stands for the library's first `top` solutions
_NO_LIMIT_S = 86_400.0  # for the supervisor; each bench process has a limit of its own
_FINISH_STARTS = 6  # processes from the race to the plan, beyond the one that the schedule counts
_NO_TIME = "hipblaslt-bench printed no usable time for it"


def solution(index: int) -> Candidate:
    return Candidate.of(FAMILY, {"index": index})


def index_of(candidate: Candidate) -> int:
    return int(candidate.values["index"])


class HipblasltBackend:
    def __init__(self, device: str, bench: str, options: dict[str, Any], workspace_bytes: int) -> None:
        self._options = amd = msgspec.convert(options, AmdOptions)
        number = int(device.partition(":")[2])
        self._runner = BenchRunner(Path(bench), number, amd, workspace_bytes)
        # For the plans of the latest job, by task and solution.
        self._sampled: dict[tuple[str, Candidate], tuple[Gemm, ResultBlock]] = {}
        self._variants: dict[tuple[str, Candidate], list[str]] = {}  # those verified
        self._not_picked: dict[tuple[str, Candidate], str] | None = None  # what the library ran instead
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
                "workspace_bytes": str(self._runner.settings.workspace_bytes),
                "clock_cap_mhz": str(clocks.CAP_MHZ if amd.lock_clocks else 0),
            },
            details={
                "target": found.target,
                "bench": bench,
                "override_layout": found.layout,
                "physical_number": hardware.physical_number(number),
            },
            roofline=self._runner.settings.roofline,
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
            if not isinstance(task.subject, Gemm):
                yield Baseline(task.key, Outcome.UNSUPPORTED, reason="it is no GEMM")
                continue
            request = Request(task.subject)
            if reason := self._runner.obstacle(request.gemm.problem):
                yield Baseline(task.key, Outcome.UNSUPPORTED, reason=reason)
                continue
            planned_s += self._runner.expected_s(request)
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
            expected_s = self._runner.expected_s(request)
            check_s = self._runner.expected_s(Request(request.gemm, verify=True, sample_us=0))
            check_s *= 1 + len(variants(request.gemm.problem))
            yield Baseline(
                task.key,
                Outcome.OK,
                answer.blocks[0].us,
                description=f"solution {answer.blocks[0].index}",
                # The mean over the bench run, unless this problem is far heavier or lighter than the rest.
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
                # The list's own trial comes last, so that a run cut short asks for the list again.
                # Its time is that of its first solution, the default.
                us = default_us if answer.outcome is Outcome.OK else None
                yield Trial(batch.task.key, candidate, answer.outcome, us, us, cost_s, answer.reason)

    def adopt(self, task: Task, candidate: Candidate, plan: dict[str, Any], watch: Watch) -> None:
        watch.begin(task, candidate, _NO_LIMIT_S)
        if plan.get("solution_index") != candidate.values.get("index"):
            raise CandidateError(Outcome.UNSUPPORTED, "its plan names another solution than its parameters")

    def verify(self, task: Task, candidate: Candidate, watch: Watch) -> Verification:
        [found] = self.verify_each([(task, candidate)], watch)
        if isinstance(found, CandidateError):
            watch.begin(task, candidate, _NO_LIMIT_S)
            raise found
        return found

    def verify_each(
        self, pairs: Sequence[tuple[Task, Candidate]], watch: Watch
    ) -> list[Verification | CandidateError]:
        """A solution must also be right on each variant of its problem that the library accepts it for."""
        own = [_request(task, candidate, 0, verify=True) for task, candidate in pairs]
        others = [_variant_requests(request) for request in own]
        requests = {
            r: task for (task, _), a, b in zip(pairs, own, others, strict=True) for r in (a, *b.values())
        }
        answers = dict(self._answers(requests, watch))
        self._variants = {}
        results: list[Verification | CandidateError] = []
        for (task, candidate), request, by_name in zip(pairs, own, others, strict=True):
            if (answer := answers[request]).outcome is not Outcome.OK:
                results.append(CandidateError(answer.outcome, answer.reason))
                continue
            verification = tolerance.judge(request.gemm.problem, answer.blocks[0])
            accepted = {name: r for name, r in by_name.items() if self._accepts(r, answers[r])}
            for name, variant in accepted.items():
                if verification.passed and (fault := _fault(variant, answers[variant])):
                    reason = f"its row would also serve the call with {name}, where {fault}"
                    verification = Verification(False, reason=reason)
            self._variants[task.key, candidate] = list(accepted)
            results.append(verification)
        return results

    def sample(self, task: Task, rounds: Rounds, regime: str, watch: Watch) -> list[list[float]]:
        [found] = self._samples([(task, rounds)], watch)
        if isinstance(found, Trial):
            watch.begin(task, found.candidate, _NO_LIMIT_S)
            raise CandidateError(found.outcome, found.reason)
        return found

    def sample_each(
        self, requests: Sequence[tuple[Task, Rounds]], watch: Watch
    ) -> list[list[list[float]] | CandidateError]:
        return [
            _error(found) if isinstance(found, Trial) else found for found in self._samples(requests, watch)
        ]

    def other_regimes(self, task: Task, candidate: Candidate) -> dict[str, int]:
        return {}

    def plan(self, task: Task, candidate: Candidate) -> dict[str, Any]:
        if self._not_picked is None:
            self._not_picked = self._check_picks()
        key = task.key, candidate
        plan = self._plan(self._sampled[key][1]) | {"variants": self._variants[key]}
        return plan | ({"not_picked": self._not_picked[key]} if key in self._not_picked else {})

    def conditions(self) -> dict[str, str | int]:
        return {"clock_cap_mhz": clocks.CAP_MHZ} if self._options.lock_clocks else {}

    def _plan(self, block: ResultBlock) -> dict[str, Any]:
        return {
            "backend": FAMILY,
            "solution_index": block.index,
            "solution_name": block.solution_name,
            "kernel_name": block.kernel_name,
            "row": self._runner.dialect.row(block.cells),
        }

    def _answers(self, requests: dict[Request, Task], watch: Watch) -> Iterator[tuple[Request, Answer]]:
        if requests:
            watch.begin(next(iter(requests.values())), DEFAULT, _NO_LIMIT_S)
        return self._runner.answers(list(requests))

    def _accepts(self, request: Request, answer: Answer) -> bool:
        """Whether the library takes the solution for a call. It takes none if the default fails there too."""
        if answer.outcome in (Outcome.CRASHED, Outcome.TIMED_OUT):
            [(_, answer)] = self._runner.answers([Request(request.gemm, sample_us=0)])
        return answer.outcome is Outcome.OK

    def _samples(
        self, wanted: Sequence[tuple[Task, Rounds]], watch: Watch
    ) -> list[list[list[float]] | Trial]:
        """For each task the times of its rounds, or else its first failure."""
        tables = [
            [{_request(task, c, CONFIRM_US): c for c in order} for order in rounds] for task, rounds in wanted
        ]
        owners = {
            r: task for (task, _), table in zip(wanted, tables, strict=True) for row in table for r in row
        }
        answers = {request: _timed(answer) for request, answer in self._answers(owners, watch)}
        self._sampled, self._not_picked = {}, None
        results: list[list[list[float]] | Trial] = []
        for (task, _), table in zip(wanted, tables, strict=True):
            candidates = {request: candidate for row in table for request, candidate in row.items()}
            if failed := next((r for r in candidates if answers[r].outcome is not Outcome.OK), None):
                answer = answers[failed]
                results.append(Trial(task.key, candidates[failed], answer.outcome, reason=answer.reason))
                continue
            for request, candidate in candidates.items():
                if candidate != DEFAULT:
                    self._sampled[task.key, candidate] = request.gemm, answers[request].blocks[0]
            results.append([[answers[request].blocks[0].number("us") for request in row] for row in table])
        return results

    def _check_picks(self) -> dict[tuple[str, Candidate], str]:
        """The library may pass over a row in silence, so ask for each default with the rows in force."""
        if not self._runner.installation.layout:
            return {}
        keys = {Request(gemm, sample_us=0): key for key, (gemm, _) in self._sampled.items()}
        by_yaml = [request for request in keys if request.gemm.origin.api not in ("cpp", "mix")]
        text = override.text_for(self.device, [self._plan(block) for _, block in self._sampled.values()])
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, override.FILE_NAME)).write_text(text, encoding="utf-8")
            in_force = {override.VARIABLE: str(path)}
            answers = dict(self._runner.answers(by_yaml, in_force))
            answers |= {r: self._runner.answer_by_api(r, in_force) for r in keys if r not in answers}
        not_picked = {}
        for request, (task, candidate) in keys.items():
            picked = answers[request].blocks[0].index if answers[request].blocks else None
            if picked != index_of(candidate):
                not_picked[task, candidate] = answers[request].reason or f"it ran solution {picked}"
        return not_picked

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
    return Request(task.gemm, values.get("index"), values.get("top", 1), verify, sample_us)


def _variant_requests(request: Request) -> dict[str, Request]:
    """None for the default, which gets no row."""
    found = {} if request.index is None else variants(request.gemm.problem)
    gemms = {name: Gemm(problem, request.gemm.origin) for name, problem in found.items()}
    return {name: dataclasses.replace(request, gemm=gemm) for name, gemm in gemms.items()}


def _fault(request: Request, answer: Answer) -> str:
    """Empty if the answer is right."""
    return answer.reason or tolerance.judge(request.gemm.problem, answer.blocks[0]).reason


def _error(failure: Trial) -> CandidateError:
    """It is recorded for the solution, so a failure of the default must not count as its crash."""
    if failure.candidate == DEFAULT:
        return CandidateError(Outcome.UNSUPPORTED, f"the default could not be timed: {failure.reason}")
    return CandidateError(failure.outcome, failure.reason)


def _timed(answer: Answer) -> Answer:
    unusable = answer.outcome is Outcome.OK and answer.blocks[0].us is None
    return Answer([], Outcome.UNSUPPORTED, _NO_TIME) if unusable else answer


def _trial(
    task: Task, candidate: Candidate, answer: Answer, default_us: float | None, cost_s: float
) -> Trial:
    if index_of(candidate) <= 0:
        answer = Answer([], Outcome.UNSUPPORTED, "the override file cannot name an index below 1")
    if (answer := _timed(answer)).outcome is not Outcome.OK:
        return Trial(task.key, candidate, answer.outcome, cost_s=cost_s, reason=answer.reason)
    return Trial(task.key, candidate, Outcome.OK, answer.blocks[0].us, default_us, cost_s)
