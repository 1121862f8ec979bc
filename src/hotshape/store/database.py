"""Everything measured, in the order that it arrived. A later run replays it and goes on from there."""

import contextlib
import fcntl
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import TracebackType

import msgspec

from hotshape.device import Device
from hotshape.errors import HotshapeError, InputError
from hotshape.task import Task
from hotshape.trial import Record

FILE_NAME = "store.sqlite"
VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE devices (key TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE tasks (key TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE records (
    id INTEGER PRIMARY KEY, device TEXT NOT NULL, task TEXT NOT NULL, at REAL NOT NULL, body TEXT NOT NULL
);
CREATE INDEX records_by_task ON records (device, task);
PRAGMA user_version = {VERSION};
COMMIT;
"""
decode_record = msgspec.json.Decoder(Record).decode


def _text(record: object) -> str:
    return msgspec.json.encode(record).decode()


def checked_version(db: sqlite3.Connection, path: Path) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise InputError(f"{path} has format {version}, from a newer hotshape; upgrade to use it.")
    return version


@contextlib.contextmanager
def explained(path: Path, kind: type[HotshapeError] = HotshapeError) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, msgspec.DecodeError) as error:
        raise kind(f"Cannot use {path}: {error}. Mend that, or choose another folder.") from error


class Store:
    """The one writer of a result folder."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        with contextlib.ExitStack() as opened:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                lock = opened.enter_context((folder / ".lock").open("a"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"Another run is writing to {folder}; wait for it or choose another."
                ) from None
            except OSError as error:
                raise InputError(f"Cannot use {folder} for results: {error.strerror}.") from error
            with explained(self.path, InputError):
                self.connection = opened.enter_context(contextlib.closing(sqlite3.connect(self.path)))
                self._prepare()
            self._opened = opened.pop_all()

    def __enter__(self) -> "Store":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._opened.close()

    def register(self, device: Device, tasks: Iterable[Task]) -> None:
        with explained(self.path), self.connection:
            self.connection.execute(
                "INSERT OR REPLACE INTO devices VALUES (?, ?)", (device.key, _text(device))
            )
            rows = ((task.key, _text(task)) for task in tasks)
            self.connection.executemany("INSERT OR REPLACE INTO tasks VALUES (?, ?)", rows)

    def append(self, device_key: str, records: Iterable[Record]) -> None:
        """Once this returns, the records outlive the process."""
        rows = [(device_key, record.task, time.time(), _text(record)) for record in records]
        with explained(self.path), self.connection:
            self.connection.executemany(
                "INSERT INTO records (device, task, at, body) VALUES (?, ?, ?, ?)", rows
            )

    def records(self, device_key: str) -> Iterator[Record]:
        with explained(self.path, InputError):
            for (body,) in self.connection.execute(
                "SELECT body FROM records WHERE device = ? ORDER BY id", (device_key,)
            ):
                yield decode_record(body)

    def _prepare(self) -> None:
        version = checked_version(self.connection, self.path)
        # Exclusive locking keeps the log's index in memory, so this also works on a network file system.
        self.connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        self.connection.execute("PRAGMA journal_mode = WAL")
        self.connection.execute("PRAGMA synchronous = NORMAL")
        if version == 0:
            self.connection.executescript(_SCHEMA)
