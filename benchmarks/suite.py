"""Tune the suite from a cold cache, then time the plans beside every peer in one process, interleaved.

python -m benchmarks.suite [--budget 75s] [--out DIR] [--shapes FILE...] [--without-compile] [--overlap]

Other flags go to `tune`. suite_fp8.csv and suite_odd.csv have further shapes.
A folder that already holds a result is only timed. Where max-autotune fails, it counts as the default.
"""

import argparse
import json
import math
import os
import statistics
import tempfile
import time
from pathlib import Path

import msgspec

from benchmarks import footprint, peers
from hotshape.records.problem import Problem
from hotshape.records.space import DEFAULT
from hotshape.store.result_files import read_results

SUITE = Path(__file__).with_name("suite.csv")
PEERS = ("heuristic", "max-autotune")


def compiled_product(p, scales):
    import torch

    def scale_matrix(scaling, operand, lines):
        if scaling == "block_128x128":
            return scales[operand].view(-(-lines // 128), -1)
        return scales[operand].view(1, 1) if scaling == "scalar" else scales[operand].view(-1, lines).T

    def product(a, b):  # the tensors hold the transposes, so this is Dᵀ
        a, b = a[:, : p.a.rows], b[:, : p.b.rows]
        if scales:
            left, right = scale_matrix(p.scale_b, 1, p.n), scale_matrix(p.scale_a, 0, p.m).T
            return torch._scaled_mm(b, a.T, left, right, out_dtype=torch.bfloat16)
        return (b.T if p.trans_b == "T" else b) @ (a.T if p.trans_a == "T" else a)

    return peers.max_autotune(product)


def compile_ahead(row):
    from benchmarks import stopwatch

    problem = msgspec.convert(row.problem, Problem)
    compiled_product(problem, stopwatch.random_scales(problem))(*stopwatch.random_operands(problem)[:2])


def compiled_graph(contest):
    """With a remark on its output. The graph is ours, as for every contender."""
    p = contest.problem
    compiled = compiled_product(p, contest.scales)
    output = compiled(*contest.operands[0][:2])
    outputs = []  # held during the capture, so that each call writes cold memory as the others do
    graph = contest.graph(lambda a, b, d: outputs.append(compiled(a, b)))
    keeps_strides = output.stride(1) == 1 and (p.n == 1 or output.stride(0) == p.ldd)
    return graph, "" if keeps_strides else "; max-autotune's output has other strides"


def kind_of(problem):
    if problem.arithmetic == "f8":
        return f"fp8, {problem.scale_a}"
    aligned = all(ld % 8 == 0 for ld in (problem.lda, problem.ldb, problem.ldd))
    return "f32" if problem.a_type == "f32" else "aligned" if aligned else "misaligned"


def contend(backend, row, with_compile):
    from benchmarks import stopwatch

    problem = msgspec.convert(row.problem, Problem)
    contest = stopwatch.Contest(backend, problem)
    graphs = {"default": contest.candidate_graph(DEFAULT), "hotshape": contest.winner_graph(row.winner)}
    tuning_s, remark = {}, ""
    graphs["heuristic"], tuning_s["heuristic"] = contest.best_of_heuristic()
    if with_compile:
        started = time.monotonic()
        try:
            graphs["max-autotune"], remark = compiled_graph(contest)
        except RuntimeError as error:
            remark = f"; max-autotune failed: {str(error).splitlines()[0]}"
        tuning_s["max-autotune"] = time.monotonic() - started
    us = contest.time(graphs)
    gains = {name: us["default"] / each for name, each in us.items()}
    gains["better peer"] = max(gains[name] for name in PEERS if name in gains)
    return {
        "label": row.label,
        "kind": kind_of(problem),
        "default_us": us["default"],
        "gains": gains | {"predicted": row.speedup or 1.0, "roofline": us["default"] / row.floor_us},
        "family": row.winner.family if row.winner else row.status,
        "scratch_bytes": row.winner.plan["scratch_bytes"] if row.winner else 0,
        "remark": remark,
        "tuning_s": tuning_s,
    }


def show(result, with_compile, out, pool, turn):
    from benchmarks import stopwatch

    backend, rows = stopwatch.open_backend(result.devices[0]), []
    columns = [*PEERS[: 1 + with_compile], "better peer", "hotshape", "predicted", "roofline"]
    print(f"\n{'problem':<26}{'default µs':>11}" + "".join(f"{name:>13}" for name in columns))
    longest_first = sorted(result.problems, key=lambda row: -row.default_us)  # timed while the rest compile
    for problem in peers.as_compiled(pool, compile_ahead, longest_first):
        with turn:
            rows.append(row := contend(backend, problem, with_compile))
        gains = "".join(f"{row['gains'].get(name, math.nan):13.3f}" for name in columns)
        remark = (
            f", {row['scratch_bytes'] / 2**20:.0f} MiB of scratch" * bool(row["scratch_bytes"])
            + row["remark"]
        )
        print(f"{row['label']:<26}{row['default_us']:11.2f}{gains}  {row['family']}{remark}", flush=True)
        (out / "contest.json").write_text(json.dumps(rows, indent=1))
    for title in (*sorted({row["kind"] for row in rows}), "all"):
        chosen = [row for row in rows if title in (row["kind"], "all")]
        means = (statistics.geometric_mean(row["gains"].get(name, 1) for row in chosen) for name in columns)
        print(f"{f'geometric mean, {len(chosen)} {title}':<37}" + "".join(f"{x:13.3f}" for x in means))
    timed = PEERS[: 1 + (with_compile and not pool)]
    spent = {name: sum(row["tuning_s"][name] for row in rows) for name in timed}
    print(
        "Tuning:",
        ", ".join(f"{name} {s:.0f} s" for name, s in (spent | {"hotshape": result.elapsed_s}).items()),
    )
    device = result.devices[0]
    print(f"{device.model}, cuBLAS {device.versions['cublaslt']}, {len(os.sched_getaffinity(0))} cores")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="75s")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--shapes", type=Path, nargs="+", default=[SUITE])
    parser.add_argument("--without-compile", action="store_true", help="leave out the slowest peer")
    parser.add_argument("--overlap", action="store_true", help="compile it on the side, untimed")
    arguments, more_flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("HOTSHAPE_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[name] = f"{scratch}/{name}"
        out = arguments.out or Path(scratch, "tuned")
        with peers.side_by_side(arguments.overlap and not arguments.without_compile) as (pool, turn):
            if not (out / "results.json").exists():
                flags = ("--budget", arguments.budget, "--min-share", 0, "--cover-tokens", "none")
                footprint.tune(*arguments.shapes, *flags, *more_flags, out=out)
            show(read_results(out), not arguments.without_compile, out, pool, turn)


if __name__ == "__main__":
    main()
