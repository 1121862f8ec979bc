"""Which programs a result may name. A result can come from anyone, and measuring it again runs them."""

import contextlib
from pathlib import Path

from hotshape.errors import HotshapeError
from hotshape.files import cache_dir, write_whole
from hotshape.result import Result
from hotshape.task import digest

_PROGRAMS = ("library", "bench", "tuner")  # among a device's details


def remember_programs(result: Result) -> None:
    """This user has just run them here."""
    details = (device.details for table in result.tables for device in table.devices)
    for path in {str(each[name]) for each in details for name in _PROGRAMS if name in each}:
        with contextlib.suppress(OSError, HotshapeError):  # `verify` then asks for the path
            _mark(path).parent.mkdir(parents=True, exist_ok=True)
            write_whole(_mark(path), "")


def known_program(path: str | int | None) -> str | None:
    """The path, if this user has tuned with it and it is still there."""
    if isinstance(path, str) and _mark(path).exists() and Path(path).is_absolute() and Path(path).is_file():
        return path
    return None


def _mark(path: str) -> Path:
    return cache_dir() / "programs" / digest(path)
