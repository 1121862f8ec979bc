"""Tune a log on the GPU, then time the winners beside the best of cuBLASLt's heuristic list.

python -m benchmarks.gpu_workload LOG [--budget 60s] [--out DIR]
"""

import argparse
import statistics
import tempfile

import msgspec

from benchmarks import footprint
from hotshape.records.problem import Problem
from hotshape.records.space import DEFAULT


def compare(result, with_heuristic=True):
    from benchmarks import stopwatch

    backend, rows = stopwatch.open_backend(result.devices[0]), []
    names = ["heuristic"] * with_heuristic + ["hotshape"]
    print(f"\n{'problem':<28}" + "".join(f"{name:>11}" for name in ("default µs", *names, "predicted")))
    for row in result.problems:
        contest = stopwatch.Contest(backend, msgspec.convert(row.problem, Problem))
        graphs = {"default": contest.candidate_graph(DEFAULT)}
        if with_heuristic:
            graphs["heuristic"], _ = contest.best_of_heuristic()
        us = contest.time(graphs | {"hotshape": contest.winner_graph(row.winner)})
        rows.append(us)
        family = row.winner.family if row.winner else row.status
        gains = "".join(f"{us['default'] / us[name]:11.3f}" for name in names)
        print(f"{row.label:<28}{us['default']:11.2f}{gains}{row.speedup or 1:11.3f}  {family}", flush=True)
    for name in names:
        weighted = [
            (row.calls * us["default"], row.calls * us[name])
            for row, us in zip(result.problems, rows, strict=True)
        ]
        total = sum(before for before, _ in weighted) / sum(after for _, after in weighted)
        mean = statistics.geometric_mean(before / after for before, after in weighted)
        print(f"{name}: {total:.3f}× on total time, geometric mean {mean:.3f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("--budget", default="60s")
    parser.add_argument("--out", default=None)
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        out = arguments.out or scratch
        flags = ["--budget", arguments.budget, "--cover-tokens", "none", *flags]
        result, wall_s, peak_mb = footprint.tune(arguments.log, *flags, out=out)
    compare(result)
    device = result.devices[0]
    print(f"tune said {result.speedup:.3f}×, in {wall_s:.1f} s, with a coordinator of {peak_mb:.0f} MB")
    print(f"{device.model}, cuBLAS {device.versions['cublaslt']}")


if __name__ == "__main__":
    main()
