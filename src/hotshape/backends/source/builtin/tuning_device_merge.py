"""Merging two sorted halves, of keys or of keys with values: CUB's on NVIDIA, and rocPRIM's on AMD."""

from typing import Any

import numpy as np

from hotshape.backends.source.builtin import primitives
from hotshape.backends.source.builtin.primitives import Array
from hotshape.backends.source.cases import type_bytes
from hotshape.backends.source.definition import Case, Kernel

_DECLARATIONS = (
    "{{ key_type }} *keys, {{ value_type }} *values, {{ key_type }} *keys_out, {{ value_type }} *values_out, "
    "int64_t count1, int64_t count2"
)
_CUB_ARGUMENTS = (
    "keys, values, count1, keys + count1, "
    "values{{ '' if value_type == 'empty_type' else ' + count1' }}, count2, keys_out, values_out"
)
_ROCPRIM_PRELUDE = """
#include <hip/hip_runtime.h>
#include <rocprim/rocprim.hpp>
namespace rocprim { using int128_t = __int128_t; }  // older releases lack the name
using rocprim::empty_type;
"""
_ROCPRIM = """
extern "C" int run(void *scratch, size_t *scratch_bytes, DECLARATIONS, hipStream_t stream) {
{% if parameters %}
    using Config = rocprim::merge_config<{{ block_size_x }}, {{ ipt }}>;
{% else %}
    using Config = rocprim::default_config;
{% endif %}
    return rocprim::merge<Config>(scratch, *scratch_bytes, keys, keys + count1, keys_out,
        {% if value_type != "empty_type" %}values, values + count1, values_out,{% endif %}
        count1, count2, rocprim::less<{{ key_type }}>(), stream);
}
""".replace("DECLARATIONS", _DECLARATIONS)


def _cases(int128: str, half: str) -> list[Case]:
    integers = (int128, "int64_t", "int", "short", "int8_t")
    return primitives.pair_cases((*integers, "double", "float", half), integers)


def _arguments(case: Case, rng: np.random.Generator) -> dict[str, Any]:
    count = primitives.item_count(case)
    keys, middle = primitives.random_items(case.dtype("key_type"), count, rng), count // 2
    for half in (keys[:middle], keys[middle:]):
        half[:] = primitives.sorted_keys(half)
    values = primitives.random_values(case, count, rng)
    outputs = {"keys_out": primitives.unwritten(keys), "values_out": primitives.unwritten(values)}
    counts = {"count1": np.int64(middle), "count2": np.int64(count - middle)}
    return {"keys": keys, "values": values, **outputs, **counts}


def _reference(keys: Array, values: Array, **_: Any) -> dict[str, Array]:
    return primitives.sorted_pairs(keys, values)


def _rocprim_restrictions(case: Case) -> list[str]:
    key, value = (type_bytes(case, name) for name in case.types)
    tile = "block_size_x * ipt"
    return [f"{tile} <= bytes // {key}", f"{tile} * {key + value} <= 65536", "ipt < block_size_x"]


kernel = [
    Kernel(
        language="nvcc",
        function="run",
        flags=primitives.CUB_FLAGS,
        prelude=primitives.cub_code("device_merge"),
        template=primitives.cub_template("device_merge", _DECLARATIONS, _CUB_ARGUMENTS),
        parameters={
            "block_size_x": [128, 256, 512],
            # Threads merge at a stride of this many items, which meets no bank conflict if its words are odd.
            "ipt": [3, 5, 7, 9, 11, 12, 13, 15, 17, 19, 20, 23, 27, 28, 31],
            "load": ["default", "ldg"],
            "store": ["warp_transpose", "vectorize"],
        },
        restrictions=lambda case: [
            # Beyond 48 KiB of shared memory, CUB would silently run 64 threads of one item.
            f"block_size_x * ipt * {primitives.widest_bytes(case)} <= 46000",
            f"ipt * {primitives.widest_bytes(case)} >= 11 and ipt * {primitives.widest_bytes(case)} <= 160",
            f"store != 'vectorize' or (ipt % 4 == 0 and {primitives.widest_bytes(case)} <= 2)",
        ],
        default={},
        cases=_cases("__int128_t", "__half"),
        arguments=_arguments,
        reference=_reference,
        tolerance=0,
    ),
    Kernel(
        language="hipcc",
        function="run",
        prelude=_ROCPRIM_PRELUDE,
        template=_ROCPRIM,
        parameters={"block_size_x": range(64, 1025, 64), "ipt": [1, 2, *range(4, 33, 4)]},
        restrictions=_rocprim_restrictions,
        default={},
        cases=_cases("rocprim::int128_t", "rocprim::half"),
        arguments=_arguments,
        reference=_reference,
        tolerance=0,
    ),
]
