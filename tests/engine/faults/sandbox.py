"""Start runs on the scripted back end, and look at what they leave behind."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import msgspec

from hotshape.records.trial import Record, Trial
from hotshape.store.database import bodies
from hotshape.store.history import read_only
from hotshape.store.result_files import STORE_NAME
from tests.support.cli import environment
from tests.support.waiting import until


class Sandbox:
    """A folder and the processes started for it, which an environment variable marks, however indirect."""

    def __init__(self, folder, problems=1, **script):
        self.folder, self.out = folder, folder / "out"
        self.script = {"journal": str(folder / "journal"), **script}
        self.started = []
        self.write_problems(problems)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.kill()
            process.wait()
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def write_problems(self, count, first=0):
        rows = "".join(f"T,N,{64 + index},8,64,f32,1\n" for index in range(first, first + count))
        (self.folder / "shapes.csv").write_text("trans_a,trans_b,m,n,k,dtype,calls\n" + rows)

    def spawn(self, *arguments, env=None, **options):
        marks = {"SANDBOX": self.folder, "HOTSHAPE_LOCKS": self.folder / "locks", "OPENBLAS_NUM_THREADS": 1}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        process = subprocess.Popen(
            [sys.executable, "-m", *map(str, arguments)],
            env=environment(**marks | {"SCRIPT": json.dumps(self.script)} | (env or {})),
            text=True,
            **options,
        )
        self.started.append(process)
        return process

    def start(self, *flags, **options):
        usual = ("--backend", "scripted", "--strategy", "brute_force", "--budget", "10m", "--min-share", 0)
        tune = ("tests.engine.faults.scripted", "tune", self.folder / "shapes.csv", "--out", self.out)
        return self.spawn(*tune, *usual, *flags, **options)

    def finish(self, process, status=0):
        """What it wrote to standard error."""
        _, errors = process.communicate(timeout=300)
        assert process.returncode == status, errors
        assert "Traceback" not in errors, errors
        return errors

    def run(self, *flags, status=0, **options):
        return self.finish(self.start(*flags, **options), status)

    def result(self):
        return json.loads((self.out / "results.json").read_text())

    def journal(self, what=None):
        path = Path(self.script["journal"])
        entries = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else ())
        return [entry for entry in entries if what in (None, entry["what"])]

    def trials(self):
        """(task, x) of each stored trial, in order. No run may be writing."""
        if not (self.out / STORE_NAME).exists():
            return []
        with read_only(self.out / STORE_NAME) as db:
            if not db.execute("PRAGMA user_version").fetchone()[0]:
                return []
            records = [msgspec.json.decode(body, type=Record) for body in bodies(db, "records ORDER BY id")]
        return [(each.task, each.candidate.values["x"]) for each in records if isinstance(each, Trial)]

    def acknowledged(self):
        """(task, x) of the trials that the coordinator is known to have received, by the workers' word alone.

        A device has at most two batches at a time, so each new one shows that the last but one has landed.
        """
        batches = defaultdict(list)
        for entry in self.journal():
            if entry["what"] == "batch":
                batches[entry["pid"]].append(set())
            elif entry["what"] == "screen":
                batches[entry["pid"]][-1].add((entry["task"], entry["x"]))
        return {trial for each in batches.values() for batch in each[:-2] for trial in batch}

    def processes(self):
        mark, found = f"SANDBOX={self.folder}".encode(), set()
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if mark in path.read_bytes().split(b"\0"):
                    found.add(int(path.parent.name))
        return found

    def assert_no_process_is_left(self, but=()):
        until(lambda: self.processes() <= set(but), 60)

    def assert_complete(self):
        """Every candidate has exactly one trial, and the one that is faster has won."""
        problems, trials = self.result()["problems"], self.trials()
        assert [problem["winner"]["params"] for problem in problems] == [{"x": 7}] * len(problems)
        assert len(trials) == len(set(trials)) == len(problems) * self.script.get("size", 12)

    def assert_the_same_command_completes(self, *flags):
        """And does not measure again what was finished."""
        if (self.out / "results.json").exists():
            assert self.result()["problems"]
        kept, seen = self.trials(), len(self.journal("screen"))
        assert self.acknowledged() <= set(kept)
        errors = self.run(*flags)
        assert not {(entry["task"], entry["x"]) for entry in self.journal("screen")[seen:]} & set(kept)
        assert self.trials()[: len(kept)] == kept
        self.assert_complete()
        return errors


# Dask otherwise looks for an outward address, and serves HTTP on every interface.
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Dask:
    """A real scheduler, and workers on demand, each a process of its own in a folder of its own."""

    def __init__(self, sandbox, *flags):
        self.sandbox, self.flags, self.pids = sandbox, flags, set()
        self.file = sandbox.folder / "scheduler.json"
        self.scheduler = self._start("dask_scheduler", "--port", 0, "--scheduler-file", self.file)
        until(lambda: self.file.exists() and self.file.read_text().rstrip().endswith("}"))
        self.address = json.loads(self.file.read_text())["address"]

    def worker(self, resources="device=1", **env):
        flags = (
            "--no-nanny",
            "--nthreads",
            1,
            "--resources",
            resources,
            "--preload",
            "tests.engine.faults.scripted",
        )
        return self._start("dask_worker", self.address, *flags, "--local-directory", ".", **env)

    def _start(self, program, *arguments, **env):
        (home := self.sandbox.folder / f"machine{len(self.pids)}").mkdir()
        with (home / "log").open("w") as log:
            process = self.sandbox.spawn(
                *(f"distributed.cli.{program}", *arguments, *LOOPBACK, *self.flags),
                env={"HOTSHAPE_LOCKS": home, **env},
                cwd=home,
                stdout=log,
                stderr=log,
            )
        self.pids.add(process.pid)
        return process
