"""Numbers, switches and type names, as libraries, people and spreadsheets spell them.

Each function raises ValueError, with the cause, for text that it cannot read.
"""

import functools
import math
import re
from decimal import Decimal

from hotshape.records.dtypes import DTYPES
from hotshape.records.problem import FULL_ALIGNMENT


class AmbiguousError(ValueError):
    """Text has two readings. Its neighbours will be spelled alike, so the whole file is refused."""


_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'\u2019_ \xa0\u202f\u2009])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]0+)?")
_DECIMAL = re.compile(r"[+-]?\d+(?:[.,](\d*))?(?:[eE]\+?(\d{1,2}))?")
_ZERO = re.compile(r"-?0(?:[.,]0*)?(?:[eE][-+]?\d+)?")
_SWITCHES = dict.fromkeys(("1", "1.0", "true", "yes", "y", "on"), True) | dict.fromkeys(
    ("0", "0.0", "false", "no", "n", "off", "none"), False
)
_TRANSPOSES = {"n": "N", "t": "T", "c": "T", "0": "N", "1": "T", "false": "N", "true": "T"}
_TYPE_SPELLINGS = {
    "f64": "fp64 float64 double d r_64f",
    "f32": "fp32 float32 float single s r_32f",
    "tf32": "xf32 x tfloat32",
    "f16": "fp16 float16 half h r_16f",
    "bf16": "bfloat16 b r_16bf",
    "f8e4m3": "f8 fp8 float8 e4m3 fp8_e4m3 fp8e4m3 float8_e4m3 float8_e4m3fn r_8f_e4m3",
    "f8e5m2": "bf8 b8 e5m2 fp8_e5m2 fp8e5m2 float8_e5m2 r_8f_e5m2",
    "f8e4m3fnuz": "f8_fnuz f8n float8_e4m3fnuz",
    "f8e5m2fnuz": "bf8_fnuz b8n float8_e5m2fnuz",
    "i8": "int8 char signedchar r_8i",
    "i32": "int32 int i r_32i",
    # No back end computes with these, but one name for each lets formats merge.
    "f4e2m1": "f4 fp4 r_4f_e2m1 float4_e2m1fn_x2",
    "i4": "int4 r_4i",
    "c32": "c f32_c c_32f complex64 complex<float>",
    "c64": "z f64_c c_64f complex128 complex<double>",
}
_TYPES = {word: name for name, words in _TYPE_SPELLINGS.items() for word in (name, *words.split())}
_OTHER_TYPE = re.compile(r"[a-z0-9_]{2,24}_[rc]|[rc]_\d\w{1,24}|(?:u?int|float|mxfp|nvfp)\d\w{0,24}|invalid")


def quoted(text: str) -> str:
    """A piece of input, short enough for a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")


def whole(name: str, text: str) -> int:
    if text.isascii() and text.isdigit() and len(text) < 20:
        return int(text)
    if len(text) < 40 and (grouped := _GROUPED.fullmatch(text)):
        if re.fullmatch(r"\d+\.\d{3}", text):
            raise AmbiguousError(
                f"{name} is {text}, where the point may mark thousands or decimals; "
                "save the numbers without separators"
            )
        return int(re.split("[.,]", text.replace(grouped[1], ""))[0])
    if len(text) < 40 and (decimal := _DECIMAL.fullmatch(text)):
        number = Decimal(text.replace(",", "."))
        if decimal[1] and decimal[2] and len(decimal[1]) < int(decimal[2]):
            raise AmbiguousError(f"{name} is {text}, which may be rounded; save it with all its digits")
        if number == int(number):
            return int(number)
    raise ValueError(f"{name} is {quoted(text)}, not a whole number")


def real(name: str, text: str) -> float:
    try:
        grouping = "," if text.rfind(".") > text.rfind(",") else "."  # the later mark is the decimal one
        return float(text.replace(grouping, "").replace(",", "."))
    except ValueError:
        raise ValueError(f"{name} is {quoted(text)}, not a number") from None


def duration(text: str) -> float | None:
    """A measured time. Tuners mark a failure with -1, nan or a word, which is no fault of the record."""
    try:
        time = real("time", text)
    except ValueError:
        return None
    return time if math.isfinite(time) and 0 < time < 1e15 else None


def switch(name: str, text: str) -> bool:
    if (value := _SWITCHES.get(text.lower())) is None:
        raise ValueError(f"{name} is {quoted(text)}, not true or false")
    return value


def is_off(text: str) -> bool:
    return _SWITCHES.get(text.lower()) is False or _ZERO.fullmatch(text) is not None


def transpose(name: str, text: str) -> str:
    """N or T; conjugation changes nothing in real types."""
    if (value := _TRANSPOSES.get(text.lower().removeprefix("cublas_").removeprefix("op_"))) is None:
        raise ValueError(f"{name} is {quoted(text)}, but it must be N or T")
    return value


@functools.lru_cache(maxsize=1024)
def element_type(name: str, text: str) -> str:
    """Our name for a type, or `tf32`. A type that we do not know keeps its own name, in lower case."""
    word = re.sub(r"^(torch\.|c10::|at::|cuda_|hip_)| ", "", text.lower())
    if known := _TYPES.get(word) or _TYPES.get(word.removesuffix("_r")):
        return known
    if _OTHER_TYPE.fullmatch(word) and not any(spelling.startswith(word) for spelling in _TYPES):
        return word
    raise ValueError(f"{name} is {quoted(text)}, not a type such as {', '.join(list(DTYPES)[:5])}")


def alignment(*addresses: int) -> int:
    """The largest power of two that divides them all, up to what any kernel asks."""
    bits = FULL_ALIGNMENT
    for address in addresses:
        bits |= address
    return bits & -bits
