"""A Triton function: hotshape kernel tune examples/kernels/tuning_softmax.py --budget 30s"""

import numpy as np
import scipy.special
import triton
import triton.language as tl

from hotshape import Case, Kernel


@triton.jit
def softmax(x, out, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    values = tl.load(x + at)
    powers = tl.exp(values - tl.max(values, 1)[:, None])
    tl.store(out + at, powers / tl.sum(powers, 1)[:, None])


def arguments(case, rng):
    x = rng.standard_normal((case.sizes["rows"], case.sizes["width"]), np.float32)
    return {"x": x, "out": np.zeros_like(x), "WIDTH": case.sizes["width"]}


kernel = Kernel(
    language="triton", function=softmax, grid="rows / ROWS",
    parameters={"ROWS": [1, 2, 4, 8, 16], "num_warps": [1, 2, 4, 8]}, default={"ROWS": 1, "num_warps": 4},
    restrictions=["rows % ROWS == 0"], cases=[Case(sizes={"rows": 32768, "width": 128})],
    arguments=arguments, reference=lambda x, **_: {"out": scipy.special.softmax(x.astype(float), axis=1)},
)  # fmt: skip
