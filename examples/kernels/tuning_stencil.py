"""A CUDA kernel, through NVRTC: hotshape kernel tune examples/kernels/tuning_stencil.py --budget 20s"""

from pathlib import Path

import numpy as np

from hotshape import Case, Kernel


def arguments(case, rng):
    n = case.sizes["n"]
    return {"image": rng.random((n + 4, n + 4), np.float32), "out": np.zeros((n, n), np.float32), "n": n}


def reference(image, out, n):
    rows = sum(image[:, i : i + n] for i in range(5))
    return {"out": sum(rows[j : j + n] for j in range(5)) * np.float32(1 / 25)}


kernel = Kernel(
    language="cuda", source=Path("stencil.cu"), function="stencil",
    parameters={"BLOCK_X": [16, 32, 64, 128, 256], "BLOCK_Y": [1, 2, 4, 8, 16],
                "TILE_X": [1, 2, 4, 8], "TILE_Y": [1, 2, 4, 8, 16, 32]},
    restrictions=["32 <= BLOCK_X * BLOCK_Y <= 1024", "n % TILE_X == 0 and n % TILE_Y == 0"],
    default={"BLOCK_X": 16, "BLOCK_Y": 16, "TILE_X": 1, "TILE_Y": 1},
    grid=["n / (BLOCK_X * TILE_X)", "n / (BLOCK_Y * TILE_Y)"], block=["BLOCK_X", "BLOCK_Y"],
    cases=[Case(sizes={"n": 4096})], arguments=arguments, reference=reference,
)  # fmt: skip
