"""Time and profile an example's step. Nothing in this folder knows of hotshape."""

import argparse
import json
import re
import statistics
import time
from pathlib import Path

import torch

_GEMM = re.compile(r"nvjet|gemm|gemv|splitKreduce|xmma|cutlass", re.IGNORECASE)
_ATTENTION = re.compile(r"flash|fmha|sdpa", re.IGNORECASE)


def parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--record", type=Path, help="write the times here, and the first output beside it")
    parser.add_argument("--turns", action="store_true", help="time --steps for each empty line of input")
    return parser


def median_step_us(step, count):
    times = []
    for _ in range(count):
        started = time.perf_counter()
        step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times[len(times) // 2 :]) * 1e6


def gemm_kernels_us(step, count):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        median_step_us(step, count)
    print("profiled", flush=True)
    kernels = {event.key: event.device_time_total / count for event in profile.key_averages()}
    return {name: us for name, us in kernels.items() if _GEMM.search(name) and not _ATTENTION.search(name)}


def measure(step, arguments):
    """`step` returns a tensor. With --turns, several programs can be timed in alternation."""
    first = step().detach().float().cpu()
    turns_us = [] if arguments.turns else [median_step_us(step, arguments.steps)]
    while arguments.turns and not input("ready\n"):
        turns_us.append(median_step_us(step, arguments.steps))
    print(f"{statistics.median(turns_us) / 1e3:.3f} ms a step")
    if arguments.record:
        kernels = gemm_kernels_us(step, arguments.steps)
        record = {"step_us": turns_us, "gemm_us": sum(kernels.values()), "kernels": kernels}
        arguments.record.write_text(json.dumps(record))
        torch.save(first, arguments.record.with_suffix(".pt"))
