"""`hotshape optimize` on ten unchanged programs: its forecast and its proof beside each program's own timer.

python -m benchmarks.optimizing [PROGRAM...] [--turns 3] [--out DIR]
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hotshape
from benchmarks import footprint
from hotshape.engine.measure.statistics import PairedRounds

PROGRAMS = Path(__file__).with_name("programs")
NAMES = [
    "decoder",
    "compiled",
    "gpt2",
    "fp8",
    "vit",
    "lora",
    "experts",
    "resnet",
    "jax_training",
    "factorising",
]
STEP = r"([0-9.]+) ms a step"


def own_gain(command, folder, turns):
    """The plain program against `hotshape run`, with neither our clock nor our profiler."""
    rounds = PairedRounds(
        command, [*footprint.COMMAND, "run", folder, "--", *command], turns, random.Random(0)
    )

    def step_us(words):
        done = subprocess.run(words, capture_output=True, encoding="utf-8", check=True)
        return 1e3 * float(re.search(STEP, done.stdout)[1])

    return rounds.compare([list(map(step_us, order)) for order in rounds.orders]).speedup


def measured(command, folder, turns, **options):
    started = time.monotonic()
    result = hotshape.optimize(command, folder, metric=STEP, **options)
    figures = {"conclusion": result.conclusion, "all s": f"{time.monotonic() - started:.0f}"}
    if result.tuning:
        figures |= {"tuning s": f"{result.tuning.elapsed_s:.0f}", "GEMMs": f"{result.tuning.speedup:.3f}"}
    if expected := result.forecast:
        figures["forecast"] = "{:.3f} ({:.3f} to {:.3f}) {}".format(
            expected.speedup, *expected.interval, expected.regime
        )
    if gain := result.proof and result.proof.gain:
        own = own_gain(command, folder, turns) if turns else gain.figure.before / gain.figure.after
        figures |= {"proof": f"{gain.comparison.speedup:.3f}", "own timer": f"{own:.3f}"}
        figures |= {"step ms": f"{gain.figure.before:.3f}", "saving served": f"{gain.saving_served or 0:.1%}"}
    return result, figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=NAMES)
    parser.add_argument(
        "--turns", type=int, default=3, help="0 takes the timer's figures from the proof's runs"
    )
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.programs:
            command = [sys.executable, str(PROGRAMS / f"{name}.py")]
            _, figures = measured(command, Path(arguments.out or scratch, name), arguments.turns)
            print(f"{name}: " + "; ".join(f"{key} {value}" for key, value in figures.items()), flush=True)


if __name__ == "__main__":
    main()
