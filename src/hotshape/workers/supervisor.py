"""Start a worker, watch it, and replace it after a crash or a hang."""

import contextlib
import os
import select
import sys
import tempfile
import threading
import time
from collections.abc import Iterator

import msgspec

from hotshape.device import Device
from hotshape.errors import UnavailableError
from hotshape.job import Done, Event, Job, Lost, Ready, Started, WorkerSpec
from hotshape.trial import Baseline, Outcome, Trial
from hotshape.workers.execute import blame
from hotshape.workers.process_group import ProcessGroup

# For start-up, and for the gaps between candidates.
_QUIET_TIMEOUT_S = 600.0
_decode_event = msgspec.json.Decoder(Event).decode


class _WorkerDied(Exception):
    def __init__(self, outcome: Outcome, reason: str) -> None:
        super().__init__(reason)
        self.outcome = outcome


class _Process:
    """One life of a worker."""

    def __init__(self, spec: WorkerSpec) -> None:
        jobs_out, jobs_in = os.pipe()
        self._events, events_in = os.pipe()
        self._jobs = os.fdopen(jobs_in, "wb")
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - closed in `close`
        self._unread = bytearray()
        # The worker must find the same packages as this process, however this one came by them.
        path = os.pathsep.join(entry for entry in sys.path if entry)
        self._group = ProcessGroup(
            [sys.executable, "-P", "-m", "hotshape.workers.serve", str(jobs_out), str(events_in)],
            self._output,
            {**os.environ, "PYTHONPATH": path, **spec.environment},
            pass_fds=(jobs_out, events_in),
            tethered=False,
        )
        os.close(jobs_out)
        os.close(events_in)
        self.send(spec)

    def send(self, message: WorkerSpec | Job) -> None:
        with contextlib.suppress(BrokenPipeError):  # `receive` reports the death
            self._jobs.write(msgspec.json.encode(message) + b"\n")
            self._jobs.flush()

    def receive(self, timeout_s: float) -> Event:
        deadline = time.monotonic() + timeout_s
        poller = select.poll()
        poller.register(self._events, select.POLLIN)
        while (end := self._unread.find(b"\n")) < 0:
            if not poller.poll(max(0.0, deadline - time.monotonic()) * 1e3):
                raise _WorkerDied(Outcome.TIMED_OUT, f"no answer within {timeout_s:.3g} s")
            if not (chunk := os.read(self._events, 1 << 20)):
                raise _WorkerDied(Outcome.CRASHED, f"the worker {self._group.cause_of_death()}")
            self._unread += chunk
        line = self._unread[:end]
        del self._unread[: end + 1]
        try:
            return _decode_event(line)
        except msgspec.DecodeError as error:
            raise _WorkerDied(Outcome.CRASHED, f"the worker sent a damaged message ({error})") from error

    def kill(self) -> None:
        self._group.kill()

    def close(self) -> None:
        self._group.close()
        os.close(self._events)
        self._output.close()
        with contextlib.suppress(BrokenPipeError):
            self._jobs.close()


class Supervisor:
    """One thread drives it; only `kill` may be called from another."""

    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self._process: _Process | None = None
        self._killed = False
        self._lock = threading.Lock()

    def start(self) -> Device:
        """Raises UnavailableError if the back end cannot open its device."""
        with self._lock:
            if self._killed:
                raise UnavailableError("The run has ended.")
            self._process = _Process(self.spec)
        try:
            greeting = self._process.receive(_QUIET_TIMEOUT_S)
        except _WorkerDied as death:
            greeting = Lost(f"{self.spec.device} could not be opened: {death}.")
        if isinstance(greeting, Ready):
            return greeting.device
        self.close()
        raise UnavailableError(greeting.reason if isinstance(greeting, Lost) else "The worker did not greet.")

    def run(self, job: Job) -> Iterator[Event]:
        """The job's events, with `Done` last. Raises UnavailableError if the worker cannot be replaced."""
        if self._process is None:
            self.start()
        assert self._process is not None
        started, suspect = time.monotonic(), None
        self._process.send(job)
        try:
            while True:
                event = self._process.receive(suspect.timeout_s if suspect else _QUIET_TIMEOUT_S)
                if isinstance(event, Started):
                    suspect = event
                    continue
                if isinstance(event, Baseline | Trial):
                    suspect = None
                if isinstance(event, Done) and event.poisoned:
                    self.close()  # a faulted GPU context fails every later launch
                yield event
                if isinstance(event, Done):
                    return
        except _WorkerDied as death:
            self.close()
            if not self._killed:  # our own kill says nothing about the candidate
                yield from blame(job, suspect, death.outcome, str(death), time.monotonic() - started)

    def kill(self) -> None:
        with self._lock:
            self._killed = True
            if self._process:
                self._process.kill()

    def close(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process:
            process.close()
