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


def program(words, *more):
    return [sys.executable, EXAMPLES / words[0], *words[1:], *more]


def stem(words):
    return "".join(words).replace(".py", "")


def capture(words, scratch):
    calls = scratch / f"{stem(words)}.json"
    if not calls.exists():
        command = [*footprint.COMMAND, "capture", "-o", calls, "--", *program(words, "--steps", "1")]
        subprocess.run(command, check=True)
    return calls


def tuned_folder(captured, scratch, budget):
    """What `scratch` already holds is used again."""
    folder = scratch / stem(captured)
    if not folder.exists():
        footprint.tune(capture(captured, scratch), "--budget", budget, out=folder)
    return folder


def measure(mode, scratch, budget, pairs):
    import torch

    captured, words = MODES[mode]
    folder, proof = tuned_folder(captured, scratch, budget), scratch / f"{mode}.proof.json"
    launchers = {"before": [], "after": [*footprint.COMMAND, "run", folder, "--report", proof, "--"]}
    records = {side: [] for side in launchers}
    for pair in range(pairs):
        for side in sorted(launchers, reverse=pair % 2):
            record = scratch / f"{mode}.{side}.json"
            subprocess.run(
                [*launchers[side], *program(words, "--steps", "100", "--record", record)], check=True
            )
            records[side].append(json.loads(record.read_text()))

    def gain(name):
        before, after = (statistics.fmean(record[name] for record in records[side]) for side in launchers)
        return f"{before:8.0f} → {after:6.0f} µs, {before / after:.3f}×"

    rows = [row for row in json.loads(proof.read_text())["problems"] if not row["misses"]]
    hit_share = sum(row["hits"] for row in rows) / max(1, sum(row["calls"] for row in rows))
    before, after = (torch.load(scratch / f"{mode}.{side}.pt") for side in launchers)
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
        lines = []
        for mode in arguments.modes:
            lines.append(measure(mode, scratch, arguments.budget, arguments.pairs))
            print(lines[-1], flush=True)
    print("\n".join(lines))


if __name__ == "__main__":
    main()
