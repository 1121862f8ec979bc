"""How a run scales with devices, and with the size of its workload and store.

    python -m benchmarks.scaling devices RECORDING…   simulated devices that replay recorded costs
    python -m benchmarks.scaling cpu                  two real cores against one
    python -m benchmarks.scaling store                10,000 problems and a million trials
    python -m benchmarks.scaling memory               the same, in one simulated run of half an hour

`devices` times the same work, from the first default to the last verdict, on a virtual clock to which the
coordinator's real processor time is added. Each device builds for itself whatever it runs.
"""

import argparse
import random
import resource
import statistics
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from benchmarks import footprint
from benchmarks.scheduling import BUILD_S, median_config
from hotshape.backends.cpu import space
from hotshape.backends.replay.backend import ReplayBackend
from hotshape.backends.replay.pool import VirtualPool
from hotshape.backends.replay.recording import read_recording
from hotshape.engine import session as engine
from hotshape.engine.search.strategy import make_strategy
from hotshape.records.job import Event, Job
from hotshape.records.problem import Problem
from hotshape.records.settings import Settings
from hotshape.records.subject import Gemm, Opaque
from hotshape.records.task import Task
from hotshape.records.trial import Baseline, Outcome, Trial
from hotshape.store.database import Store
from hotshape.workload.reading import read_workload
from tests.support.simulation import SimulatedBackend, simulate
from tests.support.simulation import task as simulated_task

TARGETS = {8: 0.9, 64: 0.85}
PROBLEMS, TRIALS_EACH = 10_000, 100


class ChargingPool(VirtualPool):
    """Time passes while the coordinator thinks, so one that cannot keep up shows."""

    _since = None

    def submit(self, device: str, job: Job) -> None:
        self._charge()
        super().submit(device, job)
        self._since = time.process_time()

    def poll(self, timeout_s: float) -> list[tuple[str, Event]]:
        self._charge()
        arrived = super().poll(timeout_s)
        self._since = time.process_time() if arrived else None
        return arrived

    def _charge(self) -> None:
        self._now_s += time.process_time() - self._since if self._since else 0.0


def devices(arguments: argparse.Namespace) -> None:
    recordings = {str(path): (r := read_recording(path), median_config(r)) for path in arguments.recordings}
    tasks = [
        Task(key=key, label=key, calls=1 / n, subject=Opaque()) for n, key in enumerate(recordings, start=1)
    ]
    settings = Settings(
        budget_s=1e7, min_share_percent=0, strategy=arguments.strategy, max_trials=arguments.trials
    )
    print("devices   trials  seconds  of linear")
    for count in (1, *TARGETS):
        backends = [ReplayBackend(recordings, build_s=BUILD_S, seed=number) for number in range(count)]
        for number, backend in enumerate(backends):
            backend.device = replace(backend.device, id=f"replay:{number}")
        with tempfile.TemporaryDirectory() as folder, Store(Path(folder)) as store:
            result = engine.run(tasks, ChargingPool(backends), store, settings, started=0.0)
        trials = sum(problem.trials for problem in result.problems)
        if count == 1:
            alone_s, alone_trials = result.elapsed_s, trials
        # A search may stop elsewhere with more devices. Doing less is no speed-up; doing more earns none.
        share = alone_s / result.elapsed_s / count * min(1.0, trials / alone_trials)
        target = f" (target: {TARGETS[count]:.0%})" if count in TARGETS else ""
        print(f"{count:7}  {trials:7}  {result.elapsed_s:7.0f}  {share:9.1%}{target}", flush=True)


def cpu(arguments: argparse.Namespace) -> None:
    rates: dict[str, list[float]] = {"0": [], "0,1": []}
    flags = ("--example", "--backend", "cpu", "--strategy", "brute_force", "--budget", "15s")
    with tempfile.TemporaryDirectory() as folder:
        # The first round only fills the cache of compiled kernels, for both sides alike.
        for turn, chosen in enumerate(["0,1", *list(rates) * 3]):
            result, wall_s, _ = footprint.tune(*flags, "--devices", chosen, out=Path(folder, str(turn)))
            rates[chosen] += [sum(problem.trials for problem in result.problems) / wall_s] * bool(turn)
    one, two = map(statistics.median, rates.values())
    print(f"trials a second: {one:.1f} on one core, {two:.1f} on two; {two / one:.2f} times as many")


def store(arguments: argparse.Namespace) -> None:
    """The stored times are made up; the candidates and the resumed run are real."""
    with tempfile.TemporaryDirectory() as name:
        shapes, out = Path(name, "shapes.csv"), Path(name, "out")
        rows = (f"T,N,{64 + n // 100 * 8},{1 + n % 100},256,f32,1\n" for n in range(PROBLEMS))
        shapes.write_text("trans_a,trans_b,m,n,k,dtype,calls\n" + "".join(rows))
        flags = (shapes, "--backend", "cpu", "--min-share", 0)
        device = footprint.tune(*flags, "--budget", "8s", out=Path(name, "probe"))[0].devices[0]
        gemms = [Gemm(entry.problem, entry.origin) for entry in read_workload(shapes).entries]
        tasks, rng = [Task.of(gemm) for gemm in gemms], random.Random(0)
        family = max(space.families(gemms[-1].problem), key=lambda family: family.space.size_bound)
        candidates = list(
            map(family.candidate, make_strategy("random_sample", family.space, 0).ask(TRIALS_EACH))
        )
        with Store(out) as filled:
            filled.register(device, tasks)
            filled.append(device.key, (Baseline(task.key, Outcome.OK, 50.0, sample_s=1e-3) for task in tasks))
            for first in range(0, TRIALS_EACH, 10):  # the tasks take turns, as in a run
                trials = (
                    Trial(task.key, candidate, Outcome.OK, rng.uniform(50, 150), 50.0, rng.random() / 100)
                    for task in tasks
                    for candidate in candidates[first : first + 10]
                )
                filled.append(device.key, trials)
        # With no time to measure in, a run is nothing but resuming and writing its results.
        for budget in ("1s", "2s", "3s", "5s", "8s"):
            result, resume_s, _ = footprint.tune(*flags, "--budget", budget, out=out)
            if result.devices:
                break
        stored = sum(problem.trials for problem in result.problems)
        result, _, peak_mb = footprint.tune(*flags, "--budget", arguments.budget, out=out)
        added = sum(problem.trials for problem in result.problems) - stored
    print(f"{len(result.problems):,} problems and {stored:,} trials")
    print(f"resumed, from the command's start to its written results, in {resume_s:.1f} s (target: under 10)")
    print(f"coordinator: {peak_mb:.0f} MB while it added {added:,} trials (target: under 1000)")


def memory(arguments: argparse.Namespace) -> None:
    """Resuming leaves most tasks in the store. Here each one is searched, and passes through memory."""
    family = max(
        space.families(Problem.of(512, 64, 256, "f32", trans_a="T")), key=lambda f: f.space.size_bound
    )
    backend = SimulatedBackend()
    backend.families = lambda task: (family,)
    tasks = [replace(simulated_task(f"t{n}"), kind=str(n // 100)) for n in range(PROBLEMS)]
    settings = {"budget_s": 1e6, "min_share_percent": 0, "max_trials": TRIALS_EACH}
    with tempfile.TemporaryDirectory() as folder:
        result = simulate(tasks, Path(folder), backend, **settings)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    trials = sum(problem.trials for problem in result.problems)
    print(f"{trials:,} trials in {peak_mb:.0f} MB (target: under 1000)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {command: commands.add_parser(command.__name__) for command in (devices, cpu, store, memory)}
    for command, each in parsers.items():
        each.set_defaults(command=command)
    parsers[devices].add_argument("recordings", type=Path, nargs="+")
    parsers[devices].add_argument("--strategy")
    parsers[devices].add_argument("--trials", type=int, help="the most for each recording")
    parsers[store].add_argument("--budget", default="60s")
    arguments = parser.parse_args()
    arguments.command(arguments)


if __name__ == "__main__":
    main()
