"""SIGKILL the coordinator, a worker or a Dask worker at random moments, and count the finished trials lost.

    python -m benchmarks.resilience [--kills 200] [--seed 0]

The command line, the processes and the store are real. The device is the tests' scripted one, because its
journal of every sample is a witness that does not rest on the store. A trial counts as finished once it has
been seen in the store, or once the journal shows that the coordinator had received its batch.
"""

import argparse
import contextlib
import os
import random
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.engine.faults.sandbox import Dask, Sandbox
from tests.support.waiting import until

KILLS_A_FOLDER = 10
CANDIDATES = 1000


class Trouble:
    """One folder, killed again and again, and at last completed."""

    def __init__(self, sandbox: Sandbox, rng: random.Random, on_dask: bool, tally: Counter) -> None:
        self.sandbox, self.rng, self.tally = sandbox, rng, tally
        self.dask = Dask(sandbox) if on_dask else None
        self.machine = self.dask.worker() if self.dask else None
        self.flags = ("--scheduler", self.dask.address) if self.dask else ()
        self.finished: set[tuple[str, int]] = set()
        self.seen = 0
        self.run = None

    def kill_one(self) -> bool:
        """False if the run had ended first."""
        sandbox, rng = self.sandbox, self.rng
        victim = rng.choice(["coordinator", "coordinator", "worker", *["Dask worker"] * bool(self.dask) * 2])
        journal = Path(sandbox.script["journal"])
        size = journal.stat().st_size if journal.exists() else 0
        self.run = self.run or sandbox.start(*self.flags)
        # One kill of the coordinator in four may strike while it opens its store or its worker.
        if victim != "coordinator" or rng.random() < 0.75:
            until(lambda: self.run.poll() is not None or (journal.exists() and journal.stat().st_size > size))
        time.sleep(rng.uniform(0, 0.7))
        if self.run.poll() is not None:
            return False
        self.tally[victim] += 1
        if victim == "worker":
            if (pid := sandbox.journal()[-1]["pid"]) in sandbox.processes():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        elif victim == "Dask worker":
            self.machine.kill()
            self.machine = self.dask.worker()
        else:
            self.run.kill()
            self.audit()
        return True

    def audit(self) -> None:
        sandbox = self.sandbox
        self.run.communicate()
        self.run = None
        sandbox.assert_no_process_is_left(but=self.dask.pids if self.dask else ())
        screened = [(entry["task"], entry["x"]) for entry in sandbox.journal("screen")]
        self.tally["again"] += len(self.finished.intersection(screened[self.seen :]))
        stored = set(sandbox.trials())
        self.tally["lost"] += len((self.finished | sandbox.acknowledged()) - stored)
        self.finished, self.seen = stored, len(screened)
        if (sandbox.out / "results.json").exists():
            sandbox.result()

    def complete(self) -> None:
        self.run = self.run or self.sandbox.start(*self.flags)
        self.sandbox.finish(self.run)
        self.audit()
        self.sandbox.assert_complete()
        self.tally["trials"] += len(self.finished)
        self.tally["blamed"] += sum(sum(p["failures"].values()) for p in self.sandbox.result()["problems"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, tally, kills, folders = random.Random(arguments.seed), Counter(), 0, 0
    while kills < arguments.kills:
        folders += 1
        script = {"size": CANDIDATES, "sample_s": 0.001}
        with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder), problems=3, **script) as sandbox:
            trouble, goal = Trouble(sandbox, rng, folders % 4 == 0, tally), kills + KILLS_A_FOLDER
            while kills < min(goal, arguments.kills) and trouble.kill_one():
                kills += 1
            trouble.complete()
        print(f"{kills} kills, {tally['lost']} lost", flush=True)
    victims = ", ".join(f"{tally[name]} of a {name}" for name in ("coordinator", "worker", "Dask worker"))
    print(f"{kills} kills ({victims}) in {folders} runs of {tally['trials']} trials in all")
    print("every run was completed by the same command with the right winners, and left no process")
    print(f"finished trials lost: {tally['lost']} (target: 0); measured again: {tally['again']} (target: 0)")
    print(f"candidates blamed for a kill: {tally['blamed']}")


if __name__ == "__main__":
    main()
