"""One process's calls, in files that are whole at every moment: forked children run no `atexit`.

NAME.calls has a line of JSON for each thing that is said once, and NAME.cells the counts, in shared memory.
HOST@PID.asides has the spans of hotshape's own work. `hook/calls.py` reads them.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import mmap
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

CELLS = 8192  # the first counts what found no room
TAG_BIT = 1 << 15  # in the profiler's tags, above the numbers of the preloaded runtime's counters


class CallLog:
    """Without a folder, or once it cannot be written, nothing is kept."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        profiled = "HOTSHAPE_RECORD" in os.environ and "HOTSHAPE_EVENTS" in os.environ
        self.set_tag = getattr(ctypes.PyDLL(None), "hs_set_tag", None) if profiled else None
        self._begin()
        os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        self.cells = memoryview(bytearray(8)).cast("Q")
        self.cell_of: dict[tuple[CallCounter, str], int] = {}
        self._numbers: dict[CallCounter, int] = {}
        self._lines: Path | None = None
        self._lock = threading.RLock()

    def new_cell(self, counter: CallCounter, outcome: str) -> int:
        with self._lock:
            if (counter, outcome) not in self.cell_of:
                cell = len(self.cell_of) + 1
                if cell >= CELLS or not self.say(counter, {"cell": cell, "outcome": outcome}):
                    return 0
                self.cell_of[counter, outcome] = cell
            return self.cell_of[counter, outcome]

    def say(self, counter: CallCounter, line: dict[str, Any]) -> bool:
        with self._lock:
            if not self._folder or (counter not in self._numbers and len(self._numbers) >= CELLS):
                return False
            try:
                if counter not in self._numbers:
                    self._write({"of": len(self._numbers), **counter.description})
                    self._numbers[counter] = len(self._numbers)
                self._write({"of": self._numbers[counter], **line})
            except OSError as error:
                if not isinstance(error, FileNotFoundError):  # as when the program has outlived `run`
                    print(f"hotshape: calls are not counted, since {error}.", file=sys.stderr)
                self._folder = None
            return bool(self._folder)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """The profile leaves out the copies that the GPU makes meanwhile, and its idle time."""
        start_ns = time.time_ns()
        self._write_span(start_ns, 2**63 - 1)  # at once, since events are read while the program runs
        try:
            yield
        finally:
            self._write_span(start_ns, time.time_ns())

    def _write_span(self, start_ns: int, end_ns: int) -> None:
        if self._folder:
            path = f"{self._folder}/{os.uname().nodename}@{os.getpid()}.asides"
            with contextlib.suppress(OSError), open(path, "ab", opener=_private) as file:
                file.write(b"%d %d\n" % (start_ns, end_ns))

    def _write(self, line: dict[str, Any]) -> None:
        if self._lines is None:
            host, pid = os.uname().nodename, os.getpid()
            stem = f"{self._folder}/{host}@{pid}-{time.time_ns():x}"
            with open(f"{stem}.cells", "x+b", opener=_private) as file:
                os.posix_fallocate(file.fileno(), 0, 8 * CELLS)  # or a full disk would end us with SIGBUS
                self.cells = memoryview(mmap.mmap(file.fileno(), 8 * CELLS)).cast("Q")
            self._lines = Path(f"{stem}.calls")
            self._write({"host": host, "pid": pid, "python": sys.executable})
        with open(self._lines, "ab", opener=_private) as file:
            file.write(json.dumps(line).encode() + b"\n")


class CallCounter:
    def __init__(self, log: CallLog, description: dict[str, Any]) -> None:
        self._log = log
        self.description = description

    def run(self, outcome: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Count a call that returns, and tell the profiler whose kernels follow.

        `outcome` is "hit", "miss", "kept" where tuning chose the default, or why a winner was held back.
        """
        log = self._log
        cell = log.cell_of.get((self, outcome)) or log.new_cell(self, outcome)
        cells = log.cells
        if log.set_tag and cell:
            log.set_tag(TAG_BIT | cell)
        try:
            result = function(*args, **kwargs)
        finally:
            if log.set_tag:
                log.set_tag(0)
        cells[cell] += 1
        return result

    def note(self, note: Any) -> None:
        """JSON for the back end's `subject`. The piece bounds how many there are."""
        self._log.say(self, {"note": note})

    def checked(self, error: float) -> None:
        """A hit was computed both ways. `error` is a share of the tolerance, so above 1 they disagree."""
        self._log.say(self, {"error": error if error <= 1e30 else 1e30})


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
