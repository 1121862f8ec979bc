"""Count the calls in hipBLASLt's logs, and give their disk space back while the program still writes them.

The logs are plain files, since a pipe would block or kill a program that outlives its reader. The collector
is this file run as a script, so it imports only the standard library. It lives as long as the program's
last descendant.
"""

import contextlib
import ctypes
import dataclasses
import fcntl
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import BinaryIO

_ERRORS_AND_BENCH_LINES = "33"
_CALL = re.compile(rb"hipblaslt-bench( .*)\n")
_REFUSAL = b"override file git version are not the same"
_COUNTS_NAME = "hipblaslt-counts.json"
_POLL_S = 0.2
_UNREAD_BYTES = 4 * 2**20  # in all logs together, before they are read
_DISTINCT_LINES = 2**16
# A process on another machine looks as if it had ended, so logs are deleted only when there are many.
_KEPT_LOGS = 64
_PUNCH_HOLE = 3  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE


@dataclasses.dataclass
class LoggedCalls:
    """What has been read of a folder's logs. Calls are counted by the arguments on their line."""

    calls: dict[str, int] = dataclasses.field(default_factory=dict)
    calls_without_file: dict[str, int] = dataclasses.field(default_factory=dict)  # the library refused it
    overflow: int = 0  # calls that came after the counters were full
    processes: int = 0
    # Of the logs that still exist, by name.
    offsets: dict[str, int] = dataclasses.field(default_factory=dict)
    calling: list[str] = dataclasses.field(default_factory=list)  # those counted in `processes`
    refusing: list[str] = dataclasses.field(default_factory=list)


def variables(folder: Path) -> dict[str, str]:
    return {
        "HIPBLASLT_LOG_MASK": _ERRORS_AND_BENCH_LINES,
        "HIPBLASLT_LOG_FILE": str(folder.absolute() / "hipblaslt-%i.log"),
    }


def start_collector(folder: Path) -> "subprocess.Popen[bytes]":
    """Call `communicate` on it when the program has ended. That returns at once, descendants or not."""
    return subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, folder.absolute()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if not name.startswith("HIPBLASLT_")},
        cwd="/",
        start_new_session=True,
    )


def collect(folder: Path, keep: set[str] | None = None) -> LoggedCalls:
    """Add the new lines to the folder's counts, and free them. With `keep`, old logs not in it may go."""
    path = folder / _COUNTS_NAME
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # a read-only folder is only read
            fcntl.flock(held.enter_context((folder / ".hipblaslt.lock").open("ab")), fcntl.LOCK_EX)
        try:
            counted = LoggedCalls(**json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError):
            counted = LoggedCalls()
        logs = _logs(folder)
        for log in logs:
            with log.open("rb") as file:
                _read(file, log.name, counted)
        ended = [log for log in logs if keep is not None and log.name not in keep][:-_KEPT_LOGS]
        with contextlib.suppress(OSError):  # nothing is freed unless its count is saved
            for log in ended:
                counted.offsets.pop(log.name, None)
            counted.calling = [name for name in counted.calling if name in counted.offsets]
            counted.refusing = [name for name in counted.refusing if name in counted.offsets]
            partial = path.with_suffix(".partial")
            partial.write_text(json.dumps(vars(counted)), encoding="utf-8")
            partial.replace(path)
            for log in ended:
                log.unlink()
            for log in logs:
                if counted.offsets.get(log.name):
                    _free(log, counted.offsets[log.name])
    return counted


def _logs(folder: Path) -> list[Path]:
    """The one that has been silent longest comes first."""
    logs = [path for path in folder.iterdir() if re.fullmatch(r"hipblaslt-\d+\.log", path.name)]
    return sorted((log for log in logs if log.is_file() and not log.is_symlink()), key=os.path.getmtime)


def _read(file: BinaryIO, name: str, counted: LoggedCalls) -> None:
    """Whole lines only, and no further than the file reached at the start."""
    size, offset = os.fstat(file.fileno()).st_size, counted.offsets.get(name, 0)
    if 0 < size < offset:  # a new process with the same id has begun it again
        offset = 0
    file.seek(offset)
    while offset < size and (text := b"".join(file.readlines(_UNREAD_BYTES))):
        if _REFUSAL in text and name not in counted.refusing:
            counted.refusing.append(name)
        calls = counted.calls_without_file if name in counted.refusing else counted.calls
        lines = Counter(_CALL.findall(text))
        for line, count in lines.items():
            if (arguments := line.decode("utf-8", "replace")) in calls or len(calls) < _DISTINCT_LINES:
                calls[arguments] = calls.get(arguments, 0) + count
            else:
                counted.overflow += count
        offset += text.rfind(b"\n") + 1
        counted.offsets[name] = offset
        if lines and name not in counted.calling:
            counted.calling.append(name)
            counted.processes += 1
        if not text.endswith(b"\n"):
            break


def _free(log: Path, size: int) -> None:
    with log.open("r+b") as file:
        if ctypes.CDLL(None).fallocate(file.fileno(), _PUNCH_HOLE, ctypes.c_int64(0), ctypes.c_int64(size)):
            # Before version 4.2, NFS cannot punch holes. Lines that have just arrived then go uncounted.
            file.truncate(0)


def _descendants(folder: Path, known: set[int]) -> set[int]:
    """The processes that log into `folder`, or may yet.

    A server that sets its title overwrites its environment, so it is also told by its parent or its open log.
    """
    variable = os.fsencode(f"HIPBLASLT_LOG_FILE={variables(folder)['HIPBLASLT_LOG_FILE']}")
    found = set()
    for entry in Path("/proc").glob("[0-9]*"):
        process, log = int(entry.name), folder / f"hipblaslt-{entry.name}.log"
        with contextlib.suppress(OSError, ValueError):
            state, parent = (entry / "stat").read_bytes().rpartition(b") ")[2].split()[:2]
            if state != b"Z" and (
                process in known
                or int(parent) in known
                or variable in (entry / "environ").read_bytes().split(b"\0")
                or (log.exists() and log.resolve() in _open_files(process))
            ):
                found.add(process)
    return found


def _open_files(process: int) -> list[Path]:
    try:
        return [link.resolve() for link in Path(f"/proc/{process}/fd").iterdir()]
    except OSError:
        return []


def _logs_in_use(processes: set[int]) -> set[str]:
    """By name. A forked child goes on writing its parent's log."""
    inherited = {path.name for process in processes for path in _open_files(process)}
    return inherited | {f"hipblaslt-{process}.log" for process in processes}


def _is_due(folder: Path) -> bool:
    logs, counts = _logs(folder), folder / _COUNTS_NAME
    used_bytes = sum(log.stat().st_blocks * 512 for log in logs)
    # Saving the counts must not cost more than reading the lines.
    limit_bytes = max(_UNREAD_BYTES, counts.stat().st_size if counts.exists() else 0)
    return used_bytes > limit_bytes or len(logs) > 2 * _KEPT_LOGS


def _serve(folder: Path) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the program may take long to obey the same signal
    with (folder / ".lock").open("a+b") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)  # keeps the folder: without it the library would log to stderr
        processes, run_has_ended, searched = set[int](), False, 0.0
        while True:
            ends_now = bool(select.select([] if run_has_ended else [sys.stdin], [], [], _POLL_S)[0])
            run_has_ended |= ends_now
            with contextlib.suppress(OSError):
                due = _is_due(folder)
                if due or ends_now or time.monotonic() > searched + 10 * _POLL_S:
                    processes, searched = _descendants(folder, processes), time.monotonic()
                if due:
                    collect(folder, _logs_in_use(processes))
            # Twice, since a process may fork and end while /proc is being read.
            if run_has_ended and not processes and not (processes := _descendants(folder, processes)):
                collect(folder)
                return
            if ends_now:
                os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # lets `run` go on


if __name__ == "__main__" and os.fork() == 0:
    _serve(Path(sys.argv[1]))
