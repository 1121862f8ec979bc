"""A tuner with the files that it needs, for a machine that shares no file system with ours."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from hotshape.backends.source.code import Code
from hotshape.backends.source.tuners import BUILT_IN
from hotshape.errors import InputError, UnavailableError
from hotshape.support.digests import digest
from hotshape.support.files import cache_dir, write_whole


class TunerBundle(msgspec.Struct, frozen=True):
    """The files keep their places relative to each other. A built-in tuner needs none."""

    tuner: str
    files: dict[str, bytes] = {}

    @classmethod
    def of(cls, code: Code) -> "TunerBundle":
        """Raises InputError."""
        if code.file.parent == BUILT_IN:
            return cls(code.file.name)
        paths = {Path(os.path.normpath(path)) for path in (*code.files, *_modules_in(code.file.parent))}
        root = os.path.commonpath([path.parent for path in paths])
        try:
            files = {str(path.relative_to(root)): path.read_bytes() for path in sorted(paths)}
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
        return cls(str(code.file.relative_to(root)), files)

    def unpack(self) -> Path:
        """The tuner's file on this machine. Raises HotshapeError."""
        if not self.files:
            return BUILT_IN / self.tuner
        folder = cache_dir() / "tuners" / digest(self.files)
        for name, content in self.files.items():
            try:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise UnavailableError(
                    f"Cannot write {folder}: {error.strerror}; set HOTSHAPE_CACHE."
                ) from error
            write_whole(folder / name, content)
        return folder / self.tuner


def _modules_in(folder: Path) -> Iterator[Path]:
    """Those that were imported from the folder itself, and not from an environment somewhere inside it."""
    for name, module in list(sys.modules.items()):
        stem = folder.joinpath(*name.split("."))
        for path in (f"{stem}.py", f"{stem}/__init__.py"):
            if getattr(module, "__dict__", {}).get("__file__") == path:
                yield Path(path)
