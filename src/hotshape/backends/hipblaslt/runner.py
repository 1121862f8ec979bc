"""Answer many requests with few bench processes, and find out which request broke one."""

import contextlib
import math
import tempfile
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hotshape.backends.hipblaslt import hardware, spelling
from hotshape.backends.hipblaslt.output import Block, read_sections
from hotshape.backends.hipblaslt.program import INSTALL_HINT, NAME, Run, find_bench, probe, run_bench
from hotshape.backends.hipblaslt.requests import ALL, BENCH_WORKSPACE_BYTES, Recipe, Request
from hotshape.backends.options import AmdOptions
from hotshape.errors import UnavailableError
from hotshape.task import Gemm
from hotshape.trial import Outcome

_PROBLEMS_FILE = "problems.yaml"  # a plain relative name, since the bench hands it to a shell unquoted


class Answer(NamedTuple):
    """With the outcome ok there is at least one block. A list that broke off keeps those that it had."""

    blocks: list[Block]
    outcome: Outcome = Outcome.OK
    reason: str = ""


class _OutOfTime(Exception):
    pass


class Runner:
    """The bench on one GPU."""

    def __init__(self, bench: Path, device: int, options: AmdOptions, workspace_bytes: int) -> None:
        self.bench = bench
        self.installation = probe(bench, device, options.bench_timeout_s)
        self.recipe = Recipe(hardware.roofline(self.installation.target), options, workspace_bytes)
        self._device = ["--device", str(device)]
        self._options = options
        self._environment = {"HIP_FORCE_DEV_KERNARG": "1"} if options.lock_clocks else {}
        self._deadline = math.inf

    @contextlib.contextmanager
    def limited(self, deadline: float) -> Iterator[None]:
        """Leave the block if the bench is still at work at `deadline` on `time.monotonic`."""
        self._deadline = deadline
        try:
            with contextlib.suppress(_OutOfTime):
                yield
        finally:
            self._deadline = math.inf

    def answers(
        self, requests: Sequence[Request], environment: Mapping[str, str] | None = None
    ) -> Iterator[tuple[Request, Answer]]:
        """Every request with its answer, in no fixed order. Requests run in the order given."""
        waiting = deque(_unambiguous(requests))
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
            run = self._run_yaml(batch, environment or {})
            whole, partial = _join(batch, run)
            yield from ((request, Answer(blocks)) for request, blocks in whole.items())
            left = [request for request in batch if request not in whole]
            if run.outcome is Outcome.OK:
                yield from ((request, _no_answer(run)) for request in left)
            elif left and (len(batch) == 1 or _hung_in_next(run, len(whole))):
                answer = Answer(partial, run.outcome, run.reason)
                broken[left[0].gemm, left[0].index, left[0].top] = answer
                yield left[0], answer
                waiting.appendleft(left[1:])
            elif left:
                # After some results the next request is the likely culprit; without any, it could be any.
                middle = 1 if whole else len(left) // 2
                waiting.extendleft([left[middle:], left[:middle]])

    def answer_by_api(self, request: Request, api: str, environment: Mapping[str, str]) -> Answer:
        """A process for one request, since only the command line can choose the interface."""
        run = self._run([request], ["--api_method", api, *self.recipe.arguments(request)], environment)
        if blocks := _join([request], run)[0].get(request):
            return Answer(blocks)
        return _no_answer(run) if run.outcome is Outcome.OK else Answer([], run.outcome, run.reason)

    def _quiet_s(self, batch: Sequence[Request]) -> float:
        listing_s = 60.0 if any(request.top == ALL for request in batch) else 0.0
        patience_s = 5 + 10 * self.installation.startup_s + listing_s + 0.05 * len(batch)
        return self._options.bench_timeout_s or patience_s + 100 * max(map(self.recipe.expected_s, batch))

    def _run_yaml(self, batch: Sequence[Request], environment: Mapping[str, str]) -> Run:
        repeats: Counter[tuple[Gemm, int | None]] = Counter()
        entries = []
        for request in batch:
            entries.append(self.recipe.entry(request, repeats[request.gemm, request.index]))
            repeats[request.gemm, request.index] += 1
        any_stride = ["--any_stride"] if any(spelling.overlaps(r.gemm.problem) for r in batch) else []
        text = "".join(map(spelling.yaml_line, entries))
        return self._run(batch, ["--yaml", _PROBLEMS_FILE, *any_stride], environment, text)

    def _run(
        self,
        batch: Sequence[Request],
        arguments: list[str],
        environment: Mapping[str, str],
        problems: str = "",
    ) -> Run:
        arguments, environment = [*arguments, *self._device], {**self._environment, **environment}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, _PROBLEMS_FILE).write_text(problems)
            run = run_bench(
                self.bench, arguments, Path(folder), self._quiet_s(batch), environment, self._deadline
            )
        if run.outcome is Outcome.TIMED_OUT and time.monotonic() > self._deadline:
            raise _OutOfTime
        return run


def open_runner(hipblaslt: str | None, device: int, way_out: str = "") -> Runner:
    """With the usual settings. Raises UnavailableError, whose message ends in `way_out`."""
    try:
        if (bench := find_bench(hipblaslt)) is None:
            raise UnavailableError(f"{NAME} was not found; {INSTALL_HINT}.")
        return Runner(bench, device, AmdOptions(), BENCH_WORKSPACE_BYTES)
    except UnavailableError as error:
        raise UnavailableError(f"{error}{way_out}") from None


def _unambiguous(requests: Sequence[Request]) -> list[list[Request]]:
    """Batches in which no two problems have the same shape, so that any build's rows tell them apart."""
    alike: dict[tuple[str, ...], dict[Gemm, int]] = {}
    batches: dict[int, list[Request]] = {}
    for request in requests:
        places = alike.setdefault(spelling.shape(spelling.cells(request.gemm.problem)), {})
        batches.setdefault(places.setdefault(request.gemm, len(places)), []).append(request)
    return list(batches.values())


def _join(batch: Sequence[Request], run: Run) -> tuple[dict[Request, list[Block]], list[Block]]:
    """The requests that were answered in full, and the blocks of a list that broke off.

    An entry without a solution leaves no trace in the output, so position says nothing.
    """
    open_requests: dict[tuple[str, ...], list[Request]] = {}
    for request in batch:
        open_requests.setdefault(spelling.shape(spelling.cells(request.gemm.problem)), []).append(request)
    whole: dict[Request, list[Block]] = {}
    sections = read_sections(run.stdout)
    for section in sections:
        blocks = [block for block in section.blocks if block.index is not None]
        rivals = open_requests.get(spelling.shape(blocks[0].cells), []) if blocks else []
        if not rivals or not spelling.describes(blocks[0].cells, spelling.cells(rivals[0].gemm.problem)):
            continue
        is_list = section.returned > 1 or len(blocks) > 1
        lists = [r for r in rivals if r.top != 1]
        singles = [r for r in rivals if r.index == blocks[0].index]
        singles += [r for r in rivals if r.index is None and r.top == 1]
        if not (fitting := lists + singles if is_list else singles + lists):
            continue
        if is_list and run.outcome is not Outcome.OK and section is sections[-1] and not section.has_winner:
            return whole, blocks
        rivals.remove(fitting[0])
        whole[fitting[0]] = blocks
    return whole, []


def _lacked_a_solution(run: Run) -> bool:
    return "no solution found" in (run.stderr + run.stdout).lower()


def _hung_in_next(run: Run, answered: int) -> bool:
    """Whether the output shows which request hung, which saves waiting for it a second time."""
    began_one_more = len(read_sections(run.stdout)) == answered + 1
    return run.outcome is Outcome.TIMED_OUT and began_one_more and not _lacked_a_solution(run)


def _no_answer(run: Run) -> Answer:
    if _lacked_a_solution(run):
        return Answer([], Outcome.UNSUPPORTED, "hipBLASLt has no solution for it")
    return Answer([], Outcome.UNSUPPORTED, f"{NAME} printed no result for it")
