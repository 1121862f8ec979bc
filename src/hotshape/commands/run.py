"""The job of `run`: start a program with a folder's winners, and find out what they did."""

import contextlib
import os
import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from hotshape.backends.plugin import Deployment, RunOptions, Variables
from hotshape.backends.registry import plugin_of, tables_by_plugin
from hotshape.backends.usage import Proof
from hotshape.deploy.counts_folder import counts_folder
from hotshape.deploy.outputs import RUN_REPORT, WORKLOAD, check_output
from hotshape.deploy.program import applied, as_command, run_program, unstoppable
from hotshape.deploy.publishing import retire
from hotshape.engine.measure.statistics import PairedRounds
from hotshape.errors import HotshapeError, InputError
from hotshape.records.result import Result
from hotshape.records.settings import parse_size
from hotshape.records.subject import Gemm
from hotshape.records.trial import Comparison
from hotshape.store.result_files import JSON_NAME, json_text, read_results
from hotshape.support.digests import digest
from hotshape.support.files import StrPath, is_stream, write_whole
from hotshape.support.folders import make_folder
from hotshape.workload.model import Entry, Workload
from hotshape.workload.own_format import write_workload

MISSES_NAME = "misses.json"
Warn = Callable[[str], object]


class RunResult(msgspec.Struct, frozen=True, kw_only=True):
    status: int  # the program's; a signal's number is negated
    proof: Proof | None = None  # None if the program had to run without the winners
    comparison: Comparison | None = None
    has_winners: bool = False
    refusals: tuple[str, ...] = ()  # why winners were not deployed
    notices: tuple[str, ...] = ()


def run(
    folder: StrPath,
    command: Sequence[StrPath] = (),
    *,
    check: bool = False,
    compare: int | None = None,
    counts: StrPath | None = None,
    report: StrPath | None = None,
    scratch_limit: str | int | None = None,
    warn: Warn | None = None,
) -> RunResult:
    """Run a program with the winners in `folder`. Without a program, report on the counters in `counts`.

    The arguments are the flags of `hotshape run`. `warn` is told each refusal before the program starts.
    Raises HotshapeError only before then. Ctrl-C stops the program, and the result has its status.
    """
    folder, counts, report = Path(folder), counts and Path(counts), report and Path(report)
    words = as_command(command) if command or not counts else []
    if check and compare:
        raise InputError("--check slows the program down, so it cannot go with --compare.")
    if compare is not None and compare < 2:
        raise InputError(f"--compare is {compare}, but an interval needs at least 2 pairs of runs.")
    options = _options(check, scratch_limit, counts)
    if report:
        check_output(Path(report), RUN_REPORT)
    try:
        winners = _Winners(folder, options, warn)
    except HotshapeError as error:
        if check or compare or not words or not (folder / JSON_NAME).exists():
            raise
        refusal = f"{error} The program runs as before."
        if warn:
            warn(refusal)
        return RunResult(status=run_program(words, os.environ), refusals=(refusal,))

    with contextlib.nullcontext(Path(counts)) if counts else counts_folder() as counters:
        environment = applied(winners.environment(counters))
        status, comparison = 0, None
        if compare:
            with counts_folder() as aside:
                status, comparison = _compare(words, applied(winners.baseline(aside)), environment, compare)
        elif words:
            status = run_program(words, environment)
        with unstoppable(lambda: None):
            proof, notices = winners.proof(counters)
            notices += _attempt(winners.retire_wrong, proof, counters)
            notices += _attempt(_save_misses, folder / MISSES_NAME, proof)
    if report:
        notices += _attempt(_save_report, Path(report), proof, comparison)
    return RunResult(
        status=status,
        proof=proof,
        comparison=comparison,
        has_winners=any(row.winner for table in winners.tables for row in table.problems),
        refusals=winners.refusals,
        notices=tuple(notices),
    )


def run_environment(
    folder: StrPath,
    *,
    check: bool = False,
    counts: StrPath | None = None,
    scratch_limit: str | int | None = None,
    warn: Warn | None = None,
) -> Variables:
    """The variables that give any later program the winners; None says to unset one. Raises HotshapeError."""
    options = _options(check, scratch_limit, counts, lasting=True)
    return _Winners(Path(folder), options, warn).environment(Path(counts) if counts else None)


def _options(
    check: bool, limit: str | int | None, counts: StrPath | None, lasting: bool = False
) -> RunOptions:
    limit_bytes = None if limit is None else parse_size(limit)
    if counts:
        make_folder(Path(counts))
    return RunOptions(check=check, scratch_limit_bytes=limit_bytes, lasting=lasting)


class _Winners:
    """Those of every back end in a folder that can run here. Raises HotshapeError if there is none."""

    def __init__(self, folder: Path, options: RunOptions, warn: Warn | None) -> None:
        self._deployments: list[Deployment] = []
        self._folder = folder
        self.tables: list[Result] = []
        errors = []
        for plugin, tables in tables_by_plugin(read_results(folder)).items():
            try:
                if deployment := plugin.deployment(folder, tables, options):
                    self._deployments.append(deployment)
                    self.tables += tables
            except HotshapeError as error:
                errors.append(error)
        if errors and not self._deployments:
            raise errors[0]
        if not self._deployments:
            raise InputError(
                f"{folder} holds no GPU winners; those for the CPU are used through hotshape.load."
            )
        self.refusals = tuple(f"{error} The folder's other winners are used." for error in errors)
        for refusal in self.refusals:
            if warn:
                warn(refusal)

    def environment(self, counts: Path | None) -> Variables:
        return {name: value for each in self._deployments for name, value in each.environment(counts).items()}

    def baseline(self, counts: Path) -> Variables:
        return {name: value for each in self._deployments for name, value in each.baseline(counts).items()}

    def proof(self, counts: Path) -> tuple[Proof, list[str]]:
        proofs = [(each, each.proof(counts)) for each in self._deployments]
        warnings = [warning for each, proof in proofs for warning in each.warnings(proof)]
        return Proof.joined([proof for _, proof in proofs]), warnings

    def retire_wrong(self, proof: Proof, counts: Path) -> list[str]:
        """Kept counters are read again later, so a mark among them spares the next winner."""
        wrong = (usage for usage in proof.problems if usage.disagreed)
        marks = {counts / f"{digest([each.problem, each.disagreed])}.retired": each.problem for each in wrong}
        calls = {mark: problem for mark, problem in marks.items() if not mark.exists()}
        said = []
        for table in self.tables:  # the counters do not say on which kind of device a call ran
            if rows := [row for call in calls.values() for row in plugin_of(table).rows_run_for(table, call)]:
                said.append(retire(self._folder, table.devices[0], rows, "run --check found it wrong"))
        for mark in calls:
            with contextlib.suppress(OSError):
                mark.touch()
        return said


def _compare(
    command: Sequence[str], baseline: dict[str, str], environment: dict[str, str], pairs: int
) -> tuple[int, Comparison | None]:
    """Wall time without the winners and with them. A run that fails ends it, with its status."""
    rounds = PairedRounds(baseline, environment, pairs, random.Random())
    times: list[list[float]] = []
    for order in rounds.orders:
        times.append([])
        for side in order:
            started = time.perf_counter()
            if status := run_program(command, side):
                return status, None
            times[-1].append((time.perf_counter() - started) * 1e6)
    return 0, rounds.compare(times)


def _attempt(step: Callable[..., list[str]], *arguments: object) -> list[str]:
    """What a step has to say, its failure included: the status stays the program's."""
    try:
        return step(*arguments)
    except HotshapeError as error:
        return [str(error)]


def _save_report(path: Path, proof: Proof, comparison: Comparison | None) -> list[str]:
    document = proof.to_json()
    if comparison:
        document |= {"speedup": comparison.speedup, "speedup_ci": comparison.speedup_ci}
    check_output(path, RUN_REPORT)  # the program may have written there meanwhile
    write_whole(path, json_text(document))
    return []


def _save_misses(path: Path, proof: Proof) -> list[str]:
    """Write the problems that had no winner as a workload, or delete an earlier run's list of them."""
    missed = [Entry(Gemm(each.problem, each.origin), each.misses) for each in proof.problems if each.misses]
    try:
        if path.is_symlink() or is_stream(path):  # the folder may be someone else's
            raise InputError(f"{path} is not a plain file, so it is left alone.")
        check_output(path, WORKLOAD)
    except InputError as error:
        return [f"The calls without a winner were not saved. {error}"] if missed else []
    if missed:
        missed.sort(key=lambda entry: (entry.problem.m, entry.problem.n, entry.problem.k))
        write_workload(path, Workload(tuple(missed)))
        return [f"The calls without a winner are in {path}, which `tune` accepts."]
    if proof.calls:
        with contextlib.suppress(OSError):
            path.unlink()
    return []
