"""Capture, tune and run unmodified PyTorch programs, and set what they gain beside what `tune` predicted.

python -m benchmarks.deployment [MODE...] [--budget 20s] [--turns 12] [--out DIR]
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import footprint
from hotshape.engine.measure.statistics import compare

EXAMPLES = Path(__file__).parents[1] / "examples" / "pytorch"
# What is captured, and what then runs. A graph's calls are captured with graphs off.
MODES = {
    "decoder": (["decoder.py"], ["decoder.py"]),
    "decoder-graphs": (["decoder.py"], ["decoder.py", "--graphs"]),
    "bert": (["bert.py"], ["bert.py"]),
    "bert-compiled": (["bert.py", "--compile"], ["bert.py", "--compile"]),
}
SIDES = ("before", "after")


def program(words, *more):
    return [sys.executable, EXAMPLES / words[0], *words[1:], *more]


def stem(words):
    return "".join(words).replace(".py", "")


def capture(words, scratch):
    calls = scratch / f"{stem(words)}.json"
    if not calls.exists():
        if "--compile" in words:  # the compiler times GEMMs of its own, unless its cache is warm
            subprocess.run(program(words, "--steps", "1"), check=True)
        command = [*footprint.COMMAND, "capture", "-o", calls, "--", *program(words, "--steps", "1")]
        subprocess.run(command, check=True)
    return calls


def tune(captured, scratch, budget):
    """What `scratch` already holds is used again."""
    folder = scratch / stem(captured)
    if not folder.exists():
        footprint.tune(capture(captured, scratch), "--budget", budget, out=folder)


def read_until(process, word):
    if not any(line.strip() == word for line in process.stdout):
        raise SystemExit(f"{process.args} ended early")


def start(mode, side, scratch):
    captured, words = MODES[mode]
    record = scratch / f"{mode}.{side}.json"
    launcher = [
        *footprint.COMMAND,
        "run",
        scratch / stem(captured),
        "--report",
        record.with_suffix(".proof"),
        "--",
    ]
    command = launcher * (side == "after") + program(words, "--steps", "20", "--record", record, "--turns")
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def alternate(processes, turns):
    """The two sides take short turns, each going first equally often, and are then profiled."""
    for turn in range(turns):
        for process in processes[:: (-1) ** turn]:
            print(file=process.stdin, flush=True)
            read_until(process, "ready")
    for process in processes:
        print("profile", file=process.stdin, flush=True)
        read_until(process, "profiled")
    for process in processes:
        process.communicate()


def summary(mode, scratch):
    import torch

    before, after = (json.loads((scratch / f"{mode}.{side}.json").read_text()) for side in SIDES)
    step = compare(list(zip(before["step_us"], after["step_us"], strict=True)))
    proof = json.loads((scratch / f"{mode}.after.proof").read_text())
    rows = [row for row in proof["problems"] if not row["misses"]]
    hit_share = sum(row["hits"] for row in rows) / max(1, sum(row["calls"] for row in rows))
    plain, tuned = (torch.load(scratch / f"{mode}.{side}.pt") for side in SIDES)
    result = json.loads((scratch / stem(MODES[mode][0]) / "results.json").read_text())
    low, high = step.speedup_ci
    return (
        f"{mode:<15} hits {hit_share:.1%}; output differs by {(tuned - plain).norm() / plain.norm():.1e}; "
        f"predicted {result['speedup']:.3f}×; GEMM kernels {before['gemm_us']:.0f} → "
        f"{after['gemm_us']:.0f} µs, {before['gemm_us'] / after['gemm_us']:.3f}×; "
        f"step {step.default_us:.0f} → {step.tuned_us:.0f} µs, {step.speedup:.3f}× "
        f"({low:.3f} to {high:.3f}); {result['devices'][0]['model']}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modes", nargs="*", default=list(MODES), help=", ".join(MODES))
    parser.add_argument("--budget", default="20s")
    parser.add_argument("--turns", type=int, default=12)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = arguments.out or Path(name)
        scratch.mkdir(exist_ok=True)
        for mode in arguments.modes:
            tune(MODES[mode][0], scratch, arguments.budget)
        # Starting is slow, so all start at once.
        runs = {mode: [start(mode, side, scratch) for side in SIDES] for mode in arguments.modes}
        for process in itertools.chain(*runs.values()):
            read_until(process, "ready")
        for mode, processes in runs.items():
            alternate(processes, arguments.turns)
            print(summary(mode, scratch), flush=True)


if __name__ == "__main__":
    main()
