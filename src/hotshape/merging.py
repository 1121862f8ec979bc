"""Join result folders, such as those of separate machines, into one."""

import contextlib
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from hotshape.device import Device
from hotshape.errors import InputError
from hotshape.files import StrPath, as_paths
from hotshape.ranges.rows import totals
from hotshape.result import Result, Status, TaskResult
from hotshape.space import Candidate
from hotshape.store import database
from hotshape.store.history import read_only
from hotshape.store.result_files import JSON_NAME, read_results, write_results
from hotshape.task import Task
from hotshape.trial import Baseline, Outcome, Record, Trial, Verdict

# Of two rows for one problem, the one that knows more is kept.
_KNOWLEDGE = (
    Status.OUT_OF_BUDGET,
    Status.BELOW_THRESHOLD,
    Status.UNSUPPORTED,
    Status.FAILED,
    Status.DEFAULT_KEPT,
    Status.IMPROVED,
)
_DISQUALIFYING = (Outcome.WRONG, Outcome.CRASHED, Outcome.TIMED_OUT)
_CHOSEN = (
    "Where several folders had a winner, the one with the highest lower bound on its speed-up was kept; "
    "between near equals that choice can flatter, by about the width of the interval."
)


class _Source(NamedTuple):
    folder: Path
    result: Result
    db: sqlite3.Connection | None


def merge(folders: StrPath | Sequence[StrPath], out: StrPath) -> Result:
    """Write the joined results and store to `out`, whose own results count as one more folder's.

    The other folders are left as they are, and merging one twice changes nothing. Raises HotshapeError.
    """
    given, target = as_paths(folders), Path(out)
    others = [path for path in given if path.resolve() != target.resolve()]
    with contextlib.ExitStack() as opened:
        sources = [_Source(path, read_results(path), opened.enter_context(_stored(path))) for path in others]
        has_own = len(others) < len(given) or (target / JSON_NAME).exists()
        own = [read_results(target)] if has_own else []
        if not any(result.devices for result in (*own, *(source.result for source in sources))):
            raise InputError("None of the folders has measurements; give some that `tune` wrote.")
        store = opened.enter_context(database.Store(target))
        result = _merged([*(_Source(target, each, None) for each in own), *sources], store)
        write_results(target, result)
    return result


@contextlib.contextmanager
def _stored(folder: Path) -> Iterator[sqlite3.Connection | None]:
    path = folder / database.FILE_NAME
    with contextlib.ExitStack() as opened:
        db = None
        if path.is_file():
            with database.explained(path, InputError):
                db = opened.enter_context(read_only(path))
                database.checked_version(db, path)
                if not database.is_whole(db):
                    raise InputError(f"{path} is damaged; run `tune` into that folder again to mend it.")
        yield db


def _merged(sources: Sequence[_Source], store: database.Store) -> Result:
    kinds: dict[str, list[tuple[Path, Result]]] = defaultdict(list)
    for source in sources:
        if source.db:
            with database.explained(source.folder / database.FILE_NAME, InputError):
                _copy(source.db, store)
        for table in source.result.tables:
            if table.devices:
                kinds[table.devices[0].key].append((source.folder, table))
    notices = list(store.notices)
    first, *others = (_table(key, tables, store, notices) for key, tables in kinds.items())
    return replace(first, notices=tuple(dict.fromkeys(notices)), other_models=tuple(others))


def _copy(db: sqlite3.Connection, store: database.Store) -> None:
    tasks = list(database.stored(db, "tasks", Task))
    for device in database.stored(db, "devices", Device):
        store.register(device, tasks)
        tasks = []
    for device_key, task_key in db.execute("SELECT DISTINCT device, task FROM records").fetchall():
        known = list(store.records(device_key, task_key))
        store.append(device_key, _news(known, database.task_records(db, device_key, task_key)))


def _news(known: Sequence[Record], offered: Sequence[Record]) -> Iterator[Record]:
    """A timing replaces nothing, and so never hides a failure that was met elsewhere."""
    tried = {record.candidate: record.outcome for record in known if isinstance(record, Trial)}
    timed = any(isinstance(record, Baseline) and record.us for record in known)
    others = [record for record in known if not isinstance(record, Trial)]
    for record in offered:
        if isinstance(record, Trial):
            earlier = tried.get(record.candidate)
            if earlier is None or (earlier is Outcome.OK and record.outcome in _DISQUALIFYING):
                yield record
        elif record not in others and not (timed and isinstance(record, Baseline)):
            yield record


def _table(
    key: str, tables: Sequence[tuple[Path, Result]], store: database.Store, notices: list[str]
) -> Result:
    devices: dict[str, Device] = {}
    offers: dict[str, list[TaskResult]] = defaultdict(list)
    for folder, table in tables:
        names = {device.id: _admit(device, folder, devices) for device in table.devices}
        for row in table.problems:
            winner = row.winner and replace(
                row.winner, device=names.get(row.winner.device, row.winner.device)
            )
            offers[row.key].append(replace(row, winner=winner))
    rows = [_best(key, each, store, notices) for each in offers.values()]
    weights_us = [row.before_us for row in rows]
    total_us, (speedup, speedup_ci) = sum(weights_us), totals(rows)
    shared = (
        replace(row, share=us / total_us if us else None) for row, us in zip(rows, weights_us, strict=True)
    )
    if tables[0][1].devices[0].backend == "hipblaslt":
        notices.append("No override file was written; `tune` into this folder settles and writes one.")
    return Result(
        devices=tuple(devices.values()),
        elapsed_s=max(table.elapsed_s for _, table in tables),
        budget_s=max(table.budget_s for _, table in tables),
        speedup=speedup,
        speedup_ci=speedup_ci,
        merged=True,
        problems=tuple(shared),
    )


def _admit(device: Device, folder: Path, devices: dict[str, Device]) -> str:
    """Its name in the joined table, where two machines may each have brought a cuda:0."""
    name = device.id
    while devices.setdefault(name, replace(device, id=name)).details != device.details:
        name = f"{folder.resolve().name}/{name}"
    return name


def _best(
    device_key: str, rows: Sequence[TaskResult], store: database.Store, notices: list[str]
) -> TaskResult:
    records = list(store.records(device_key, rows[0].key))
    trials = {record.candidate: record for record in records if isinstance(record, Trial)}
    fallen = [candidate for candidate, trial in trials.items() if trial.outcome in _DISQUALIFYING]
    standing = [_withdrawn(row) if any(_won(row, each) for each in fallen) else row for row in rows]
    best = max(standing, key=lambda row: (_KNOWLEDGE.index(row.status), row.speedup_ci or (0, 0)))
    if len({row.speedup_ci for row in standing if row.winner}) > 1:
        notices.append(_CHOSEN)
    # A later `tune` takes the last accepted verdict for the winner, which has to be this one.
    accepted = [record for record in records if isinstance(record, Verdict) and record.accepted]
    its = [each for each in accepted if each.comparison and each.comparison.speedup_ci == best.speedup_ci]
    if its and its[-1] != accepted[-1]:
        store.append(device_key, its[-1:])
    failures = Counter(str(trial.outcome) for trial in trials.values() if trial.outcome is not Outcome.OK)
    counted = replace(best, trials=len(trials), failures=dict(failures)) if trials else best
    return replace(counted, calls=max(row.calls for row in rows))


def _won(row: TaskResult, candidate: Candidate) -> bool:
    return bool(row.winner and (row.winner.family, row.winner.params) == (candidate.family, candidate.values))


def _withdrawn(row: TaskResult) -> TaskResult:
    return replace(
        row,
        status=Status.DEFAULT_KEPT,
        reason="its winner failed on an equal device",
        tuned_us=row.default_us,
        speedup=1.0,
        speedup_ci=None,
        verified=False,
        error=None,
        winner=None,
        token_range=None,
    )
