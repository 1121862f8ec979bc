"""Capture, tune and run unmodified PyTorch programs, and set what they gain beside what `tune` predicted.

python -m benchmarks.deployment [MODE...] [--budget 20s] [--pairs 2] [--out DIR]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import footprint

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


def start(mode, scratch, pairs):
    """Each run's side, record and process, in turn. Starting is slow, so all start at once."""
    captured, words = MODES[mode]
    folder, runs = scratch / stem(captured), []
    for pair in range(pairs):
        for side in sorted(SIDES, reverse=pair % 2):
            record = scratch / f"{mode}.{side}{pair}.json"
            launcher = [*footprint.COMMAND, "run", folder, "--report", record.with_suffix(".proof"), "--"]
            command = program(words, "--steps", "40", "--record", record, "--wait")
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            runs.append((side, record, subprocess.Popen(launcher * (side == "after") + command, **pipes)))
    return runs


def take_turns(processes):
    for process in processes:
        read_until(process, "ready")
    for process in processes:
        print(file=process.stdin, flush=True)
        read_until(process, "profiled")
    for process in processes:
        process.communicate()


def summary(mode, scratch, runs):
    import torch

    folder = scratch / stem(MODES[mode][0])
    records = {
        side: [json.loads(path.read_text()) for each, path, _ in runs if each == side] for side in SIDES
    }

    def gain(name):
        before, after = ([record[name] for record in records[side]] for side in SIDES)
        shown = (" ".join(f"{us:.0f}" for us in side) for side in (before, after))
        return f"{' → '.join(shown)} µs, {statistics.fmean(before) / statistics.fmean(after):.3f}×"

    proof = json.loads((scratch / f"{mode}.after0.proof").read_text())
    rows = [row for row in proof["problems"] if not row["misses"]]
    hit_share = sum(row["hits"] for row in rows) / max(1, sum(row["calls"] for row in rows))
    before, after = (torch.load(scratch / f"{mode}.{side}0.pt") for side in SIDES)
    result = json.loads((folder / "results.json").read_text())
    return (
        f"{mode:<15} hits {hit_share:.1%}; output differs by {(after - before).norm() / before.norm():.1e}; "
        f"predicted {result['speedup']:.3f}×; GEMM kernels {gain('gemm_us')}; step {gain('step_us')}; "
        f"{result['devices'][0]['model']}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modes", nargs="*", default=list(MODES), help=", ".join(MODES))
    parser.add_argument("--budget", default="20s")
    parser.add_argument("--pairs", type=int, default=2)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = arguments.out or Path(name)
        scratch.mkdir(exist_ok=True)
        for mode in arguments.modes:
            tune(MODES[mode][0], scratch, arguments.budget)
        runs = {mode: start(mode, scratch, arguments.pairs) for mode in arguments.modes}
        take_turns([process for each in runs.values() for _, _, process in each])
        print("\n".join(summary(mode, scratch, each) for mode, each in runs.items()))


if __name__ == "__main__":
    main()
