"""CUB's sum."""

from typing import Any

import numpy as np

from hotshape.backends.source.builtin import primitives
from hotshape.backends.source.definition import Case, Kernel


def _arguments(case: Case, rng: np.random.Generator) -> dict[str, Any]:
    terms = primitives.random_terms(case, rng)
    total = np.empty(1, np.int32 if terms.itemsize < 4 else terms.dtype)
    return {"terms": terms, "total": primitives.unwritten(total), "count": np.uint32(terms.size)}


kernel = Kernel(
    language="nvcc",
    function="run",
    flags=primitives.CUB_FLAGS,
    prelude=primitives.cub_code("device_reduce"),
    template=primitives.cub_template(
        "device_reduce",
        "{{ key_type }} *terms, decltype(*terms + *terms) *total, uint32_t count",
        "terms, total, count",
    ),
    parameters={
        "block_size_x": [128, 256, 384, 512, 768, 1024],
        "ipt": [4, 8, 12, 16, 20, 24, 32, 48, 64],
        "vector": [2, 4],
        "load": ["default", "ldg"],
    },
    restrictions=lambda case: [f"16 <= ipt * {primitives.widest_bytes(case)} <= 128"],
    default={},
    cases=primitives.number_cases(),
    arguments=_arguments,
    reference=lambda terms, **_: {"total": terms.sum(dtype=np.float64)},
    tolerance=0,
)
