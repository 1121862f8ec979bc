"""A run on local AMD GPUs: the clock cap, the search, and after it the settling of the override file."""

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from hotshape.backends.amd import clocks
from hotshape.backends.amd.hipblaslt import override
from hotshape.backends.amd.hipblaslt.backend import FAMILY, index_of
from hotshape.backends.amd.hipblaslt.entries import key_of, layout_of, related_count
from hotshape.backends.amd.hipblaslt.program import NAME, Installation, dialect_of, probe
from hotshape.backends.amd.hipblaslt.settling import Settling
from hotshape.backends.plugin import LocalRun
from hotshape.engine.session import Session, Stop
from hotshape.errors import InputError
from hotshape.records.problem import Origin, Problem
from hotshape.records.result import Result
from hotshape.records.settings import Settings
from hotshape.records.subject import Gemm
from hotshape.records.task import Task
from hotshape.store.database import Store
from hotshape.store.result_files import read_results
from hotshape.support.files import write_whole
from hotshape.workload.model import Entry, Workload

_MOST_RESERVED = 0.4  # of the budget, for settling
_SETTLING_STARTS = 8  # bench processes
_SETTLING_S, _SETTLING_REQUESTS = 4.0, 30  # guesses, for one problem
_SWIZZLED = (
    "With --swizzle-a these are other problems than the logged ones, defaults included: the winners "
    "hold only once the application stores A transposed and swizzled."
)


def tune(run: LocalRun, workload: Workload, settings: Settings) -> Result:
    options = run.options.amd
    if options.swizzle_a:
        workload = _swizzled(workload)
    bench = Path(run.specs[0].options["bench"])
    found = probe(bench, 0, options.bench_timeout_s)
    yaml_failure = dialect_of(bench, found).yaml_failure
    # One that cannot take the rows is refused before any work.
    _users_file(run.folder, found.revision)
    tasks = workload.tasks()
    reserved_s = min(_MOST_RESERVED * settings.budget_s, _settling_s(workload, found, bool(yaml_failure)))
    with run.open_session(workload, settings) as session:
        if yaml_failure:
            session.notice(
                f"With --yaml, {yaml_failure}. So every timing starts {NAME} anew, which is much slower; to "
                "avoid that, put its build's hipblaslt_gentest.py, hipblaslt_template.yaml and "
                "hipblaslt_common.yaml beside it, and install PyYAML for python3."
            )
        clocks.undo_abandoned(session.notice)
        numbers = [int(spec.device.partition(":")[2]) for spec in run.specs]
        with clocks.capped(numbers, session.notice) if options.lock_clocks else contextlib.nullcontext():
            tables, finished = _search_and_settle(session, tasks, _earlier_tables(run.folder), reserved_s)
        if not found.layout:
            session.notice("This hipBLASLt reads no override file; that takes ROCm 6.4 or later.")
        if tables and tables[0].measured:
            _update_users_file(run.folder, run.store, tables[0])
        return session.result([_labelled(table) for table in tables], tasks, finished)


def _earlier_tables(folder: Path) -> Sequence[Result]:
    try:
        return read_results(folder).tables
    except InputError:  # absent or damaged
        return ()


def _settling_s(workload: Workload, found: Installation, starts_each: bool) -> float:
    related = related_count((entry.problem for entry in workload.gemm_entries), found.layout)
    each_s = _SETTLING_S + starts_each * _SETTLING_REQUESTS * found.startup_s
    return _SETTLING_STARTS * found.startup_s + related * each_s if related and found.layout else 0.0


def _search_and_settle(
    session: Session, tasks: Sequence[Task], earlier: Sequence[Result], reserved_s: float
) -> tuple[list[Result], bool]:
    """The tables, and whether no work is left. A winner that settling finds wrong sends the search on."""
    while True:
        tables, stop = session.search(
            tasks, max(session.left_s - reserved_s, session.left_s / 2) if reserved_s else None
        )
        if not all(layout_of(table.devices[0]) for table in tables):
            return tables, stop is Stop.FINISHED
        settlings = [Settling(session, table, earlier) for table in tables]
        tables = [settling.settled_table() for settling in settlings]
        if session.left_s <= 0 or not any(settling.found_wrong_winner for settling in settlings):
            break
    if unsettled := sum(settling.unsettled for settling in settlings):
        session.notice(f"Override entries that were not checked in time: {unsettled}; run again to add them.")
    if dropped := sum(settling.not_picked for settling in settlings):
        session.notice(f"Override entries that the library did not pick were dropped: {dropped}.")
    return tables, stop is Stop.FINISHED and not unsettled


def _users_file(folder: Path, revision: str) -> tuple[Path, str] | None:
    """The file that HIPBLASLT_TUNING_FILE names and what it holds, unless it is the folder's own."""
    if not (name := os.environ.get("HIPBLASLT_TUNING_FILE")):
        return None
    if (path := Path(os.path.realpath(name))) == (folder / override.FILE_NAME).resolve():
        return None
    if not path.parent.is_dir():
        raise InputError(f"HIPBLASLT_TUNING_FILE names {name}, but there is no folder {path.parent}.")
    try:
        text = path.read_text(encoding="utf-8") if path.is_file() else ""
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {name}, which HIPBLASLT_TUNING_FILE names: {error}.") from error
    if path.is_dir() or (text.strip() and override.revision_of(text) != revision):
        raise InputError(
            f"HIPBLASLT_TUNING_FILE names {name}, which is no tuning file of hipBLASLt revision "
            f"{revision}; move it away or name another."
        )
    return path, text


def _update_users_file(folder: Path, store: Store, table: Result) -> None:
    """It gets the table's rows, and loses those whose solution is known to fail."""
    device, text = table.devices[0], override.override_text(table)
    if text and (earlier := _users_file(folder, device.versions["revision"])):
        faulty = {
            (key_of(task.gemm.problem, layout_of(device)), str(index_of(trial.candidate)))
            for trial in store.faults(device.key)
            if trial.candidate.family == FAMILY and (task := store.task(trial.task))
        }
        write_whole(earlier[0], override.merged_text(earlier[1], text, faulty))


def _labelled(table: Result) -> Result:
    swizzled = {row.key for row in table.gemm_rows if row.gemm.problem.swizzle_a}
    rows = (replace(p, label=f"{p.label} swizzled") if p.key in swizzled else p for p in table.problems)
    return replace(table, problems=tuple(rows))


def _swizzled(workload: Workload) -> Workload:
    calls: Counter[Problem] = Counter()
    origins: dict[Problem, Origin] = {}
    for entry in workload.gemm_entries:
        old = entry.problem
        stride = old.m * old.k if old.stride_a else 0
        problem = replace(old, trans_a="T", lda=old.k, stride_a=stride, swizzle_a=True)
        calls[problem] += entry.calls
        origins.setdefault(problem, entry.origin)
    entries = (Entry(Gemm(problem, origins[problem]), count) for problem, count in calls.items())
    return replace(workload.with_gemms(entries), notes=(*workload.notes, _SWIZZLED))
