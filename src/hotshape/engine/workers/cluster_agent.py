"""What runs inside a Dask worker. Candidates never do: they stay in our supervised process behind it.

Jobs are no Dask tasks, so Dask cannot run one again elsewhere. The only task holds the device's resource.
"""

import asyncio
import functools
import logging
import os
import socket
import time
from pathlib import Path
from typing import Any

import msgspec
from distributed import get_worker, secede

import hotshape
from hotshape.engine.workers.execute import named
from hotshape.engine.workers.pool import LocalPool
from hotshape.errors import HotshapeError
from hotshape.records.job import Job, WorkerSpec
from hotshape.support.digests import digest

RESOURCES = ("device", "GPU")
_LEASE_S = 60.0  # of silence from the coordinator, after which its worker is ended
_SOURCES = (".py", ".c", ".h", ".cu", ".cuh")
_VISIBILITY = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


class MachineOffer(msgspec.Struct, frozen=True):
    host: str
    view: str  # equal for two Dask workers of a host to which a device's id means the same device
    resource: str = ""
    count: int = 0
    specs: tuple[WorkerSpec, ...] = ()
    refusal: str = ""


class _Session:
    def __init__(self, spec: WorkerSpec) -> None:
        self.device = spec.device
        self.pool = LocalPool([spec])
        self.heard = time.monotonic()


_sessions: dict[str, _Session] = {}


def _is_news(record: logging.LogRecord) -> bool:
    """Dask would log each of our calls, many times a second for hours."""
    return not ("out-of-band" in str(record.msg) and record.args in (("collect",), ("submit",)))


@functools.cache
def build() -> str:
    """Two checkouts may carry one version number. Every version must keep this function where it is."""
    root = Path(hotshape.__file__).parent
    files = sorted(path for path in root.rglob("*") if path.suffix in _SOURCES)
    return f"{hotshape.__version__} (build {digest([path.read_bytes() for path in files])[:8]})"


async def offer(finder: str, arguments: bytes, dask_worker: Any) -> bytes:
    """`finder` is "module:name", and returns the WorkerSpecs of this machine for the JSON `arguments`."""
    view = digest([[os.environ.get(name) for name in _VISIBILITY], sorted(os.sched_getaffinity(0))])
    found = MachineOffer(socket.gethostname(), view)
    resources = dask_worker.state.total_resources
    resource = next((name for name in RESOURCES if resources.get(name, 0) >= 1), None)
    try:
        if resource is None:
            raise HotshapeError("it offers no device; start it with --resources device=1")
        specs = await asyncio.to_thread(lambda: named(finder)(**msgspec.json.decode(arguments)))
        found = MachineOffer(found.host, view, resource, int(resources[resource]), tuple(specs))
    except HotshapeError as error:
        found = MachineOffer(found.host, view, refusal=str(error))
    return msgspec.json.encode(found)


def hold(name: str, spec: bytes) -> None:
    """The Dask task `name`, which lasts until it is cancelled, as it is when its client goes away."""
    # This gives Dask its thread back, so one thread may serve any number of devices.
    secede()  # type: ignore[no-untyped-call]
    logging.getLogger("distributed.worker").addFilter(_is_news)
    worker = get_worker()
    session = _sessions[name] = _Session(msgspec.json.decode(spec, type=WorkerSpec))
    try:
        while time.monotonic() < session.heard + _LEASE_S:
            if getattr(worker.state.tasks.get(name), "state", None) not in ("executing", "long-running"):
                break
            time.sleep(0.05)
    finally:
        del _sessions[name]
        session.pool.close()


def submit(name: str, job: bytes) -> None:
    session = _sessions[name]
    session.pool.submit(session.device, msgspec.json.decode(job, type=Job))


async def collect(name: str, wait_s: float) -> bytes | None:
    """The events that have come, as JSON; None while the task has not begun, or after it has ended."""
    deadline = time.monotonic() + wait_s
    while True:
        await asyncio.sleep(0.01)
        if session := _sessions.get(name):
            session.heard = time.monotonic()
            if (events := session.pool.poll(0)) or session.heard > deadline:
                return msgspec.json.encode([event for _, event in events])
        elif time.monotonic() > deadline:
            return None
