"""A program and all that it starts, which end together and never outlive hotshape."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

# Waits for the end of a pipe that only we hold, so it acts even when we are killed outright.
_TETHER = ("/bin/sh", "-c", "read -r _; kill -s KILL 0")
_POLL_S = 0.01
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class ProcessGroup:
    """Out of the terminal's reach, so Ctrl-C comes only to us. Another thread may only call `kill`."""

    def __init__(
        self,
        command: Sequence[str | Path],
        output: IO[bytes],
        environment: Mapping[str, str],
        *,
        errors: IO[bytes] | None = None,
        cwd: Path | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self._output, self._errors = output, errors or output
        self._closed = False
        self._tether = subprocess.Popen(_TETHER, stdin=subprocess.PIPE, process_group=0)
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._errors,
                env=environment,
                cwd=cwd,
                pass_fds=pass_fds,
                process_group=self._tether.pid,
            )
        except BaseException:
            self._tether.communicate()
            raise

    def wait(self, quiet_s: float) -> str | None:
        """None once the program has succeeded; otherwise how it ended, such as "exited with status 1".

        Raises TimeoutError if it writes nothing for `quiet_s`.
        """
        written, heard = 0, time.monotonic()
        while self._process.poll() is None:
            if (size := sum(os.fstat(f.fileno()).st_size for f in (self._output, self._errors))) != written:
                written, heard = size, time.monotonic()
            if (silence_s := time.monotonic() - heard) > quiet_s:
                raise TimeoutError(f"was silent for {quiet_s:.3g} s")
            time.sleep(min(0.25, max(_POLL_S, silence_s / 50)))
        return self.cause_of_death() if self._process.returncode else None

    def cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status = self._process.returncode or 0
        cause = f"died of {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"
        descriptor = self._errors.fileno()
        tail = os.pread(descriptor, 400, max(0, os.fstat(descriptor).st_size - 400))
        last_words = tail.decode(errors="replace").strip().rpartition("\n")[2]
        return cause + (f": {last_words}" if last_words else "")

    @property
    def was_ended(self) -> bool:
        """Whether it died of a signal that comes from outside, rather than from a fault of its own."""
        return -(self._process.returncode or 0) in _FROM_OUTSIDE

    def kill(self) -> None:
        if not self._closed:  # afterwards the group's number may be someone else's
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._tether.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._closed = True
        self._process.kill()  # in case it left the group
        self._process.wait()
        self._tether.communicate()
