"""Paths, and writing files so that a reader sees the old one or the new one, never a part."""

import contextlib
import os
import re
import secrets
import stat
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hotshape.errors import HotshapeError

StrPath = str | os.PathLike[str]


def as_paths(given: StrPath | Sequence[StrPath]) -> list[Path]:
    """A string is one path, though it would pass for a sequence of them."""
    return [Path(path) for path in ([given] if isinstance(given, str | os.PathLike) else given)]


def write_whole(path: Path, content: str | bytes) -> None:
    """Follows a symbolic link, writes into a stream, and keeps the mode of a file that it replaces."""
    data = content.encode() if isinstance(content, str) else content
    try:
        if is_stream(path):
            with path.open("ab") as stream:
                stream.write(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise HotshapeError(f"Cannot write {path}: {error.strerror}.") from error


def is_stream(path: Path) -> bool:
    """A FIFO, a device, or an open descriptor such as /dev/stdout, whatever that is redirected to."""
    if re.fullmatch(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+", str(path)):
        return True
    try:
        return stat.S_IFMT(path.stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR)
    except OSError:
        return False


def _replace(path: Path, data: bytes) -> None:
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    partial = path.parent / f".{path.name[:50]}.{secrets.token_hex(4)}.partial"
    try:
        partial.touch(0o600 if old else 0o666, exist_ok=False)
        with partial.open("wb") as file:
            if old:
                with contextlib.suppress(OSError):  # only root may give a file away
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                with contextlib.suppress(OSError):  # some file systems have no modes
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def cache_dir() -> Path:
    """Where compiled code is kept between runs. A container's home is often read-only, or missing."""
    usual = usual_cache_dir()
    with contextlib.suppress(OSError):
        usual.mkdir(parents=True, exist_ok=True)
    if os.environ.get("HOTSHAPE_CACHE") or os.access(usual, os.W_OK):
        return usual
    return private_temporary_dir() or usual


def usual_cache_dir() -> Path:
    if chosen := os.environ.get("HOTSHAPE_CACHE"):
        return Path(chosen).absolute()
    home = Path("/", os.path.expanduser("~"))  # noqa: PTH111  # Path.home() raises for a user without one
    return Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache") / "hotshape"


def private_temporary_dir() -> Path | None:
    """The same in every run. None if someone else could write there, since it holds code that we run."""
    with contextlib.suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"hotshape-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if found.st_uid == os.getuid() and not found.st_mode & 0o077:
            return folder
    return None
