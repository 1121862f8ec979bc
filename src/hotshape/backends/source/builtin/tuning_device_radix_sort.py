"""CUB's onesweep radix sort, of keys or of keys with values."""

from typing import Any

import numpy as np

from hotshape.backends.source.builtin import primitives
from hotshape.backends.source.definition import Case, Kernel


def _arguments(case: Case, rng: np.random.Generator) -> dict[str, Any]:
    count = primitives.item_count(case)
    keys = primitives.random_items(case.dtype("key_type"), count, rng)
    values = primitives.random_values(case, count, rng)
    return {
        "keys": keys,
        "keys_out": primitives.unwritten(keys),
        "values": values,
        "values_out": primitives.unwritten(values),
        "count": np.uint32(count),
    }


kernel = Kernel(
    language="nvcc",
    function="run",
    flags=primitives.CUB_FLAGS,
    prelude=primitives.cub_code("device_radix_sort"),
    template=primitives.cub_template(
        "device_radix_sort",
        "{{ key_type }} *keys, {{ key_type }} *keys_out, {{ value_type }} *values, "
        "{{ value_type }} *values_out, uint32_t count",
        "keys, keys_out, values, values_out, count",
    ),
    parameters={
        "block_size_x": [256, 288, 320, 384, 448, 512],
        "ipt": [8, 10, 12, 14, 16, 18, 20, 23, 26, 30],
        "scan": ["raking", "warp_scans"],
    },
    restrictions=lambda case: [
        f"block_size_x * ipt * {primitives.widest_bytes(case)} <= 47000",
        "block_size_x * ipt >= 3000",
    ],
    default={},
    cases=primitives.pair_cases(primitives.NUMBERS, ("int", "int64_t")),
    arguments=_arguments,
    reference=lambda keys, values, **_: primitives.sorted_pairs(keys, values),
    tolerance=0,
)
