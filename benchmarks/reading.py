"""Time `hotshape inspect` on large generated logs and traces, with its peak memory.

    python -m benchmarks.reading [--megabytes 1000] [--folder /tmp] [--repeats 3] [CASE...]

Each case runs at the full size and at a tenth of it, and its counts are checked. One file exists at a time.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DISTINCT = 10_000
MEMORY_MB = 300


def shapes(rng):
    grid = [(m, n, k) for m in (1024, 4096, 12288, 151936) for n in range(1, 2001) for k in (4096, 12288)]
    return rng.sample(grid, DISTINCT)


def bench_lines(rng):
    lines = [
        f"hipblaslt-bench --api_method c -m {m} -n {n} -k {k} --lda {k} --ldb {k} --ldc {m} --ldd {m}  "
        "--stride_a 0 --stride_b 0 --stride_c 0 --stride_d 0  --alpha 1.000000 --beta 0.000000 --transA T "
        "--transB N --batch_count 1  --a_type bf16_r --b_type bf16_r --c_type bf16_r --d_type bf16_r "
        "--scale_type f32_r --bias_type f32_r   --compute_type f32_r \n"
        for m, n, k in shapes(rng)
    ]
    while True:
        yield rng.choice(lines)


def prefixed_bench_lines(rng):
    for number, line in enumerate(bench_lines(rng)):
        yield f"[rank{number % 8}] {number / 1e4:.4f} {line}"


def cublaslt_lines(rng):
    sizes = shapes(rng)
    while True:
        m, n, k = rng.choice(sizes)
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


def trace_events(rng):
    """One long line in which every operator is a GEMM: the most that a trace can ask to be remembered."""
    sizes = shapes(rng)
    for number in range(1, 2**62):
        m, n, k = rng.choice(sizes)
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
    with path.open("w") as file:
        file.write(start)
        for piece in pieces(random.Random(0)):
            calls, written = calls + 1, written + file.write(piece)
            if written >= size_bytes:
                break
        file.write(end)
    return calls


def run(command, output, **environment):
    """Wall seconds, and the peak resident megabytes."""
    started = time.perf_counter()
    with output.open("wb") as stdout:
        process = subprocess.Popen(command, stdout=stdout, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def measure(case, folder, size_bytes, repeats, with_peer):
    """The calls, the best seconds, the peak megabytes and the peer's best seconds."""
    path, output = folder / "input", folder / "output"
    calls = generate(case, path, size_bytes)
    ours, peers = [], []
    for _ in range(repeats):
        ours.append(run([sys.executable, "-m", "hotshape", "inspect", "--strict", "--json", path], output))
        with output.open() as file:
            counted = json.loads(file.readline() + file.readline() + file.readline().rstrip(",\n") + "}")[
                "calls"
            ]
        if counted != calls:
            sys.exit(f"{case}: wrote {calls} calls, but {counted} were read.")
        if with_peer:  # the C locale is sort's fastest
            peers.append(run(["sh", "-c", 'sort "$0" | uniq -c', path], output, LC_ALL="C")[0])
    return calls, min(seconds for seconds, _ in ours), max(mb for _, mb in ours), min(peers, default=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--folder", help="where the generated files go")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    size_bytes = options.megabytes * 10**6
    for case in options.cases or CASES:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            _, tenth_s, _, _ = measure(case, Path(folder), size_bytes // 10, options.repeats, False)
            calls, seconds, peak_mb, peer_s = measure(
                case, Path(folder), size_bytes, options.repeats, case == "bench"
            )
        figures = [f"{options.megabytes} MB in {seconds:.1f} s"]
        if peer_s:
            figures.append(f"`sort | uniq -c` {peer_s:.1f} s (target: less than that)")
        if case == "cublaslt":
            figures.append(f"{calls / seconds:,.0f} lines a second (target: 100,000)")
        figures.append(f"{peak_mb:.0f} MB of memory (target: under {MEMORY_MB})")
        figures.append(f"{seconds / tenth_s:.1f}× the time of a tenth (target: about 10 at most)")
        print(f"{case}: {'; '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
