"""The element types that hotshape can compute with. Readers keep any other name as an opaque string."""

from typing import NamedTuple


class DType(NamedTuple):
    size_bytes: int
    significand_bits: int  # with the implicit one, so every integer up to 2**bits is exact
    smallest: float  # the gap between zero and the next value
    numpy_name: str
    integer: bool = False

    @property
    def roundoff(self) -> float:
        """The largest relative error of rounding to this type."""
        return 0.0 if self.integer else 2.0**-self.significand_bits


DTYPES = {
    "f64": DType(8, 53, 2.0**-1074, "float64"),
    "f32": DType(4, 24, 2.0**-149, "float32"),
    "f16": DType(2, 11, 2.0**-24, "float16"),
    "bf16": DType(2, 8, 2.0**-133, "bfloat16"),
    "f8e4m3": DType(1, 4, 2.0**-9, "float8_e4m3fn"),
    "f8e5m2": DType(1, 3, 2.0**-16, "float8_e5m2"),
    "f8e4m3fnuz": DType(1, 4, 2.0**-10, "float8_e4m3fnuz"),
    "f8e5m2fnuz": DType(1, 3, 2.0**-17, "float8_e5m2fnuz"),
    "i8": DType(1, 6, 0.0, "int8", integer=True),
    "i32": DType(4, 30, 0.0, "int32", integer=True),
}


def size_bytes(name: str) -> int:
    """The size of an element; 1 for an unknown type, which keeps estimates on the low side."""
    return DTYPES[name].size_bytes if name in DTYPES else 1


def is_fp8(name: str) -> bool:
    return name.startswith("f8")
