"""Time `hotshape inspect` on large generated logs and traces, with its peak memory.

    python -m benchmarks.reading [--megabytes 1000] [--folder /tmp] [--repeats 3] [--limits] [CASE...]

Each case runs at the full size and at a tenth of it, and its counts are checked. One file exists at a time.
With --limits, the time is that to refuse input over each limit, with 4 GB of address space.
"""

import argparse
import gzip
import itertools
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from hotshape.support.text_input import GZIP_BYTES
from hotshape.workload import limits

DISTINCT = 10_000
MEMORY_MB = 300
INSPECT = [sys.executable, "-m", "hotshape", "inspect"]
REPLAY = [sys.executable, "-m", "hotshape", "kernel", "replay"]


def repeating_sizes():
    rng = random.Random(0)
    grid = [(m, n, k) for m in (1024, 4096, 12288, 151936) for n in range(1, 2001) for k in (4096, 12288)]
    sizes = rng.sample(grid, DISTINCT)
    while True:
        yield rng.choice(sizes)


def bench_lines(sizes):
    return (
        f"hipblaslt-bench --api_method c -m {m} -n {n} -k {k} --lda {k} --ldb {k} --ldc {m} --ldd {m}  "
        "--stride_a 0 --stride_b 0 --stride_c 0 --stride_d 0  --alpha 1.000000 --beta 0.000000 --transA T "
        "--transB N --batch_count 1  --a_type bf16_r --b_type bf16_r --c_type bf16_r --d_type bf16_r "
        "--scale_type f32_r --bias_type f32_r   --compute_type f32_r \n"
        for m, n, k in sizes
    )


def prefixed_bench_lines(sizes):
    for number, line in enumerate(bench_lines(sizes)):
        yield f"[rank{number % 8}] {number / 1e4:.4f} {line}"


def cublaslt_lines(sizes):
    rng = random.Random(0)
    for m, n, k in sizes:
        a, b, d = (f"0X{0x7F0000000000 + 512 * rng.getrandbits(28):X}" for _ in range(3))
        out = f"[type=R_16BF rows={m} cols={n} ld={m}]"
        yield (
            "[2026-01-02 03:04:05][cublasLt][613][Trace][cublasLtTSTMatmul] "
            f"A={a} Adesc=[type=R_16BF rows={k} cols={m} ld={k}] B={b} Bdesc=[type=R_16BF rows={k} cols={n} "
            f"ld={k}] C={d} Cdesc={out} D={d} Ddesc={out} computeDesc=[computeType=COMPUTE_32F "
            "scaleType=R_32F transa=OP_T smCountTarget=132] algo=[algoId=66 tile=MATMUL_TILE_64x40 "
            "stages=MATMUL_STAGES_64xAUTO customOption=3 clusterShape=CLUSTER_SHAPE_1x2x1] workSpace=0X0 "
            "workSpaceSizeInBytes=0 beta=0 outOfPlace=0 stream=0X0\n"
        )


def trace_events(sizes):
    """One long line in which every operator is a GEMM: the most that a trace can ask to be remembered."""
    for number, (m, n, k) in enumerate(sizes, 1):
        timing = f'"pid": 1, "tid": 1, "ts": {7e12 + 20 * number:.3f}, "dur": 12.5'
        ids = f'"External id": {number}, "correlation": {number + 7}'
        yield (
            f'{{"ph": "X", "cat": "cpu_op", "name": "aten::mm", {timing}, "args": {{"External id": {number}, '
            '"Concrete Inputs": ["", ""], "Input type": ["c10::BFloat16", "c10::BFloat16"], '
            f'"Input Strides": [[{k}, 1], [1, {k}]], "Input Dims": [[{n}, {k}], [{k}, {m}]]}}}}, '
            f'{{"ph": "X", "cat": "cuda_driver", "name": "cuLaunchKernelEx", {timing}, "args": {{{ids}}}}}, '
            f'{{"ph": "X", "cat": "kernel", "name": "nvjet_sm90_tst_64x8_64x16_2x1_v_bz_TNT", {timing}, '
            f'"args": {{{ids}, "stream": 7, "grid": [132, 1, 1], "block": [384, 1, 1]}}}}, '
        )


# The start of the file, a source of text with one call in each piece, and the end of the file.
CASES = {
    "bench": ("", bench_lines, ""),
    "prefixed": ("", prefixed_bench_lines, ""),
    "cublaslt": ("", cublaslt_lines, ""),
    "trace": ('{"traceEvents": [', trace_events, '{"ph": "i"}]}'),
}


def generate(case, path, size_bytes):
    start, pieces, end = CASES[case]
    calls = written = 0
    with path.open("w", encoding="utf-8") as file:
        file.write(start)
        for piece in pieces(repeating_sizes()):
            calls, written = calls + 1, written + file.write(piece)
            if written >= size_bytes:
                break
        file.write(end)
    return calls


class Usage(NamedTuple):
    wall_s: float
    processor_s: float  # which a busy machine changes far less
    peak_mb: float

    def __str__(self):
        return f"{self.wall_s:.1f} s ({self.processor_s:.1f} s of processor time)"


def run(command, output, status=0, **options):
    started = time.perf_counter()
    with output.open("wb") as stdout:
        process = subprocess.Popen(command, stdout=stdout, **options)
        _, ended, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(ended) != status:
        sys.exit(f"{command} did not end with status {status}.")
    return Usage(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def best(runs):
    wall_s, processor_s, peak_mb = zip(*runs, strict=True)
    return Usage(min(wall_s), min(processor_s), max(peak_mb))


def measure(case, folder, size_bytes, repeats, with_peer):
    """The calls, our usage, and that of `sort | uniq -c` if it was asked for."""
    path, output = folder / "input", folder / "output"
    calls = generate(case, path, size_bytes)
    ours, peers = [], []
    for _ in range(repeats):
        ours.append(run([*INSPECT, "--strict", "--json", path], output))
        with output.open(encoding="utf-8") as file:
            counted = json.loads("".join(itertools.islice(file, 3)).rstrip(",\n") + "}")["calls"]
        if counted != calls:
            sys.exit(f"{case}: wrote {calls} calls, but {counted} were read.")
        if with_peer:  # the C locale is sort's fastest
            peers.append(run(["sh", "-c", 'LC_ALL=C sort "$0" | uniq -c', path], output))
    return calls, best(ours), best(peers) if peers else None


def speeds(case, folder, size_bytes, repeats):
    _, tenth, _ = measure(case, folder, size_bytes // 10, repeats, False)
    calls, ours, peer = measure(case, folder, size_bytes, repeats, case == "bench")
    figures = [f"{size_bytes / 1e6:.0f} MB in {ours}"]
    if peer:
        figures.append(f"`sort | uniq -c` {peer} (target: at most 1.3 times that)")
    if case == "cublaslt":
        figures.append(f"{calls / ours.processor_s:,.0f} lines a processor second (target: 100,000)")
    figures.append(f"{ours.peak_mb:.0f} MB of memory (target: under {MEMORY_MB})")
    figures.append(
        f"{ours.processor_s / tenth.processor_s:.1f}× the time of a tenth (target: about 10 at most)"
    )
    print(f"{case}: {'; '.join(figures)}", flush=True)


def over_the_limits():
    """For each input: its name, words that the refusal must have, and its bytes in pieces.

    `kernel replay` reads those whose name starts with `replay`, and `inspect` the others.
    """
    sizes = [(1024 + 8 * (at % 1000), 1 + at // 1000, 4096) for at in range(limits.PROBLEMS + 1)]
    documents = {case: (start, pieces(sizes), end) for case, (start, pieces, end) in CASES.items()}
    documents["table"] = ("m,n,k\n", (f"{m},{n},{k}\n" for m, n, k in sizes), "")
    rows = (
        f'{{"m": 8, "n": {n + 1}, "k": 8, "a_type": "f16"}},\n' for n in range(limits.STORED_PROBLEMS + 1)
    )
    documents["workload"] = ('{"schema": 1, "problems": [', rows, "]}")
    rows = (f"GemmTunableOp_Half_TN,tn_{m}_{n}_{k}_ld_{k}_{k}_{m}\n" for m, n, k in sizes)
    documents["TunableOp"] = ("", rows, "")
    rows = (f'aten::mm,{n},{m},{k},"({k}, 1)","(1, {k})",12.5,3\n' for m, n, k in sizes)
    header = (
        "name,param: M,param: N,param: K,param: stride_A,param: stride_B,Kernel Time (µs)_mean,name_count\n"
    )
    documents["TraceLens"] = (header, rows, "")
    for case, (start, pieces, end) in documents.items():
        yield (
            f"problems, {case}",
            "distinct problems",
            map(str.encode, itertools.chain([start], pieces, [end])),
        )
    for case in ("bench", "trace"):
        text = "".join(itertools.islice(CASES[case][1](repeating_sizes()), 20_000)).encode()
        yield f"gzip, {case}", "gzip files", [gzip.compress(text, 6)] * (GZIP_BYTES // len(text) + 1)
    yield "line", "1 MiB", [b"x" * 2**26]
    yield "JSON value", "16 MiB", [b'{"traceEvents": ["', b"x" * 2**26]
    yield "YAML", "8 MiB", [b"DataType: B\nSizes:\n", b"- [1, 1, 1, 1]\n" * 2**22]
    yield "nesting", "limit of 64", [b'{"traceEvents": ', b"[" * 2**26]
    start, entries = b'{"cache": {', b'"1": {"x": 1, "time": 1.5},\n' * 2**15
    yield "replay, size", "512 MiB", [start, *[entries] * 2**10]
    yield "replay, gzip", "512 MiB", [gzip.compress(entries)] * 2**12
    yield "replay, values", "values", [start, *[entries] * 2**9]
    yield "replay, table", "lines", [b"x,us\n", b"1,1.5\n" * 2**24]


def refusals(folder):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9))

    path, output = folder / "input", folder / "output"
    for name, words, pieces in over_the_limits():
        with path.open("wb") as file:
            file.writelines(pieces)
        command = REPLAY if name.startswith("replay") else INSPECT
        usage = run([*command, path], output, 2, stderr=subprocess.STDOUT, preexec_fn=cap)
        if words not in output.read_text(encoding="utf-8"):
            sys.exit(f"{name}: the input was refused for another reason.")
        print(f"{name}: refused in {usage} (target: 10 s), with {usage.peak_mb:.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--folder", help="where the generated files go")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--limits", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        if options.limits:
            refusals(Path(folder))
        for case in () if options.limits else options.cases or CASES:
            speeds(case, Path(folder), options.megabytes * 10**6, options.repeats)


if __name__ == "__main__":
    main()
