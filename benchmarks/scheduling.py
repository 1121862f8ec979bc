"""Evaluations until a workload is within 1% of its best total time: the scheduler against an equal split.

    python -m benchmarks.scheduling SPACES/h100-triton [--seeds 20]

The recorded shapes get calls in proportion to 1/rank, shuffled by the seed. The whole engine runs on the
replay back end, with transfer only within the run. Each shape's default is its median configuration, and
counts as an evaluation on both sides.
"""

import argparse
import itertools
import math
import random
import re
import statistics
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from hotshape.backends.replay.backend import ReplayBackend
from hotshape.backends.replay.pool import VirtualPool
from hotshape.backends.replay.recording import Recording, read_recording
from hotshape.engine import session as engine
from hotshape.records.device import Roofline
from hotshape.records.problem import Problem
from hotshape.records.settings import Settings
from hotshape.records.space import Config
from hotshape.records.subject import Gemm
from hotshape.records.task import Task
from hotshape.store.database import Store

TARGET = 0.2
WITHIN = 1.01
H100 = Roofline(3.0e12, {"bf16": 790e12}, launch_us=2.0)
BUILD_S = 0.85  # a Triton variant
BUDGET_S = 1200

Recordings = dict[str, tuple[Recording, Config]]
Evaluations = Iterable[tuple[str, float | None]]  # a task's key, and the time that was seen


def gemm(path: Path) -> Gemm:
    trans_a, trans_b, *sizes = re.fullmatch(r"([NT])([NT])_m(\d+)_n(\d+)_k(\d+)", path.stem).groups()
    return Gemm(Problem.of(*map(int, sizes), "bf16", trans_a=trans_a, trans_b=trans_b))


def median_config(recording: Recording) -> Config:
    working = sorted((entry.us, config) for config, entry in recording.entries.items() if entry.us)
    return working[len(working) // 2][1]


def scheduled(tasks: list[Task], recordings: Recordings, seed: int, strategy: str | None) -> Evaluations:
    backend = ReplayBackend(recordings, roofline=H100, build_s=BUILD_S)
    settings = Settings(budget_s=BUDGET_S, seed=seed, strategy=strategy)
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder)) as store:
        engine.run(tasks, VirtualPool([backend]), store, settings, started=0.0)
    return [(key, us) for (key, _), us in backend.evaluated.items()]


def equal_split(recordings: Recordings, rng: random.Random) -> Iterator[tuple[str, float | None]]:
    """Random search, the tasks taking turns."""
    queues = []
    for key, (recording, default) in recordings.items():
        others = [config for config in recording.entries if config != default]
        queues.append([(key, recording.entries[c].us) for c in [default, *rng.sample(others, len(others))]])
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues)))


def needed(evaluations: Evaluations, tasks: list[Task], recordings: Recordings) -> float:
    goal_us = WITHIN * sum(task.calls * recordings[task.key][0].best_us for task in tasks)
    best_us = dict.fromkeys(recordings, math.inf)
    for count, (key, us) in enumerate(evaluations, start=1):
        best_us[key] = min(best_us[key], us or math.inf)
        if sum(task.calls * best_us[task.key] for task in tasks) <= goal_us:
            return count
    return math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("spaces", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--strategy")
    arguments = parser.parse_args()
    shapes = [(gemm(path), read_recording(path)) for path in sorted(arguments.spaces.glob("*.csv"))]
    recordings = {shape.key: (recording, median_config(recording)) for shape, recording in shapes}
    rows = []
    print("seed  hotshape  equal split  ratio")
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        rng = random.Random(seed)
        ranks = rng.sample(range(1, len(shapes) + 1), len(shapes))
        tasks = [Task.of(shape, 1000 / rank) for (shape, _), rank in zip(shapes, ranks, strict=True)]
        ours = needed(scheduled(tasks, recordings, seed, arguments.strategy), tasks, recordings)
        theirs = needed(equal_split(recordings, rng), tasks, recordings)
        rows.append((ours, theirs, ours / theirs))
        print(f"{seed:4}  {ours:8}  {theirs:11}  {ours / theirs:5.3f}", flush=True)
    ours, theirs, ratio = map(statistics.median, zip(*rows, strict=True))
    print(
        f"medians: {ours:.0f} evaluations against {theirs:.0f}; ratio {ratio:.3f} (target: at most {TARGET})"
    )


if __name__ == "__main__":
    main()
