"""rocPRIM's sum, inclusive sum and radix sort, which `load` adds to the built-in tuners of those names.

They are not in the tuners' own files, since any edit there would retire the stored timings of CUB's kernels.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hotshape.backends.source.builtin import primitives
from hotshape.backends.source.definition import Case, Kernel
from hotshape.records.space import Value


class ConfigHeader(NamedTuple):
    """An algorithm's file in rocPRIM's device/detail/config, as of ROCm 6.4."""

    stem: str
    type_names: tuple[str, ...]
    config: str  # the C++ type, with the parameters in braces


HEADERS = {
    "device_merge": ConfigHeader(
        "device_merge", ("key_type", "value_type"), "merge_config<{block_size_x}, {ipt}>"
    ),
    "device_reduce": ConfigHeader(
        "device_reduce",
        ("key_type",),
        "reduce_config<{block_size_x}, {ipt}, block_reduce_algorithm::{algorithm}>",
    ),
    "device_scan": ConfigHeader(
        "device_scan",
        ("value_type",),
        "scan_config<{block_size_x}, {ipt}, block_load_method::block_load_transpose, "
        "block_store_method::block_store_transpose, block_scan_algorithm::{algorithm}>",
    ),
    "device_radix_sort": ConfigHeader(
        "device_radix_sort_onesweep",
        ("key_type", "value_type"),
        "radix_sort_onesweep_config<kernel_config<{block_size_x}, {ipt}>, "
        "kernel_config<{block_size_x}, {ipt}>, {radix_bits}, block_radix_rank_algorithm::match>",
    ),
}
_PRELUDE = """
#include <hip/hip_runtime.h>
#include <rocprim/rocprim.hpp>
using namespace rocprim;
"""
_SORT = """
{% if value_type == "empty_type" %}
    return radix_sort_keys<radix_sort_config<default_config, default_config, Config>>(
        scratch, *scratch_bytes, keys, keys_out, count, 0, 8 * sizeof *keys, stream);
{% else %}
    return radix_sort_pairs<radix_sort_config<default_config, default_config, Config>>(
        scratch, *scratch_bytes, keys, keys_out, values, values_out, count, 0, 8 * sizeof *keys, stream);
{% endif %}
"""
_TILE_BYTES = 60_000  # of the 64 KiB of shared memory; ranks and prefixes take some too


def _kernel(
    name: str,
    declarations: str,
    body: str,
    parameters: Mapping[str, Sequence[Value]],
    cases: Sequence[Case],
    arguments: Callable[[Case, np.random.Generator], Mapping[str, Any]],
    reference: Callable[..., Mapping[str, Any]],
) -> Kernel:
    """It is timed with the very type that an exported header names."""
    config = HEADERS[name].config.format_map({each: "{{ " + each + " }}" for each in parameters})
    template = (
        f'extern "C" int run(void *scratch, size_t *scratch_bytes, {declarations}, hipStream_t stream) {{\n'
        f"    using Config = {{% if parameters %}}{config}{{% else %}}default_config{{% endif %}};\n"
        f"{body}\n}}\n"
    )
    tiled = name != "device_reduce"
    return Kernel(
        language="hipcc",
        function="run",
        prelude=_PRELUDE,
        template=template,
        parameters=parameters,
        restrictions=lambda case: (
            [f"block_size_x * ipt * {primitives.widest_bytes(case)} <= {_TILE_BYTES}"] * tiled
        ),
        default={},
        cases=cases,
        arguments=arguments,
        reference=reference,
        tolerance=0,
    )


def _sum_arguments(case: Case, rng: np.random.Generator) -> dict[str, Any]:
    """The total has the terms' type, since rocPRIM picks its configuration by the total's."""
    terms = primitives.random_terms(case, rng)
    return {"terms": terms, "total": primitives.unwritten(terms[:1]), "count": np.uint32(terms.size)}


def _scan_arguments(case: Case, rng: np.random.Generator) -> dict[str, Any]:
    terms = primitives.random_terms(case, rng)
    return {"terms": terms, "sums": primitives.unwritten(terms), "count": np.uint32(terms.size)}


def _sort_arguments(case: Case, rng: np.random.Generator) -> dict[str, Any]:
    count = primitives.item_count(case)
    keys = primitives.random_items(case.dtype("key_type"), count, rng)
    values = primitives.random_values(case, count, rng)
    outputs = {"keys_out": primitives.unwritten(keys), "values_out": primitives.unwritten(values)}
    return {"keys": keys, "values": values, **outputs, "count": np.uint32(count)}


KERNELS = {
    "device_reduce": _kernel(
        "device_reduce",
        "{{ key_type }} *terms, {{ key_type }} *total, uint32_t count",
        "    return reduce<Config>(\n"
        "        scratch, *scratch_bytes, terms, total, count, plus<{{ key_type }}>(), stream);",
        {
            "block_size_x": [64, 128, 256, 512],
            "ipt": [1, 2, 4, 8, 16],  # rocPRIM also compiles each with 16 times as many
            "algorithm": ["using_warp_reduce", "raking_reduce"],
        },
        primitives.number_cases(),
        _sum_arguments,
        lambda terms, **_: {"total": terms.sum(dtype=terms.dtype, keepdims=True)},
    ),
    "device_scan": _kernel(
        "device_scan",
        "{{ key_type }} *terms, {{ key_type }} *sums, uint32_t count",
        "    return inclusive_scan<Config>(\n"
        "        scratch, *scratch_bytes, terms, sums, count, plus<{{ key_type }}>(), stream);",
        {
            "block_size_x": [64, 128, 256],  # rocPRIM allows no more
            "ipt": [4, 6, 8, 10, 12, 14, 15, 16, 18, 21, 24],
            "algorithm": ["using_warp_scan", "reduce_then_scan"],
        },
        primitives.number_cases(),
        _scan_arguments,
        lambda terms, **_: {"sums": terms.cumsum(dtype=terms.dtype)},
    ),
    "device_radix_sort": _kernel(
        "device_radix_sort",
        "{{ key_type }} *keys, {{ value_type }} *values, {{ key_type }} *keys_out, "
        "{{ value_type }} *values_out, uint32_t count",
        _SORT,
        {"block_size_x": [128, 256, 512, 1024], "ipt": [4, 6, 8, 12, 16, 18, 22], "radix_bits": [6, 7, 8]},
        primitives.pair_cases(primitives.NUMBERS, ("int", "int64_t")),
        _sort_arguments,
        lambda keys, values, **_: primitives.sorted_pairs(keys, values),
    ),
}
