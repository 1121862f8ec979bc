"""Kernel Tuner beside hotshape on examples/kernels/stencil.cu, each from an empty compiler cache.

    python -m benchmarks.kernel_tuner_peer

It needs an NVIDIA GPU, Kernel Tuner 1.5 and CuPy. Kernel Tuner goes first, with its default of trying every
configuration, and checks no output. hotshape then has a third of that wall time, its start and its checks
included. Kernel Tuner is the judge too: it times our choice afresh, in turn with its own five fastest.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from hotshape.backends.source.cases import space_for
from hotshape.backends.source.tuners import load

TUNER = Path(__file__).resolve().parents[1] / "examples" / "kernels" / "tuning_stencil.py"
TARGET, SHARE = 1.02, 1 / 3


def mend_gpu_identity() -> None:
    """CuPy reads a GPU's UUID as a C string, and Kernel Tuner fails on one that is then not 16 bytes long."""
    from cupy.cuda import runtime

    original = runtime.getDeviceProperties

    def properties(device: int) -> dict:
        found = original(device)
        return found | {"uuid": found["uuid"][:16].ljust(16, b"\0")}

    runtime.getDeviceProperties = properties


def main() -> None:
    (kernel,) = load(TUNER)
    (case,) = kernel.cases
    image, out, n = kernel.arguments(case, np.random.default_rng(0)).values()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"CUPY_CACHE_DIR": f"{scratch}/cupy", "HOTSHAPE_CACHE": f"{scratch}/hotshape"}
        os.environ["CUDA_CACHE_DISABLE"] = "1"
        import kernel_tuner

        mend_gpu_identity()

        def peer(parameters: dict, **options: object) -> list[dict]:
            results, _ = kernel_tuner.tune_kernel(
                kernel.function,
                TUNER.with_name("stencil.cu").read_text(),
                (n, n),
                [image, out, np.int32(n)],
                parameters,
                block_size_names=["BLOCK_X", "BLOCK_Y"],
                grid_div_x=["BLOCK_X", "TILE_X"],
                grid_div_y=["BLOCK_Y", "TILE_Y"],
                lang="cupy",
                compiler_options=["--std=c++17"],
                quiet=True,
                **options,
            )
            return [result for result in results if isinstance(result.get("time"), float)]

        started = time.monotonic()
        # All tiles divide n, so the first restriction is the only one that bites.
        results = peer(dict(kernel.parameters), restrictions=[space_for(kernel, case).restrictions[0]])
        peer_s = time.monotonic() - started
        print(f"Kernel Tuner: {len(results)} configurations in {peer_s:.1f} s", flush=True)

        started = time.monotonic()
        flags = ["--budget", f"{SHARE * peer_s - 0.5:.2f}", "--max-fevals", str(len(results)), "--json"]
        command = [sys.executable, "-m", "hotshape", "kernel", "tune", TUNER, "-o", f"{scratch}/out", *flags]
        output = subprocess.check_output(command)
        our_s = time.monotonic() - started
        (problem,) = json.loads(output)["tuners"]["stencil"]["result"]["problems"]
        ours = problem["winner"]["params"] if problem["winner"] else kernel.default_for(case)

        configs = [ours, *sorted(results, key=lambda result: result["time"])[:5]]
        singles = [{name: [config[name]] for name in kernel.parameters} for config in configs]
        rounds = [[peer(single, iterations=32)[0]["time"] for single in singles] for _ in range(3)]
    our_ms, *their_ms = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"hotshape: {problem['trials']} in {our_s:.1f} s, {our_s / peer_s:.2f} of that (target {SHARE:.2f})"
    )
    print(f"{ours}: {our_ms * 1e3:.1f} µs, {our_ms / min(their_ms):.3f} of the best time (target {TARGET})")


if __name__ == "__main__":
    main()
