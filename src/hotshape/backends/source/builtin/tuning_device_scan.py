"""CUB's inclusive sum."""

from typing import Any

import numpy as np

from hotshape.backends.source.builtin import primitives
from hotshape.backends.source.definition import Case, Kernel


def _arguments(case: Case, rng: np.random.Generator) -> dict[str, Any]:
    terms = primitives.random_terms(case, rng)
    return {"terms": terms, "sums": primitives.unwritten(terms), "count": np.uint32(terms.size)}


kernel = Kernel(
    language="nvcc",
    function="run",
    flags=primitives.CUB_FLAGS,
    prelude=primitives.cub_code("device_scan"),
    template=primitives.cub_template(
        "device_scan", "{{ key_type }} *terms, {{ key_type }} *sums, uint32_t count", "terms, sums, count"
    ),
    parameters={
        "block_size_x": [128, 192, 256, 384, 512],
        "ipt": [11, 15, 19, 23, 27, 31, 39, 47],
        # How long a block waits between looks at its predecessors, and before the first.
        "delay_ns": [0, 350, 650],
        "l2_write_ns": [450, 1150],
    },
    # A tile of sums, which are no shorter than an int, must fit in shared memory.
    restrictions=lambda case: [
        f"10000 <= block_size_x * ipt * {max(4, primitives.widest_bytes(case))} <= 48000"
    ],
    default={},
    cases=primitives.number_cases(),
    arguments=_arguments,
    reference=lambda terms, **_: {"sums": terms.cumsum(dtype=terms.dtype)},
    tolerance=0,
)
