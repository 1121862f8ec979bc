"""The worker process: `python -m hotshape.workers.serve JOBS_FD EVENTS_FD`. Messages are lines of JSON."""

import os
import queue
import resource
import signal
import sys
import threading

import msgspec

from hotshape.errors import HotshapeError
from hotshape.job import Event, Job, Lost, Ready, WorkerSpec
from hotshape.workers.execute import execute, open_backend


def _listen(descriptor: int, lines: "queue.SimpleQueue[bytes]") -> None:
    for line in os.fdopen(descriptor, "rb"):
        lines.put(line)
    # The supervisor is gone, perhaps killed. Take compilers and other children along.
    os.killpg(0, signal.SIGKILL)


def main(jobs_descriptor: int, events_descriptor: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are expected, and dumps of them huge
    for descriptor in (jobs_descriptor, events_descriptor):
        os.set_inheritable(descriptor, False)
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(jobs_descriptor, lines), daemon=True).start()
    events = os.fdopen(events_descriptor, "wb")

    def send(event: Event) -> None:
        events.write(msgspec.json.encode(event) + b"\n")
        events.flush()

    try:
        backend = open_backend(msgspec.json.decode(lines.get(), type=WorkerSpec))
    except HotshapeError as error:
        send(Lost(str(error)))
        return
    send(Ready(backend.device))
    decoder = msgspec.json.Decoder(Job)
    while True:
        execute(backend, decoder.decode(lines.get()), send)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
