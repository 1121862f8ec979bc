"""How much of the gain each `min_payoff` keeps, and how long the run then takes.

    python -m benchmarks.payoff SPACES/h100-cublaslt [--workloads 5] [--payoffs 3e-5 3e-4]

A workload is 12 of the recorded shapes, whose shares of the time fall as 1/rank. The whole engine runs on the
replay back end, with noise and with the costs of an H100. Gains are the winners' recorded ones, as a share of
those of a run with no `min_payoff`.
"""

import argparse
import csv
import math
import random
import statistics
import tempfile
from pathlib import Path

from benchmarks.scheduling import H100, Recordings, gemm
from hotshape.backends.replay.backend import ReplayBackend
from hotshape.backends.replay.pool import VirtualPool
from hotshape.backends.replay.recording import Evaluation, Recording
from hotshape.engine import session as engine
from hotshape.engine.measure.bench import Bench
from hotshape.engine.measure.watch import Watch
from hotshape.records.job import Survey
from hotshape.records.settings import Settings
from hotshape.records.space import Candidate
from hotshape.records.task import Task
from hotshape.records.trial import Outcome, Verification
from hotshape.store.database import Store

SHAPES = 12
NOISE = 0.007
TRIAL_S, SAMPLE_S, SURVEY_S = 0.001, 0.0008, 0.3  # beside the calls' own time
SUSTAINED_S, LEAST_HOT_US = 4.7, 50.0
NOT_PARAMETERS = ("heuristic_rank", "screen_us", "final_us", "error")


def read_space(path: Path) -> Recording:
    """The first row is the default."""
    with path.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    names = tuple(name for name in rows[0] if name not in NOT_PARAMETERS)
    entries = {}
    for row in rows:
        times = (float(row[name] or "nan") for name in ("final_us", "screen_us"))
        us = next(filter(math.isfinite, times), None)
        entry = Evaluation(Outcome.OK if us else Outcome.UNSUPPORTED, us, TRIAL_S)
        entries.setdefault(tuple(int(row[name]) for name in names), entry)
    return Recording(path, names, entries)


class PricedBench(Bench):
    """A recorded space that charges what a real bench would."""

    def __init__(self, backend: ReplayBackend, task: Task, recorded: Bench) -> None:
        self.backend, self.recorded = backend, recorded
        self.hot = H100.arithmetic_us(task) >= max(H100.memory_us(task), LEAST_HOT_US)
        self.verify_s = 0.005 + task.flops / 1e12

    def survey(self) -> Survey:
        self.backend.now_s += SURVEY_S
        return self.recorded.survey()

    def build(self, candidate: Candidate) -> None:
        self.recorded.build(candidate)

    def time(self, candidate: Candidate, launches: int, slot: int, regime: str) -> float:
        self.backend.now_s += SUSTAINED_S / 4 if regime == "sustained" else SAMPLE_S
        return self.recorded.time(candidate, launches, slot, regime)

    def verify(self, candidate: Candidate) -> Verification:
        self.backend.now_s += self.verify_s
        return self.recorded.verify(candidate)

    def plan(self, candidate: Candidate) -> dict:
        return {}

    def other_regimes(self, candidate: Candidate) -> dict[str, int]:
        return {"sustained": 2} if self.hot else {}

    def other_regimes_s(self) -> float:
        return SUSTAINED_S * self.hot


class PricedBackend(ReplayBackend):
    def open(self, task: Task, watch: Watch) -> Bench:
        return PricedBench(self, task, super().open(task, watch))


def tuned(tasks: list[Task], recordings: Recordings, settings: Settings) -> tuple[float, float]:
    """The share of the workload's time that the winners really save, and the run's seconds."""
    backend = PricedBackend(recordings, roofline=H100, noise=NOISE, seed=settings.seed)
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder)) as store:
        result = engine.run(tasks, VirtualPool([backend]), store, settings, started=0.0)
    before_us = after_us = 0.0
    for row in result.problems:
        recording, default = recordings[row.key]
        config = tuple(row.winner.params[name] for name in recording.names) if row.winner else default
        before_us += row.calls * recording.entries[default].us
        after_us += row.calls * recording.entries[config].us
    return 1 - after_us / before_us, result.elapsed_s


def workload(spaces: list[Path], seed: int) -> tuple[list[Task], Recordings]:
    tasks, recordings = [], {}
    for rank, path in enumerate(random.Random(seed).sample(spaces, SHAPES), start=1):
        recording = read_space(path)
        default = next(iter(recording.entries))
        tasks.append(Task.of(gemm(path), 1e6 / rank / recording.entries[default].us))
        recordings[tasks[-1].key] = recording, default
    return tasks, recordings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("spaces", type=Path)
    parser.add_argument("--workloads", type=int, default=5)
    parser.add_argument("--budget", type=float, default=120.0)
    parser.add_argument("--payoffs", type=float, nargs="+", default=[1e-5, 3e-5, 1e-4, 3e-4, 1e-3])
    arguments = parser.parse_args()
    spaces = sorted(arguments.spaces.glob("*.csv"))
    workloads = [workload(spaces, seed) for seed in range(arguments.workloads)]
    whole = 0.0
    print("min_payoff  saved   kept  median s  longest s")
    for payoff in (None, *arguments.payoffs):
        runs = [
            tuned(*each, Settings(budget_s=arguments.budget, seed=seed, min_payoff=payoff))
            for seed, each in enumerate(workloads)
        ]
        savings, seconds = zip(*runs, strict=True)
        saved = statistics.mean(savings)
        whole = whole or saved
        times = f"{statistics.median(seconds):8.1f}  {max(seconds):9.1f}"
        print(f"{payoff!s:>10}  {saved:5.2%}  {saved / whole:5.1%}  {times}", flush=True)


if __name__ == "__main__":
    main()
