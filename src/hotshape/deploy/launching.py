"""One run of a program under watch, bounded if it is a server."""

import contextlib
import dataclasses
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple

from hotshape.deploy.program import LaunchError, run_program, signals_passed
from hotshape.engine.workers.signals import handled
from hotshape.errors import InputError
from hotshape.records.settings import parse_duration

_POLL_S = 0.05
_STARTUP_S = 900.0  # that a server may take to answer, or to make its first call
_RETRY_S = 1.0
_GRACE_S = {signal.SIGINT: 15.0, signal.SIGTERM: 10.0, signal.SIGKILL: 10.0}
_LINE_BYTES, _MOST_FIGURES = 2**16, 10**5


@dataclasses.dataclass(frozen=True)
class Bounds:
    seconds: float | None = None  # from the first GEMM, or from the start of the load
    drive: str | None = None  # a shell command; the run ends with it

    @classmethod
    def of(cls, duration: str | float | None, drive: str | None) -> "Bounds":
        seconds = None if duration is None else parse_duration(duration)
        if seconds is not None and not seconds > 0:
            raise InputError("--for must be longer than zero; give a time such as 30s.")
        return cls(seconds, drive or None)


class Ended(NamedTuple):
    status: int  # 0 for a program that was stopped at its bound
    wall_s: float
    figures: list[tuple[float, str]]  # each that `metric` matched, with its line
    stopped_by: int = 0  # a signal to us, which the program may have handled with any status


def launch(
    command: Sequence[str],
    environment: Mapping[str, str],
    bounds: Bounds,
    has_begun: Callable[[], bool],
    polls: Sequence[Callable[[], object]] = (),
    metric: re.Pattern[str] | None = None,
) -> Ended:
    """Another thread calls `polls` until the program ends. Raises HotshapeError if it cannot start."""
    figures: list[tuple[float, str]] = []
    with _polling(polls), _scanned(metric, figures) as (stdout, stderr):
        started, stopped_by = time.perf_counter(), 0
        if bounds == Bounds():
            status, stopped_by = run_program(command, environment, stdout, stderr)
        else:
            status = _run_bounded(command, environment, bounds, has_begun, (stdout, stderr))
        wall_s = time.perf_counter() - started
    return Ended(status, wall_s, figures, stopped_by)


def metric_pattern(text: str | None) -> re.Pattern[str] | None:
    try:
        pattern = None if text is None else re.compile(text)
    except re.error as error:
        raise InputError(f"--metric is no regular expression: {error}.") from None
    if pattern and pattern.groups > 1:
        raise InputError("--metric needs one group, round the number, as in '([0-9.]+) tokens/s'.")
    return pattern


@contextlib.contextmanager
def _polling(polls: Sequence[Callable[[], object]]) -> Iterator[None]:
    ended = threading.Event()

    def poll() -> None:
        while not ended.wait(_POLL_S):
            for each in polls:
                each()

    thread = threading.Thread(target=poll if polls else None, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextlib.contextmanager
def _scanned(metric: re.Pattern[str] | None, figures: list[tuple[float, str]]) -> Iterator[list[int | None]]:
    """The program's two streams, which pass through us only if they are to be read."""

    def copy(source: IO[bytes], target: int) -> None:
        assert metric
        with source:
            while line := source.readline(_LINE_BYTES):
                with contextlib.suppress(OSError):  # our reader may have gone, and the figures still count
                    os.write(target, line)
                text = line.decode(errors="replace")
                for match in metric.finditer(text):
                    if number := re.search(
                        r"\d(,\d{3}|\d)*(\.\d+)?([eE][-+]?\d+)?", match[metric.groups] or ""
                    ):
                        figures.append((float(number[0].replace(",", "")), text[match.start() :][:200]))
                del figures[:-_MOST_FIGURES]

    if metric is None:
        yield [None, None]
        return
    sys.stdout.flush()
    pipes = [os.pipe() for _ in range(2)]
    threads = [
        threading.Thread(target=copy, args=(os.fdopen(read, "rb"), target), daemon=True)
        for target, (read, _) in enumerate(pipes, start=1)
    ]
    for thread in threads:
        thread.start()
    try:
        yield [write for _, write in pipes]
    finally:
        for (_, write), thread in zip(pipes, threads, strict=True):
            os.close(write)
            thread.join(2)  # a child left in the background may hold the pipe


def _run_bounded(
    command: Sequence[str],
    environment: Mapping[str, str],
    bounds: Bounds,
    has_begun: Callable[[], bool],
    streams: tuple[int | None, int | None],
) -> int:
    """In a process group of its own, so that a server's workers stop with it."""
    signals: list[int] = []

    def start(words: Sequence[str], variables: Mapping[str, str]) -> subprocess.Popen[bytes]:
        try:
            process = subprocess.Popen(
                words,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=streams[0],
                stderr=streams[1],
                process_group=0,
            )
        except OSError as error:
            raise LaunchError(words[0], error) from error
        stack.callback(_stop, process)
        return process

    def wait(until: Callable[[], object], seconds: float | None) -> None:
        deadline = time.monotonic() + (seconds or float("inf"))
        while not (signals or program.poll() is not None or until() or time.monotonic() > deadline):
            time.sleep(_POLL_S)

    def load() -> int:
        """A load generator fails while the server is still starting, so it is started again."""
        deadline = time.monotonic() + _STARTUP_S
        while True:
            driver = start(["sh", "-c", str(bounds.drive)], os.environ)
            wait(lambda: driver.poll() is not None, bounds.seconds)  # noqa: B023
            if not (status := driver.returncode or 0) or status in (126, 127) or time.monotonic() > deadline:
                return status
            wait(lambda: False, _RETRY_S)
            if signals or program.returncode is not None:
                return status

    # A script's background job ignores SIGINT. A server that inherited that could not be stopped gently.
    ignored = [signal.SIGINT] * (signal.getsignal(signal.SIGINT) == signal.SIG_IGN)
    with signals_passed(signals.append), handled(ignored, lambda *_: None), contextlib.ExitStack() as stack:
        program, load_status = start(command, environment), 0
        if bounds.drive:
            load_status = load()
        else:
            wait(has_begun, _STARTUP_S)
            wait(lambda: False, bounds.seconds)
        return -signals[0] if signals else program.poll() or load_status


def _stop(process: subprocess.Popen[bytes]) -> None:
    """The whole group must be gone, or the next run would find its port and its memory taken."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        for number, grace_s in _GRACE_S.items():
            os.killpg(process.pid, number)
            deadline = time.monotonic() + grace_s
            while time.monotonic() < deadline:
                process.poll()
                os.killpg(process.pid, 0)
                time.sleep(_POLL_S)
