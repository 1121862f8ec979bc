"""Writing files so that a reader sees the old one or the new one, never a part."""

import os
import secrets
from pathlib import Path

from hotshape.errors import HotshapeError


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
