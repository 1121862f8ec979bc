"""A program's own timer. Nothing in this folder knows of hotshape."""

import statistics
import time

SECONDS = 1.5


def measure(step, wait):
    """`wait` returns once the GPU has finished. A card at its power limit needs the first third to settle."""
    for _ in range(3):
        step()
    wait()
    times, started = [], time.perf_counter()
    while (now := time.perf_counter()) < started + SECONDS or len(times) < 12:
        step()
        wait()
        times.append(time.perf_counter() - now)
    print(f"{1e3 * statistics.fmean(times[len(times) // 3 :]):.4f} ms a step", flush=True)
