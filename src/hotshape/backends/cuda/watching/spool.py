"""The files in which a running program's events wait to be read (runtime/preload/events.c)."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np


def drain(folder: Path, kind: str, record: np.dtype, ended: bool) -> Iterator[tuple[str, np.ndarray]]:
    """Each file's process and records, in order. It is deleted, which lets the process write another.

    Until the program has `ended`, a process's last file may still grow, and is left.
    """
    files: dict[str, dict[int, Path]] = defaultdict(dict)
    for path in folder.glob(f"*.{kind}"):
        process, place, _ = path.name.rsplit(".", 2)
        files[process][int(place)] = path
    for process, numbered in files.items():
        for number in sorted(numbered)[: None if ended else -1]:
            with contextlib.suppress(FileNotFoundError):
                content = numbered[number].read_bytes()
                numbered[number].unlink()
                if count := len(content) // record.itemsize:  # a killed process may leave half a record
                    yield process, np.frombuffer(content, record, count)
