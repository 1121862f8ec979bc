"""Everything measured, in the order that it arrived. A later run replays it and goes on from there."""

import contextlib
import itertools
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar

import msgspec

from hotshape.device import Device
from hotshape.errors import HotshapeError, InputError
from hotshape.folders import held
from hotshape.store.result_files import check_replaceable
from hotshape.store.salvage import PAGE_BYTES, surviving_rows
from hotshape.task import Task
from hotshape.trial import Outline, Record

T = TypeVar("T")

FILE_NAME = "store.sqlite"
VERSION = 1
# A device has a row under its key, and another under its key and its id.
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
_RECORDS: "msgspec.json.Decoder[Record]" = msgspec.json.Decoder(Record)
_OUTLINES: "msgspec.json.Decoder[Outline]" = msgspec.json.Decoder(Outline)
_UNREADABLE = (msgspec.DecodeError, UnicodeError)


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
    except (sqlite3.Error, OSError, UnicodeError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            remedy = "What it holds is safe; make room on that disk and run the same command again"
        else:
            remedy = "Mend that, or choose another folder"
        raise kind(f"Cannot use {path}: {error}. {remedy}.") from error


def decoded(decoder: "msgspec.json.Decoder[T]", bodies: Iterable[bytes]) -> Iterator[T]:
    """A damaged row is passed over, and so measured again."""
    for body in bodies:
        try:
            value = decoder.decode(body)
        except _UNREADABLE:
            continue
        yield value


def bodies(db: sqlite3.Connection, rows: str, *arguments: Any) -> Iterator[bytes]:
    return (body or b"" for (body,) in db.execute(f"SELECT CAST(body AS BLOB) FROM {rows}", arguments))


def stored(db: sqlite3.Connection, table: str, kind: type[T]) -> Iterator[T]:
    return decoded(msgspec.json.Decoder(kind), bodies(db, table))


def is_whole(db: sqlite3.Connection) -> bool:
    tables = {name for (name,) in db.execute("SELECT CAST(name AS BLOB) FROM sqlite_master")}
    complete = tables >= {b"devices", b"tasks", b"records"}
    return complete and db.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok"


def task_records(db: sqlite3.Connection, device_key: str, task_key: str) -> list[Record]:
    rows = bodies(db, "records WHERE device = ? AND task = ? ORDER BY id", device_key, task_key)
    return list(decoded(_RECORDS, rows))


class Store:
    """The one writer of a result folder. A damaged store is mended, and `notices` says so."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self.notices: list[str] = []
        with contextlib.ExitStack() as opened, explained(self.path, InputError):
            opened.enter_context(held(folder))
            if not all(os.access(path, os.W_OK) for path in (folder, self.path) if path.exists()):
                raise InputError(f"Cannot write in {folder}: it is read-only; allow that or choose another.")
            check_replaceable(folder)
            for leftover in itertools.chain(folder.glob(".re*.partial"), folder.glob(".store.*")):
                leftover.unlink()
            if not self._is_sound():
                self._mend()
            self.connection = opened.enter_context(_connected(self.path))
            self._opened = opened.pop_all()

    def __enter__(self) -> "Store":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._opened.close()

    def register(self, device: Device, tasks: Iterable[Task]) -> None:
        with explained(self.path), self.connection:
            _register(self.connection, [device], tasks)

    def devices(self, device_key: str) -> dict[str, Device]:
        """By id, all of that kind that have worked on this folder."""
        with explained(self.path, InputError):
            found = stored(self.connection, "devices", Device)
            return {device.id: device for device in found if device.key == device_key}

    def append(self, device_key: str, records: Iterable[Record]) -> None:
        """Once this returns, the records outlive the process."""
        with explained(self.path), self.connection:
            _append(self.connection, ((None, device_key, record) for record in records))

    def records(self, device_key: str, task_key: str | None = None) -> Iterator[Record]:
        with explained(self.path, InputError):
            if task_key is not None:
                yield from task_records(self.connection, device_key, task_key)
                return
            rows = bodies(self.connection, "records WHERE device = ? ORDER BY id", device_key)
            yield from decoded(_RECORDS, rows)

    def outlines(self, device_key: str, task_key: str) -> list[Outline]:
        """A task's records, read several times faster by leaving its trials' candidates undecoded."""
        with explained(self.path, InputError):
            rows = self.connection.execute(
                "SELECT CAST(body AS BLOB) FROM records WHERE device = ? AND task = ? ORDER BY id",
                (device_key, task_key),
            ).fetchall()
        try:
            return [_OUTLINES.decode(body) for (body,) in rows]
        except _UNREADABLE:
            return list(decoded(_OUTLINES, (body for (body,) in rows)))

    def _is_sound(self) -> bool:
        try:
            with _connected(self.path) as db:
                return is_whole(db)
        except UnicodeError:  # in the message about a damaged schema
            return False
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
                return False
            raise

    def _mend(self) -> None:
        """The damaged file stays in its place until the new one is whole, and is then kept beside it."""
        fresh = self.path.with_name(f".{FILE_NAME}")
        with _connected(fresh) as db, db:
            for row_id, columns in surviving_rows(self.path):
                if len(columns) == 5:
                    device_key = columns[1].decode(errors="replace")
                    _append(db, ((row_id, device_key, each) for each in decoded(_RECORDS, columns[4:])))
                elif len(columns) == 2:
                    devices = decoded(msgspec.json.Decoder(Device), columns[1:])
                    _register(db, devices, decoded(msgspec.json.Decoder(Task), columns[1:]))
            (count,) = db.execute("SELECT count(*) FROM records").fetchone()
        names = (self.path.with_name(f"damaged-{number}.sqlite") for number in itertools.count(1))
        kept = next(name for name in names if not name.exists())
        if (log := self.path.with_name(f"{FILE_NAME}-wal")).exists():
            log.replace(kept.with_name(f"{kept.name}-wal"))
        try:
            kept.hardlink_to(self.path)
        except OSError:
            self.path.replace(kept)
        fresh.replace(self.path)
        self.notices.append(
            f"{self.path} was damaged. {count} records were rescued, and the old file is kept as {kept.name}."
        )


@contextlib.contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(path)) as db:
        # Exclusive locking keeps the log's index in memory, so this also works on a network file system.
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        version = checked_version(db, path)
        db.execute(f"PRAGMA page_size = {PAGE_BYTES}")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        if version == 0:
            db.executescript(_SCHEMA)
        yield db


def _register(db: sqlite3.Connection, devices: Iterable[Device], tasks: Iterable[Task]) -> None:
    rows = ((key, _text(each)) for each in devices for key in (each.key, f"{each.key} {each.id}"))
    db.executemany("INSERT OR REPLACE INTO devices VALUES (?, ?)", rows)
    db.executemany("INSERT OR REPLACE INTO tasks VALUES (?, ?)", ((task.key, _text(task)) for task in tasks))


def _append(db: sqlite3.Connection, rows: Iterable[tuple[int | None, str, Record]]) -> None:
    db.executemany(
        "INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?, ?)",
        ((row_id, key, record.task, time.time(), _text(record)) for row_id, key, record in rows),
    )
