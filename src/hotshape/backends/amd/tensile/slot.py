"""One slot of a device, which runs TensileLite jobs as a supervisor runs a worker's."""

import contextlib
import fcntl
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hotshape.backends.amd.tensile.documents import as_yaml
from hotshape.backends.amd.tensile.jobs import Job
from hotshape.backends.amd.tensile.logic import Logic
from hotshape.engine.workers.process_group import ProcessGroup
from hotshape.errors import InputError
from hotshape.records.device import Device
from hotshape.records.job import Done, Event


class Launch(NamedTuple):
    """What is the same for every job of a run."""

    tensile: list[str]
    client: Path
    environment: dict[str, str]
    silence_s: float
    fnuz_letters: bool


class SlotRunner:
    """`logs` holds the log of each job that is running on the device, and is shared by its slots."""

    def __init__(self, device: int, number: int, launch: Launch, logs: dict[int, Path]) -> None:
        self._device, self._number, self._launch, self._logs = device, number, launch, logs
        self._group: ProcessGroup | None = None
        self._killed = False
        self._guard = threading.Lock()

    def start(self) -> Device:
        return Device(id=f"hipblaslt:{self._device}", backend="tensile", model="", versions={})

    def run(self, job: Job) -> Iterator[Event]:
        started = time.monotonic()
        try:
            cause = self._attempt(job)
        except TimeoutError as silence:
            cause = f"TensileLite {silence}"
        except (InputError, OSError) as error:
            cause = f"it could not be run: {error}"
        finally:
            self.close()
            self._logs.pop(self._number, None)
            with contextlib.suppress(OSError):
                (job.build / ".running").unlink()
        yield Done(time.monotonic() - started, cause)

    def kill(self) -> None:
        with self._guard:
            self._killed = True
            if self._group:
                self._group.kill()

    def close(self) -> None:
        with self._guard:
            group, self._group = self._group, None
        if group:
            group.close()

    def _attempt(self, job: Job) -> str:
        """Why the job failed; empty if it did not."""
        job.clear()
        document = job.for_run(self._device, self._launch.fnuz_letters)
        job.working_copy.write_text(as_yaml(document), encoding="utf-8")
        (job.build / ".running").write_text(f"device={self._device}\nslot={self._number}\n", encoding="utf-8")
        lock = job.path.with_name(f"gpulock_{self._device}")
        arguments = [
            job.working_copy,
            job.build,
            "--prebuilt-client",
            self._launch.client,
            "--client-lock",
            lock,
        ]
        with job.log.open("a+b") as log:
            with self._guard:
                if self._killed:
                    return "the run has ended"
                command = [*self._launch.tensile, *map(str, arguments)]
                # It probes the assembler by writing a.out where it runs, and would replace the user's.
                self._group = group = ProcessGroup(command, log, self._launch.environment, cwd=job.build)
            self._logs[self._number] = job.log
            if cause := self._wait(group, lock):
                return f"TensileLite {cause}"
        if not job.logic:
            return "TensileLite ended without writing any logic"
        # With ExitOnFails off, it also ends well when its client crashed or every kernel was wrong.
        if not any(Logic.read(path).part("Solutions") for path in job.logic):
            return "TensileLite found no kernel that runs and is right"
        shutil.copyfile(job.working_copy, job.finished_copy)
        return ""

    def _wait(self, group: ProcessGroup, lock: Path) -> str | None:
        while True:
            try:
                return group.wait(self._launch.silence_s)
            except TimeoutError:
                if not self._may_be_queuing(lock):
                    raise

    def _may_be_queuing(self, lock: Path) -> bool:
        """A job may be silent because it waits for the GPU, which a job that still logs is using."""
        with contextlib.suppress(FileNotFoundError), lock.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                others = [log for number, log in list(self._logs.items()) if number != self._number]
                return any(time.time() - log.stat().st_mtime < self._launch.silence_s for log in others)
        return False
