"""Choose each result's table for this machine, measure it, and gather the findings."""

import contextlib
import math
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from hotshape.device import Device
from hotshape.errors import InputError, UnavailableError
from hotshape.files import StrPath, as_paths
from hotshape.job import WorkerSpec
from hotshape.report.recheck import Rechecked
from hotshape.report.terminal import differences, warn
from hotshape.result import Result
from hotshape.settings import Settings, parse_duration
from hotshape.space import Candidate
from hotshape.store.result_files import read_all_results
from hotshape.verifying.checks import Answer, Checklist, workload_speedup
from hotshape.verifying.measuring import Session
from hotshape.verifying.workers import Choices, worker_spec
from hotshape.workers.pool import LocalPool, Pool
from hotshape.workers.signals import termination_as_interrupt

_PROGRESS_S = 5.0


def verify(
    folder: StrPath,
    *,
    problems: Sequence[str] = (),
    budget: str | float | None = None,
    device: str | None = None,
    cublas: StrPath | None = None,
    hipblaslt: StrPath | None = None,
    tuners: StrPath | Sequence[StrPath] = (),
    progress: bool = False,
) -> list[Rechecked]:
    """Verify and time a folder's winners again on this machine. Nothing is written to the folder.

    The arguments are the flags of `hotshape verify`; `problems` are keys or labels. There is one answer,
    or for kernels one for each tuner. Ctrl-C ends it early, with `interrupted` set. Raises HotshapeError
    for bad input or when nothing here can run it.
    """
    budget_s = math.inf if budget is None else Settings(budget_s=parse_duration(budget)).budget_s
    deadline = time.monotonic() + budget_s
    paths = (os.fspath(path) if path else None for path in (cublas, hipblaslt))
    choices = Choices(device, next(paths), next(paths), tuple(as_paths(tuners)))
    problems = [problems] if isinstance(problems, str) else problems
    results = _with_problems(read_all_results(Path(folder)), problems, folder)
    specs = {}
    for path, result in results.items():
        with _read_from(path):
            specs[path] = _spec(result, choices)
    found: list[Rechecked] = []
    for path, result in results.items():
        with _read_from(path):
            found.append(recheck(path, result, LocalPool([specs[path]]), problems, deadline, progress))
        if found[-1].interrupted:
            break
    return found


def recheck(
    folder: Path, result: Result, pool: Pool, problems: Sequence[str], deadline: float, progress: bool
) -> Rechecked:
    """Closes the pool."""
    notices: dict[str, None] = {}

    def notice(text: str) -> None:
        if progress and text not in notices:
            warn(text)
        notices[text] = None

    answers: dict[tuple[str, Candidate], Answer] = {}
    session, started = Session(pool, deadline, notice), pool.now()
    device, table, changed, interrupted = None, result.tables[0], {}, False
    try:
        with contextlib.closing(pool), termination_as_interrupt(), contextlib.suppress(TimeoutError):
            device = session.open()
            table = _table_for(device, result)
            if changed := device.differences_from(table.devices[0]):
                notice(
                    f"The winners were tuned elsewhere ({differences(changed)}); tune again to deploy here."
                )
            if others := [each.devices[0].model for each in result.tables if each.devices != table.devices]:
                notice(f"The winners for {', '.join(others)} are left out; verify them on such a device.")
            checks, said_at = Checklist(table, problems).checks(), pool.now()
            for check, answer in session.answers(checks, secrets.randbits(31)):
                answers[check.key] = answer
                if progress and pool.now() > said_at + _PROGRESS_S:
                    warn(f"Measured {len(answers):,} of {len(checks):,} on {device.id}.")
                    said_at = pool.now()
    except KeyboardInterrupt:
        interrupted = True
    findings = tuple(Checklist(table, problems).findings(answers))
    if problems and not findings:
        raise InputError(f"{folder} has that problem for another device only; choose one with --device.")
    speedup, speedup_ci = workload_speedup(table, findings) if answers and not problems else (None, None)
    return Rechecked(
        folder=str(folder),
        device=device,
        differences=changed,
        elapsed_s=pool.now() - started,
        interrupted=interrupted,
        stored_speedup=table.speedup,
        speedup=speedup,
        speedup_ci=speedup_ci,
        notices=tuple(notices),
        problems=findings,
    )


@contextlib.contextmanager
def _read_from(folder: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"The result in {folder} is damaged ({error}); tune into it again.") from error


def _with_problems(
    results: dict[Path, Result], problems: Sequence[str], folder: StrPath
) -> dict[Path, Result]:
    names = {
        path: {name for table in result.tables for row in table.problems for name in (row.key, row.label)}
        for path, result in results.items()
        if all(table.devices and table.problems for table in result.tables)
    }
    if not names:
        raise InputError(f"{folder} holds no measurements; tune into it first.")
    if unknown := [name for name in problems if not any(name in each for each in names.values())]:
        raise InputError(f"{folder} has no problem {unknown[0]!r}; give a key or a label from results.json.")
    return {path: results[path] for path in names if not problems or names[path] & {*problems}}


def _spec(result: Result, choices: Choices) -> WorkerSpec:
    """For the first of the result's back ends that this machine has."""
    errors = []
    for table in result.tables:
        try:
            return worker_spec(table, choices)
        except UnavailableError as error:
            errors.append(f"The winners are for {table.devices[0].model}. {error}")
    raise UnavailableError(errors[0])


def _table_for(device: Device, result: Result) -> Result:
    tables = [table for table in result.tables if table.devices[0].backend == device.backend]
    return max(tables, key=lambda t: (t.devices[0].key == device.key, t.devices[0].model == device.model))
