"""What the built-in tuners share: their cases, their random data, and the wrapper round a call of CUB."""

import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotshape.backends.source.cases import type_bytes
from hotshape.backends.source.definition import BYTES, INT128, NO_VALUE, Case
from hotshape.errors import InputError

Array = NDArray[Any]
SIZE_BYTES = 128 * 2**20
NUMBERS = ("int8_t", "short", "int", "int64_t", "float", "double")
# They save about a quarter of the time to compile, and touch nothing that runs on the GPU.
CUB_FLAGS = (
    "-DNVTX_DISABLE",
    "-DCCCL_DISABLE_BF16_SUPPORT",
    "-DCCCL_DISABLE_NVFP8_SUPPORT",
    "-Xcompiler=-O1",
)
_FOLDER = Path(__file__).parent
_WRAPPER = """
using hotshape::empty_type;
struct Config {
    static constexpr bool tuned = {{ "true" if parameters else "false" }};
    static constexpr long long least_bytes = 0;
{% for name, value in parameters.items() %}
    static constexpr auto {{ name }} = {{ value | tojson }};
{% endfor %}
};
extern "C" int run(void *scratch, size_t *scratch_bytes, $declarations, cudaStream_t stream) {
    return hotshape::$algorithm<Config>(scratch, *scratch_bytes, $arguments, stream);
}
"""


def cub_code(algorithm: str) -> str:
    """The C++ that is tuned, which an exported header holds too. Empty for a name that is not ours."""
    path = _FOLDER / f"{algorithm}.cuh"
    files = (_FOLDER / "common.cuh", path) if path.exists() else ()
    return "\n".join(file.read_text(encoding="utf-8") for file in files)


def cub_template(algorithm: str, declarations: str, arguments: str) -> str:
    return string.Template(_WRAPPER).substitute(
        algorithm=algorithm, declarations=declarations, arguments=arguments
    )


def pair_cases(keys: Sequence[str], values: Sequence[str]) -> list[Case]:
    return [
        Case(types={"key_type": key, "value_type": value}, sizes={BYTES: SIZE_BYTES})
        for key in keys
        for value in (NO_VALUE, *values)
    ]


def number_cases() -> list[Case]:
    return [Case(types={"key_type": number}, sizes={BYTES: SIZE_BYTES}) for number in NUMBERS]


def widest_bytes(case: Case) -> int:
    return max(type_bytes(case, name) for name in case.types)


def item_count(case: Case) -> int:
    count = case.sizes[BYTES] // sum(type_bytes(case, name) for name in case.types)
    if not 2 <= count < 2**31:
        raise InputError(f"--size comes to {count:,} items, but it must hold from 2 to 2^31 - 1")
    return count


def random_items(dtype: np.dtype[Any], count: int, rng: np.random.Generator) -> Array:
    """Integers over their whole range, and floats of both signs and many magnitudes."""
    if dtype.kind == "f":
        normal = rng.standard_normal(count, "f8" if dtype.itemsize == 8 else "f4")
        items = (100 * normal).astype(dtype)
        items[items == 0] = 0  # libraries differ on whether -0 comes before 0
        return items
    words = rng.integers(2**64, size=-(-count * dtype.itemsize // 8), dtype=np.uint64)
    return words.view(dtype)[:count]


def random_values(case: Case, count: int, rng: np.random.Generator) -> Array:
    if case.types["value_type"] == NO_VALUE:
        return np.empty(0, np.uint8)
    return random_items(case.dtype("value_type"), count, rng)


def random_terms(case: Case, rng: np.random.Generator) -> Array:
    """Whole numbers of both signs, whose sums a float holds exactly in any order: one lost term shows."""
    terms = rng.integers(-100, 101, item_count(case), np.int8)
    return terms.astype(case.dtype("key_type"), copy=False)


def unwritten(like: Array) -> Array:
    """An output, filled so that no item that was left out passes for a right one by being zero."""
    return np.full(like.nbytes, 0x5B, np.uint8).view(like.dtype)


def sorted_keys(keys: Array) -> Array:
    if keys.dtype in (INT128, np.float16):
        return keys[stable_order(keys)]
    return np.sort(keys, kind="stable" if keys.dtype.itemsize <= 2 else None)


def stable_order(keys: Array) -> NDArray[np.intp]:
    """NumPy's stable sort is a fast radix sort for integers of up to two bytes, so halves go as those."""
    if keys.dtype == np.float16:
        bits = keys.view(np.int16)
        keys = bits ^ ((bits >> 15) & 0x7FFF)
    if keys.dtype != INT128:
        return keys.argsort(kind="stable")
    order = keys["high"].argsort()  # several times as fast, and enough unless two of them are equal
    return order if np.diff(keys["high"][order]).all() else np.lexsort((keys["low"], keys["high"]))


def sorted_pairs(keys: Array, values: Array) -> dict[str, Array]:
    if not values.size:
        return {"keys_out": sorted_keys(keys)}
    order = stable_order(keys)
    return {"keys_out": keys[order], "values_out": values[order]}
