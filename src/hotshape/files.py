"""Paths, and writing files so that a reader sees the old one or the new one, never a part."""

import os
import secrets
from collections.abc import Sequence
from pathlib import Path

from hotshape.errors import HotshapeError

StrPath = str | os.PathLike[str]


def as_paths(given: StrPath | Sequence[StrPath]) -> list[Path]:
    """A string is one path, though it would pass for a sequence of them."""
    return [Path(path) for path in ([given] if isinstance(given, str | os.PathLike) else given)]


def write_whole(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise HotshapeError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        if partial.exists():
            partial.unlink()


def cache_dir() -> Path:
    """Where compiled code is kept between runs. Deleting it costs only time."""
    if chosen := os.environ.get("HOTSHAPE_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hotshape"
