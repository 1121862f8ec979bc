"""A worker process. Its two arguments are the descriptors of its jobs and its events."""

import contextlib
import os
import queue
import resource
import signal
import sys
import threading
from pathlib import Path

import msgspec

from hotshape.engine.measure.bench import BenchBackend
from hotshape.engine.measure.device_lock import DeviceLock
from hotshape.engine.measure.watch import Watch
from hotshape.engine.workers.execute import execute, open_backend
from hotshape.engine.workers.neighbours import Neighbours
from hotshape.errors import HotshapeError
from hotshape.records.job import Busy, Event, Job, Lost, Notice, Ready, WorkerSpec


def _listen(descriptor: int, lines: "queue.SimpleQueue[bytes]") -> None:
    for line in os.fdopen(descriptor, "rb"):
        lines.put(line)
    # The supervisor is gone, perhaps killed. Take compilers and other children along.
    os.killpg(0, signal.SIGKILL)


def main(jobs_descriptor: int, events_descriptor: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are expected, and dumps of them huge
    with contextlib.suppress(OSError):  # when memory runs out, the kernel is to end this process first
        Path("/proc/self/oom_score_adj").write_bytes(b"1000")
    for descriptor in (jobs_descriptor, events_descriptor):
        os.set_inheritable(descriptor, False)
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(jobs_descriptor, lines), daemon=True).start()
    events = os.fdopen(events_descriptor, "wb")

    def send(event: Event) -> None:
        events.write(msgspec.json.encode(event) + b"\n")
        events.flush()

    try:
        backend = open_backend(spec := msgspec.json.decode(lines.get(), type=WorkerSpec))
    except HotshapeError as error:
        send(Lost(str(error)))
        return
    send(Ready(backend.device))
    try:
        lock = DeviceLock(backend.device)
    except OSError as error:
        lock = None
        send(Notice(f"Other runs cannot be kept off the device ({error}); set HOTSHAPE_LOCKS to a folder."))
    if isinstance(backend, BenchBackend):
        backend.lock, backend.ahead.cores = lock, spec.build_cores
    decoder, neighbours = msgspec.json.Decoder(Job), Neighbours(backend, lock)
    while True:
        job = decoder.decode(lines.get())
        if complaint := neighbours.complaint(Watch(send)):
            send(Busy(complaint))
        execute(backend, job, send, lock=lock)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
