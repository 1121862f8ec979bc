"""Capture, tune and run the program in triton_cases.py, and compare its own timers and outputs.

python -m benchmarks.triton_gains [GROUP ...] [--budget 3m]
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HOTSHAPE = [sys.executable, "-m", "hotshape"]


def timed(groups, folder, side, cache, *prefix):
    """The program's figures by case. Its outputs go to the side's folder."""
    (folder / side).mkdir(parents=True, exist_ok=True)
    command = [*prefix, sys.executable, "-m", "benchmarks.triton_cases", folder / side, *groups]
    environment = os.environ | {"TRITON_CACHE_DIR": str(folder / f"{cache}-cache")}
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    lines = (json.loads(line) for line in printed.splitlines() if line.startswith(b'{"case"'))
    return {line["case"]: line for line in lines}


def difference(folder, case):
    import torch

    plain, tuned = (torch.load(folder / side / f"{case}.pt") for side in ("plain", "tuned"))
    return float((tuned - plain).norm() / plain.norm())


def compare(groups, folder, budget, pairs):
    """Each side starts with an empty Triton cache, so its first run shows what start-up costs."""
    side = functools.partial(timed, groups, folder)
    plain, tuned = [side("plain", "plain")], []
    side("captured", "plain", *HOTSHAPE, "capture", "-o", folder / "calls.json", "--")
    flags = ["--budget", budget, "--min-share", "0", "--out", folder / "result"]
    subprocess.run([*HOTSHAPE, "tune", folder / "calls.json", *flags], check=False)
    for pair in range(pairs):
        plain += [side("plain", "plain")] if pair else []
        tuned.append(side("tuned", "tuned", *HOTSHAPE, "run", folder / "result", "--"))
    print("| Case | Plain µs | Tuned µs | Gain | In each pair | Outputs differ by | First call |")
    for case in plain[0]:
        before, after = ([each[case]["us"] for each in runs] for runs in (plain, tuned))
        gains = " ".join(f"{a / b:.3f}" for a, b in zip(before, after, strict=True))
        before, after = map(statistics.median, (before, after))
        first = " to ".join(f"{runs[0][case]['first_call_s']:.1f} s" for runs in (plain, tuned))
        figures = f"{before:.1f} | {after:.1f} | {before / after:.3f} | {gains}"
        print(f"| {case} | {figures} | {difference(folder, case):.1e} | {first} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help="of block_gemm, moe, paged, sage, fla and liger")
    parser.add_argument("--budget", default="3m")
    parser.add_argument("--pairs", type=int, default=2)
    parser.add_argument("--out", type=Path, help="a new folder in which to keep the results")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        compare(options.groups, options.out or Path(scratch), options.budget, options.pairs)


if __name__ == "__main__":
    main()
