"""A back end in real worker processes that misbehaves as the environment's SCRIPT says, and keeps a journal.

`python -m THIS_MODULE tune --backend scripted …` is the real command line with it added, and
`dask worker --preload THIS_MODULE` adds it there. The default takes 100 µs, x = 7 takes 80, and
every other candidate 110.
"""

import ctypes
import importlib
import json
import os
import resource
import signal
import subprocess
import sys
import time

from msgspec.structs import replace

from hotshape.backends import registry
from hotshape.backends.options import Presence
from hotshape.records.job import WorkerSpec
from hotshape.records.space import DEFAULT
from tests.support.simulation import SimulatedBackend, SimulatedBench

MODULE = "tests.engine.faults.scripted"


def script():
    return json.loads(os.environ["SCRIPT"])


def presence(options):
    models = script().get("models", ["A"])
    return Presence({f"scripted:{index}": model for index, model in enumerate(models)}, {}, [])


def worker_spec(device, options):
    return WorkerSpec(f"{MODULE}:ScriptedBackend", device, environment={"OPENBLAS_NUM_THREADS": "1"})


class ScriptedBackend(SimulatedBackend):
    noise = 0.001
    screening = False

    def __init__(self, device):
        super().__init__(device)
        self.script = script()
        self.size = self.script.get("size", 12)
        self.patience_s = self.script.get("patience_s", 600)
        self.device = replace(self.device, model=presence(None).devices[device], roofline=None)
        self.journal = os.open(self.script["journal"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def open(self, task, watch):
        return ScriptedBench(self, task)

    def true_us(self, task, candidate, regime):
        return 100 if candidate == DEFAULT else 80 if candidate.values["x"] == 7 else 110

    def screen(self, batches, watch):
        self.screening = True
        self.note("batch", batches[0].task, DEFAULT)
        yield from super().screen(batches, watch)

    def sample(self, *arguments):
        self.screening = False
        return super().sample(*arguments)

    def conditions(self):
        return self.script.get("conditions", {}).get(self.device.id, {})

    def note(self, what, task, candidate, **more):
        entry = {"what": what, "task": task.key, "x": candidate.values.get("x"), "device": self.device.id}
        entry |= {"pid": os.getpid(), "parent": os.getppid(), "at": time.monotonic(), **more}
        os.write(self.journal, json.dumps(entry).encode() + b"\n")


class ScriptedBench(SimulatedBench):
    def time(self, candidate, launches, slot, regime):
        backend, started = self.backend, time.monotonic()
        faults = backend.script.get("faults", {})
        if fault := faults.get(str(candidate.values.get("x"))) or faults.get(backend.device.id):
            backend.note("fault", self.task, candidate)
            FAULTS[fault]()
        time.sleep(backend.script.get("sample_s", 0))
        what = "screen" if backend.screening and candidate != DEFAULT else "sample"
        backend.note(what, self.task, candidate, since=started)
        return super().time(candidate, launches, slot, regime)


def hang():
    """With a child, and without letting any other thread of the worker run."""
    subprocess.Popen(["sleep", "600"])
    ctypes.PyDLL(None).sleep(600)


def exhaust_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    hoard = []
    while True:
        hoard.append(bytes(2**26))


FAULTS = {
    "segfault": lambda: ctypes.string_at(8),
    "hang": hang,
    "memory": exhaust_memory,
    "oom killer": lambda: os.kill(os.getpid(), signal.SIGKILL),
}


def install():
    sys.modules["hotshape.backends.scripted.discovery"] = importlib.import_module(MODULE)
    registry.BACKENDS += ("scripted",)


def dask_setup(worker):
    install()


if __name__ == "__main__":
    from hotshape.cli import main

    install()
    main()
