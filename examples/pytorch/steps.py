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
    parser.add_argument("--wait", action="store_true", help="after the first step, wait for a line of input")
    return parser


def measure(step, arguments):
    """`step` returns a tensor. Prints the median time of a step."""
    first = step().detach().float().cpu()
    if arguments.wait:
        print("ready", flush=True)
        input()
    times = []
    for _ in range(arguments.steps):
        started = time.perf_counter()
        step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    step_us = statistics.median(times[len(times) // 2 :]) * 1e6
    print(f"{step_us / 1e3:.3f} ms a step")
    if arguments.record:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(arguments.steps):
                step()
            torch.cuda.synchronize()
        print("profiled", flush=True)
        kernels = {e.key: e.device_time_total / arguments.steps for e in profile.key_averages()}
        gemms = {
            name: us for name, us in kernels.items() if _GEMM.search(name) and not _ATTENTION.search(name)
        }
        arguments.record.write_text(
            json.dumps({"step_us": step_us, "gemm_us": sum(gemms.values()), "kernels": gemms})
        )
        torch.save(first, arguments.record.with_suffix(".pt"))
