"""How near `hotshape tensile run` comes to the shortest possible run, beside round-robin.

    python -m benchmarks.load_balance

The jobs are the tests' stand-ins for TensileLite: each holds one of 8 imagined GPUs for a known time.
This measures scheduling, and says nothing about kernels. It takes about five minutes.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.backends.amd.support import Checkout, tensile_config
from tests.support.cli import hotshape

DEVICES, SLOTS, TARGET = 8, 4, 1.10
# The number of jobs, the spread of their lengths (sigma of the logarithm), and how far sizes mislead.
SCENARIOS = {
    "few, very uneven": (24, 1.0, 0.0),
    "many": (96, 1.0, 0.0),
    "many, lengths misjudged by 30%": (96, 1.0, 0.3),
}


def write_jobs(
    folder: Path, scenario: tuple[int, float, float], bound_s: float, rng: random.Random
) -> list[Path]:
    """Calls vary over four orders of magnitude, whatever the length."""
    count, spread, misjudged = scenario
    works = [rng.lognormvariate(0, spread) for _ in range(count)]
    lengths = [work * rng.lognormvariate(0, misjudged) for work in works]
    scale = bound_s / max(max(lengths), sum(lengths) / DEVICES)
    return [
        tensile_config(
            folder,
            f"job_{index}",
            (8192, 8192, 1, round(8192 * work)),
            f"measure={length * scale:.4f}",
            calls=round(10 ** rng.uniform(0, 4)),
        )
        for index, (work, length) in enumerate(zip(works, lengths, strict=True))
    ]


def round_robin(checkout: Checkout, configs: list[Path], folder: Path) -> None:
    """Job i goes to device i mod 8, which has the same slots and the same lock."""
    client = next(checkout.root.rglob("tensilelite-client"))
    environment = {**os.environ, "PYTHONPATH": str(checkout.root / "tensilelite")}
    pools = [ThreadPoolExecutor(SLOTS) for _ in range(DEVICES)]
    runs = []
    for index, config in enumerate(configs):
        (build := folder / config.stem).mkdir(parents=True)
        lock = folder / f"gpulock_{index % DEVICES}"
        command = [
            checkout.bin / "Tensile",
            config,
            build,
            "--prebuilt-client",
            client,
            "--client-lock",
            lock,
        ]
        options = {"env": environment, "stdout": subprocess.DEVNULL, "check": True}
        runs.append(pools[index % DEVICES].submit(subprocess.run, command, **options))
    for run in runs:
        run.result()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--bound", type=float, default=40.0, help="the lower bound of each run, in seconds")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(f"Length of the run over its lower bound of {arguments.bound:g} s; the target is {TARGET:.2f}.")
    print(f"{'jobs':<38}{'hotshape':>10}{'round-robin':>13}")
    worst = 0.0
    for name, scenario in SCENARIOS.items():
        with tempfile.TemporaryDirectory() as scratch:
            checkout, work = Checkout(Path(scratch, "hipblaslt")), Path(scratch, "work")
            configs = write_jobs(work, scenario, arguments.bound, random.Random(arguments.seed))
            devices = ",".join(map(str, range(DEVICES)))
            started = time.monotonic()
            command = ["tensile", "run", checkout.root, work, "-d", devices, "-n", SLOTS]
            hotshape(*command, env=checkout.environment, check=True)
            between = time.monotonic()
            round_robin(checkout, configs, Path(scratch, "round-robin"))
            ours, theirs = (
                (b - a) / arguments.bound for a, b in ((started, between), (between, time.monotonic()))
            )
        print(f"{f'{scenario[0]}: {name}':<38}{ours:>10.3f}{theirs:>13.3f}", flush=True)
        worst = max(worst, ours)
    return int(worst > TARGET)


if __name__ == "__main__":
    sys.exit(main())
