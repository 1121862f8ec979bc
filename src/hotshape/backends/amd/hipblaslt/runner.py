"""Answer many requests with few bench processes, and find out which request broke one."""

import re
import tempfile
from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hotshape.backends.amd import hardware
from hotshape.backends.amd.hipblaslt import spelling
from hotshape.backends.amd.hipblaslt.output import ResultBlock, read_sections
from hotshape.backends.amd.hipblaslt.program import (
    INSTALL_HINT,
    NAME,
    PROBLEMS_FILE,
    BenchRun,
    dialect_of,
    find_bench,
    probe,
    run_bench,
)
from hotshape.backends.amd.hipblaslt.requests import ALL, BENCH_WORKSPACE_BYTES, BenchSettings, Request
from hotshape.backends.options import AmdOptions
from hotshape.errors import UnavailableError
from hotshape.records.problem import Problem
from hotshape.records.subject import Gemm
from hotshape.records.trial import Outcome

NO_SOLUTION = "hipBLASLt has no solution for it"
# From the bench's options, its YAML front end and its random data.
_REFUSAL = re.compile(r".*(Invalid value for|is not defined\.|TypeError: .* for |does NOT support).*")


class Answer(NamedTuple):
    """With the outcome ok there is at least one block. A list that broke off keeps those that it had."""

    blocks: list[ResultBlock]
    outcome: Outcome = Outcome.OK
    reason: str = ""


class BenchRunner:
    """The bench on one GPU."""

    def __init__(self, bench: Path, device: int, options: AmdOptions, workspace_bytes: int) -> None:
        self.bench = bench
        self.installation = probe(bench, device, options.bench_timeout_s)
        self.dialect = dialect_of(bench, self.installation)
        self.settings = BenchSettings(hardware.roofline(self.installation.target), options, workspace_bytes)
        self._device = ["--device", str(device)]
        self._options = options
        self._environment = {"HIP_FORCE_DEV_KERNARG": "1"} if options.lock_clocks else {}

    def obstacle(self, problem: Problem) -> str | None:
        """Why this bench cannot replay the problem, or None if it can."""
        return spelling.obstacle(problem, self.installation.columns) or self.dialect.obstacle(problem)

    def expected_s(self, request: Request) -> float:
        """A guess at the wall time for one solution, with the start-up if it needs a process of its own."""
        return self.settings.expected_s(request) + self.installation.startup_s * bool(
            self.dialect.yaml_failure
        )

    def answers(
        self, requests: Sequence[Request], environment: Mapping[str, str] | None = None
    ) -> Iterator[tuple[Request, Answer]]:
        """Every request with its answer, in no fixed order. Requests run in the order given."""
        obstacles = {request: self.obstacle(request.gemm.problem) for request in requests}
        yield from ((r, Answer([], Outcome.UNSUPPORTED, why)) for r, why in obstacles.items() if why)
        requests = [request for request in requests if not obstacles[request]]
        by_yaml = not self.dialect.yaml_failure
        waiting = deque(
            _unambiguous(requests, self.installation.columns) if by_yaml else ([r] for r in requests)
        )
        broken: dict[tuple[Gemm, int | None, int], Answer] = {}
        while waiting:
            batch = []
            for request in waiting.popleft():
                if known := broken.get((request.gemm, request.index, request.top)):
                    yield request, known
                else:
                    batch.append(request)
            if not batch:
                continue
            if by_yaml:
                run = self._run_yaml(batch, environment or {})
            else:
                run = self._run(batch, self._arguments(batch[0]), environment or {})
            whole, partial = _join(batch, run)
            yield from ((request, Answer(blocks)) for request, blocks in whole.items())
            left = [request for request in batch if request not in whole]
            if run.outcome is Outcome.OK:
                yield from ((request, _no_answer(run)) for request in left)
            elif left and (len(batch) == 1 or _hung_in_next(run, len(whole))):
                answer = _failure(run, partial)
                broken[left[0].gemm, left[0].index, left[0].top] = answer
                yield left[0], answer
                waiting.appendleft(left[1:])
            elif left:
                # After some results the next request is the likely culprit; without any, it could be any.
                middle = 1 if whole else len(left) // 2
                waiting.extendleft([left[middle:], left[:middle]])

    def answer_by_api(self, request: Request, environment: Mapping[str, str]) -> Answer:
        """A process for one request, since only the command line can choose the interface."""
        api = request.gemm.origin.api or "c"
        run = self._run([request], ["--api_method", api, *self._arguments(request)], environment)
        if blocks := _join([request], run)[0].get(request):
            return Answer(blocks)
        return _no_answer(run) if run.outcome is Outcome.OK else _failure(run, [])

    def _arguments(self, request: Request) -> list[str]:
        return spelling.flags(self.dialect.options(self.settings.options(request)))

    def _quiet_s(self, batch: Sequence[Request]) -> float:
        listing_s = 60.0 if any(request.top == ALL for request in batch) else 0.0
        patience_s = 5 + 10 * self.installation.startup_s + listing_s + 0.05 * len(batch)
        return self._options.bench_timeout_s or patience_s + 100 * max(map(self.settings.expected_s, batch))

    def _run_yaml(self, batch: Sequence[Request], environment: Mapping[str, str]) -> BenchRun:
        repeats: Counter[tuple[Gemm, int | None]] = Counter()
        entries = []
        for request in batch:
            entries.append(self.settings.entry(request, repeats[request.gemm, request.index]))
            repeats[request.gemm, request.index] += 1
        any_stride = ["--any_stride"] if any(spelling.overlaps(r.gemm.problem) for r in batch) else []
        text = "".join(spelling.yaml_line(self.dialect.entry(entry)) for entry in entries)
        return self._run(batch, ["--yaml", PROBLEMS_FILE, *any_stride], environment, text)

    def _run(
        self,
        batch: Sequence[Request],
        arguments: list[str],
        environment: Mapping[str, str],
        problems: str = "",
    ) -> BenchRun:
        arguments, environment = [*arguments, *self._device], {**self._environment, **environment}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, PROBLEMS_FILE).write_text(problems, encoding="utf-8")
            return run_bench(self.bench, arguments, Path(folder), self._quiet_s(batch), environment)


def open_runner(hipblaslt: str | None, device: int, way_out: str = "") -> BenchRunner:
    """With the usual settings. Raises UnavailableError, whose message ends in `way_out`."""
    try:
        if (bench := find_bench(hipblaslt)) is None:
            raise UnavailableError(f"{NAME} was not found; {INSTALL_HINT}.")
        return BenchRunner(bench, device, AmdOptions(), BENCH_WORKSPACE_BYTES)
    except UnavailableError as error:
        raise UnavailableError(f"{error}{way_out}") from None


def _unambiguous(requests: Sequence[Request], columns: Collection[str]) -> list[list[Request]]:
    """Batches whose problems can be told apart in result rows with these columns."""
    alike: dict[tuple[str, ...], dict[Gemm, int]] = {}
    batches: dict[int, list[Request]] = {}
    for request in requests:
        cells = spelling.identifying_cells(request.gemm.problem)
        places = alike.setdefault(tuple(cells[name] for name in columns if name in cells), {})
        batches.setdefault(places.setdefault(request.gemm, len(places)), []).append(request)
    return list(batches.values())


def _join(
    batch: Sequence[Request], run: BenchRun
) -> tuple[dict[Request, list[ResultBlock]], list[ResultBlock]]:
    """The requests that were answered in full, and the blocks of a list that broke off.

    An entry without a solution leaves no trace in the output, so position says nothing.
    """
    open_requests: dict[tuple[str, ...], list[Request]] = {}
    for request in batch:
        open_requests.setdefault(spelling.shape(spelling.cells(request.gemm.problem)), []).append(request)
    whole: dict[Request, list[ResultBlock]] = {}
    sections = read_sections(run.stdout)
    for section in sections:
        blocks = [block for block in section.blocks if block.index is not None]
        if not blocks:
            continue
        same_shape = open_requests.get(spelling.shape(blocks[0].cells), [])
        rivals = [r for r in same_shape if spelling.describes(blocks[0].cells, r.gemm.problem)]
        is_list = section.returned > 1 or len(blocks) > 1
        lists = [r for r in rivals if r.top != 1]
        singles = [r for r in rivals if r.index == blocks[0].index]
        singles += [r for r in rivals if r.index is None and r.top == 1]
        if not (fitting := lists + singles if is_list else singles + lists):
            continue
        if is_list and run.outcome is not Outcome.OK and section is sections[-1] and not section.has_winner:
            return whole, blocks
        same_shape.remove(fitting[0])
        whole[fitting[0]] = blocks
    return whole, []


def _lacked_a_solution(run: BenchRun) -> bool:
    return "no solution found" in (run.stderr + run.stdout).lower()


def _hung_in_next(run: BenchRun, answered: int) -> bool:
    """Whether the output shows which request hung, which saves waiting for it a second time."""
    began_one_more = len(read_sections(run.stdout)) == answered + 1
    return run.outcome is Outcome.TIMED_OUT and began_one_more and not _lacked_a_solution(run)


def _failure(run: BenchRun, blocks: list[ResultBlock]) -> Answer:
    """A problem that the bench turns down before it looks for solutions is no crash."""
    if not read_sections(run.stdout) and (refusal := _REFUSAL.search(run.stderr)):
        return Answer([], Outcome.UNSUPPORTED, f"{NAME} does not take it: {refusal[0].strip()}")
    return Answer(blocks, run.outcome, run.reason)


def _no_answer(run: BenchRun) -> Answer:
    if _lacked_a_solution(run):
        return Answer([], Outcome.UNSUPPORTED, NO_SOLUTION)
    return Answer([], Outcome.UNSUPPORTED, f"{NAME} printed no result for it")
