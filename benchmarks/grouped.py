"""Grouped GEMMs' winners beside PyTorch's kernel and max-autotune, and the host time that the hook adds.

python -m benchmarks.grouped [--budget 3m] [--tokens 1 8 ...] [--layers NAME ...] [--fp8] [--gradient]
    [--without-compile] [--overlap] [--out DIR]

The stopwatch is not the tuner's, and its routings are drawn anew, so the tuner has seen none of them.
"""

import argparse
import itertools
import math
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import hotshape
from benchmarks import peers
from benchmarks.stopwatch import ROTATION_BYTES, Stopwatch
from hotshape.backends.cuda.grouped.operands import pytorchs
from hotshape.backends.cuda.grouped.piece.calls import GroupedCall
from hotshape.backends.cuda.grouped.piece.launch import GroupedKernel
from hotshape.deploy.program import applied
from hotshape.records.subject import GroupedGemm
from hotshape.store.result_files import read_results
from hotshape.workload.model import Entry, Workload

LAYERS = {  # experts, inner size, hidden size, experts for each token
    "qwen3-30b": (128, 768, 2048, 8),
    "qwen3-next": (512, 512, 2048, 10),
    "gpt-oss-20b": (32, 2880, 2880, 4),
    "mixtral-half": (8, 7168, 4096, 2),
    "deepseek-v2-lite": (64, 1408, 2048, 6),
    "qwen3-235b": (128, 1536, 4096, 8),
}
POPULARITY = 0.6  # the spread of the logarithms of the experts' shares
HOST_TIME = """
import sys, time, torch
from benchmarks.grouped import operands, pytorchs
for sizes in eval(sys.argv[1]):
    call, bursts = operands(*sizes)[0], []
    for _ in range(30):  # each too short to fill the GPU's queue
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(50):
            pytorchs(call)
        bursts.append(time.perf_counter() - started)
    print(sorted(bursts)[15] / 50 * 1e6)
"""


def routing(experts, chosen, tokens):
    """Each token draws its experts, of which some are more popular than others."""
    popularity = (POPULARITY * torch.randn(experts)).exp()
    return torch.multinomial(popularity.expand(tokens, -1), chosen).flatten().bincount(minlength=experts)


def operands(experts, chosen, tokens, n, k, fp8, gradient):
    dtype, rows = torch.float8_e4m3fn if fp8 else torch.bfloat16, tokens * chosen
    weights = torch.randn(experts, n, k, device="cuda", dtype=torch.bfloat16).to(dtype)
    weights = weights.view(experts, k, n) if gradient else weights.mT
    scales = [0.5 + torch.rand(size, device="cuda") for size in (rows, (experts, n))] if fp8 else []
    copies = max(4, math.ceil(ROTATION_BYTES / (min(experts, rows) * weights[0].nbytes)))
    return [
        GroupedCall(
            torch.randn(rows, k, device="cuda").to(dtype),
            weights,
            routing(experts, chosen, tokens).cumsum(0).int().cuda(),
            *scales,
        )
        for _ in range(copies)
    ]


def subject(calls):
    sizes = (call.offsets.diff(prepend=call.offsets.new_zeros(1)).tolist() for call in calls[:4])
    routings = tuple(tuple(sorted(filter(None, each), reverse=True)) for each in sizes)
    return GroupedGemm(**calls[0].description(), torch=str(torch.__version__), routings=routings)


def has_peer(case):
    """PyTorch 2.11 times max-autotune's choices on offsets that it rounds to eights, and so past the end."""
    return case[1] * case[2] % 8 <= 4


def compile_ahead(case):
    if has_peer(case):
        peers.max_autotune(pytorchs)(operands(*case)[0])
    torch.cuda.empty_cache()


def times_us(row, calls, compiled):
    """PyTorch's, ours and max-autotune's."""
    ways = [pytorchs, GroupedKernel(torch, row.winner.plan["steps"][0], calls[0]) if row.winner else pytorchs]
    if compiled:
        ways.append(peers.max_autotune(pytorchs))
    expected = pytorchs(calls[0]).float()
    assert (ways[1](calls[0]).float() - expected).norm() < 0.01 * expected.norm(), row.label
    hot = bool(row.winner and "sustained" in row.winner.other_regimes)
    stopwatch = Stopwatch([(call,) for call in calls], runs_hot=hot)
    return list(stopwatch.time({place: stopwatch.graph(way) for place, way in enumerate(ways)}).values())


def print_host_times(folder, sizes):
    """Of a call with a winner, and of one with a token more, which has none."""
    command = [sys.executable, "-c", HOST_TIME, repr([sizes, (*sizes[:2], sizes[2] + 1, *sizes[3:])])]
    with tempfile.TemporaryDirectory() as counts:
        sides = {}, hotshape.run_environment(folder, counts=counts)
        plain, hooked = (subprocess.check_output(command, env=applied(side)).split() for side in sides)
    for name, before, after in zip(("with a winner", "without"), plain, hooked, strict=True):
        print(f"Host time of an eager call {name}: {float(before):.1f} µs plain, {float(after):.1f} hooked")


def show(rows, compiled, pool, turn):
    gains = {case[2]: [] for case in rows}
    print("tokens  problem  floor µs  PyTorch µs  ours µs  gain  tune said  max-autotune's gain")
    longest_first = sorted(rows, key=lambda case: -case[2])  # timed while the rest compile
    for case in peers.as_compiled(pool, compile_ahead, longest_first):
        row = rows[case]
        with turn:
            default_us, *others_us = times_us(row, operands(*case), compiled and has_peer(case))
            torch.cuda.empty_cache()
        gains[case[2]].append([default_us / us for us in others_us])
        ours, *peer = (f"{gain:.3f}" for gain in gains[case[2]][-1])
        said = f"{row.speedup:.3f}" if row.winner else f"({row.reason})"
        times = (f"{us:.1f}" for us in (row.floor_us or math.nan, default_us, others_us[0]))
        print(case[2], row.label, *times, ours, said, *peer, sep="  ", flush=True)
    for tokens, found in gains.items():
        ours = [each[0] for each in found]
        print(f"{tokens} tokens: geometric mean {statistics.geometric_mean(ours):.3f}, least {min(ours):.3f}")
        if both := [each for each in found if len(each) > 1]:
            means = map(statistics.geometric_mean, zip(*both, strict=True))
            print("  On the {} with a peer: {:.3f}, and max-autotune {:.3f}".format(len(both), *means))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="3m")
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 8, 64, 512, 4096])
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=list(LAYERS))
    for flag in ("--fp8", "--gradient", "--without-compile", "--overlap"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--out", type=Path, default=Path("grouped-results"), help="only timed, if tuned")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    cases = []
    for name, tokens in itertools.product(arguments.layers, arguments.tokens):
        experts, inner, hidden, chosen = LAYERS[name]
        for n, k in ((2 * inner, hidden), (hidden, inner)):
            cases.append((experts, chosen, tokens, n, k, arguments.fp8, arguments.gradient))
    subjects = [subject(operands(*case)) for case in cases]
    torch.cuda.empty_cache()
    # Equal shares of the time, as a geometric mean weighs them.
    entries = tuple(Entry(each, round(1e13 / max(each.data_bytes, each.flops / 260))) for each in subjects)
    options = {"budget": arguments.budget, "min_share": 0, "cover_tokens": "none"}
    with peers.side_by_side(arguments.overlap and not arguments.without_compile) as (pool, turn):
        if not (arguments.out / "results.json").exists():
            hotshape.tune(Workload(entries), arguments.out, **options)
        result = read_results(arguments.out)
        print(f"Tuning took {result.elapsed_s:.0f} s on {result.devices[0].model}.")
        print_host_times(arguments.out, cases[0])
        by_call = {row.subject.call_key: row for row in result.problems}
        rows = {case: by_call[each.call_key] for case, each in zip(cases, subjects, strict=True)}
        show(rows, not arguments.without_compile, pool, turn)


if __name__ == "__main__":
    main()
