"""What earlier runs tried. It serves as advice, and never as a timing."""

import contextlib
import shutil
import sqlite3
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hotshape.errors import InputError
from hotshape.records.space import Candidate, Value
from hotshape.records.task import Task
from hotshape.records.trial import Trial, Verdict
from hotshape.store import database
from hotshape.store.result_files import JSON_NAME, STORE_NAME, read_results
from hotshape.store.retirements import read_retirements, write_retirements

_MOST_TRIALS = 200_000  # from one folder, which bounds the time and the memory that advice takes


class Experience(NamedTuple):
    """Of one task on one kind of device."""

    task: Task
    trials: Collection[Trial]
    winner: Candidate | None


def own_history(store: database.Store, tasks: Sequence[Task], device_key: str) -> Iterator[Experience]:
    """All in the run's own folder that is not resumed: other devices, versions and tasks."""
    if store.was_empty:  # it was damaged, or results.json came alone
        with contextlib.suppress(InputError):
            yield from _winners(store.folder, tasks)
    with database.explained(store.path, InputError):
        yield from _experiences(store.connection, tasks, resumed=device_key)


def read_history(path: Path, tasks: Sequence[Task], own: database.Store) -> Iterator[Experience]:
    """From a result folder, which is left as it is. Raises InputError if it is none."""
    folder = _folder_of(path)
    stored = folder / STORE_NAME
    try:
        if stored.is_file():
            if not stored.samefile(own.path):
                with read_only(stored) as db:
                    yield from _experiences(db, tasks)
        elif (folder / JSON_NAME).is_file():
            yield from _winners(folder, tasks)
        else:
            cause = "it holds no results" if path.exists() else "it does not exist"
            raise InputError(f"Cannot warm-start from {path}: {cause}. Give a folder that `tune` wrote.")
    except OSError as error:
        raise InputError(f"Cannot warm-start from {path}: {error.strerror}. Give another folder.") from error


def adopt_retirements(path: Path, own: database.Store) -> None:
    """A winner that was retired there would be the first advice, and its fault may show only in a program."""
    if retirements := read_retirements(_folder_of(path)):
        write_retirements(own.folder, retirements)
        own.retire(retirements)


def _folder_of(path: Path) -> Path:
    return path.parent if path.name in (STORE_NAME, JSON_NAME) and path.is_file() else path


@contextlib.contextmanager
def read_only(path: Path) -> Iterator[sqlite3.Connection]:
    """Another run's store. Raises InputError if it cannot be read, or is a newer release's."""
    log = path.with_name(f"{path.name}-wal")
    with database.explained(path, InputError), contextlib.ExitStack() as stack:
        address = f"{path.absolute().as_uri()}?immutable=1"
        if log.exists():  # its run was killed or is going on, and reading the log would write beside it
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for each in (path, log):
                shutil.copyfile(each, scratch / each.name)
            address = (scratch / path.name).as_uri()
        db = stack.enter_context(contextlib.closing(sqlite3.connect(address, uri=True)))
        database.checked_version(db, path)
        yield db


def _experiences(db: sqlite3.Connection, tasks: Sequence[Task], resumed: str = "") -> Iterator[Experience]:
    """Oldest first. Of a very large store, the tasks that got the most trials."""
    keys, kinds = {task.key for task in tasks}, {task.kind for task in tasks if task.kind}
    groups = db.execute(
        "SELECT device, task, max(id), count(*) AS size FROM records GROUP BY device, task ORDER BY size DESC"
    )
    chosen, room = [], _MOST_TRIALS
    for device, key, last, size in groups.fetchall():
        if room > 0 and not (key in keys and device == resumed):
            for task in database.stored_tasks(db, key):
                if key in keys or task.kind in kinds:
                    chosen.append((last, device, task))
                    room -= size
    for _, device, task in sorted(chosen):
        trials, winner = dict[Candidate, Trial](), None
        for record in database.task_records(db, device, task.key):
            if isinstance(record, Trial):
                trials[record.candidate] = record
                winner = None if record.candidate == winner else winner  # it has failed since
            elif isinstance(record, Verdict) and record.accepted:
                winner = record.candidate
        yield Experience(task, trials.values(), winner)


def _winners(folder: Path, tasks: Sequence[Task]) -> Iterator[Experience]:
    """A results.json alone still has the winners of the very same tasks."""
    by_key = {task.key: task for task in tasks}
    for problem in (row for table in read_results(folder).tables for row in table.problems):
        winner = problem.winner
        if winner and problem.key in by_key and all(isinstance(v, Value) for v in winner.params.values()):
            yield Experience(by_key[problem.key], (), Candidate.of(winner.family, winner.params))
