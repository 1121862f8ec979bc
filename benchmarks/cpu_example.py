"""Tune the bundled example on the processor, then time `load(DIR).matmul` against NumPy with a plain clock.

python -m benchmarks.cpu_example [--budget 25s] [--out DIR]
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time

from benchmarks import footprint
from hotshape.backends.cpu.discovery import ONE_THREAD

ROTATION_BYTES = 256 * 2**20  # of each problem's weights: several times a last-level cache
ROUNDS = 9


def operands(problem, rng):
    """Activations, and as many weights as no cache holds, laid out as a NumPy program would have them."""
    m, n, k = (problem[name] for name in "mnk")
    weights = rng.random((ROTATION_BYTES // (4 * m * k), m * k), "f4") - 0.5
    shaped = [w.reshape(m, k).T if problem["trans_a"] == "T" else w.reshape(k, m) for w in weights]
    return rng.random((n, k), "f4") - 0.5, shaped


def contest(contenders, x, weights):
    """Each one's median µs a call, over passes through all the weights in alternating order."""
    times = {name: [] for name in contenders}
    for turn in range(ROUNDS):
        for name in list(contenders)[:: -1 if turn % 2 else 1]:
            started = time.perf_counter()
            for weight in weights:
                contenders[name](x, weight)
            times[name].append((time.perf_counter() - started) / len(weights) * 1e6)
    return [statistics.median(each) for each in times.values()]


def compare(result, folder):
    """Prints a row for each problem, and returns the speed-up of the total time."""
    import numpy as np

    import hotshape

    table, rng = hotshape.load(folder), np.random.default_rng(0)
    before = after = 0.0
    print(f"\n{'problem':<22}{'NumPy µs':>10}{'hotshape µs':>13}{'speed-up':>10}{'predicted':>11}")
    for row in result.problems:
        x, weights = operands(row.problem, rng)
        hits = table.hits
        np.testing.assert_allclose(table.matmul(x, weights[0]), x @ weights[0], atol=1e-3)
        assert table.hits - hits == bool(row.winner)
        numpy_us, tuned_us = contest({"numpy": np.matmul, "hotshape": table.matmul}, x, weights)
        before, after = before + row.calls * numpy_us, after + row.calls * tuned_us
        gains = f"{numpy_us / tuned_us:10.2f}{row.speedup or 1:11.2f}"
        print(f"{row.label:<22}{numpy_us:10.0f}{tuned_us:13.0f}{gains}", flush=True)
    return before / after


def help_s():
    started = time.perf_counter()
    subprocess.run([*footprint.COMMAND, "--help"], check=True, capture_output=True)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="25s")
    parser.add_argument("--out", default=None)
    arguments = parser.parse_args()
    # Before NumPy is imported: one thread, and the kernel that OpenBLAS itself thinks best.
    os.environ.update(ONE_THREAD)
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as scratch:
        out = arguments.out or scratch
        flags = ("--example", "--backend", "cpu", "--budget", arguments.budget)
        result, wall_s, peak_mb = footprint.tune(*flags, out=out)
        speedup = compare(result, out)
    print(f"total time: {speedup:.2f}× (target 1.2×); tune said {result.speedup:.2f}×, in {wall_s:.1f} s")
    print(f"coordinator: {peak_mb:.0f} MB (target under 500 MB)")
    print(f"hotshape --help: {statistics.median(help_s() for _ in range(7)):.2f} s (target under 0.3 s)")
    device = result.devices[0]
    print(f"{device.model}, NumPy {device.versions['numpy']}, {device.versions['blas']}, one thread")


if __name__ == "__main__":
    main()
