"""What AITER's tables say beyond a plain table of shapes: in columns of their own, and in the file's name."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from hotshape.workload import values

COLUMNS = ("q_dtype_w", "scaleab", "bpreshuffle")
_KERNEL_COLUMNS = {"kernelname", "kernelid", "solidx", "libtype"}
_BITS = re.compile(r"(?<![a-z0-9])a(4|6|8|16)w(4|6|8)(?!\d)")  # of the activations and of the weights
_TYPES = {"4": "f4e2m1", "6": "mxfp6", "8": "f8e4m3", "16": "bf16"}
_BLOCK_SCALES = re.compile(r"(_[bw]?preshuffle)?_(blockscale|mxscale|mxfp8)")  # a model's name may follow
_PRESHUFFLED = re.compile(r"(?<![a-z])(?<!no[-_])(?<!non[-_])[bw]?preshuffle")


class FileName(NamedTuple):
    weight_type: str | None
    activation_type: str | None  # of a quantised GEMM
    scaling: str
    preshuffled: bool

    @classmethod
    def of(cls, file: str) -> "FileName":
        name = Path(file).name.lower()
        preshuffled = bool(_PRESHUFFLED.search(name))
        if not (bits := _BITS.search(name)):
            return cls("bf16" if "bf16" in name else None, None, "vector", preshuffled)
        block = bits[0] != "a8w8" or bool(_BLOCK_SCALES.match(name, bits.end()))
        if not (block or preshuffled):
            return cls("i8", "i8", "vector", preshuffled)
        return cls(_TYPES[bits[2]], _TYPES[bits[1]], "block" if block else "vector", preshuffled)


def is_tuned(header: list[str]) -> bool:
    return bool(_KERNEL_COLUMNS.intersection(map(str.lower, header)))


def refusal(header: list[str]) -> str | None:
    if not {"model_dim", "inter_dim", "topk"}.issubset(map(str.lower, header)):
        return None
    return (
        "is AITER's table of fused mixture-of-experts (MoE) layers, which are no library GEMMs; "
        "tune it with AITER's own MoE tuner, and give hotshape the *_gemm.csv tables"
    )


def take_settings(
    fields: dict[str, str], name: FileName, dtype: str | None
) -> tuple[dict[str, Any], list[str]]:
    """Take AITER's columns out of `fields`; returns the problem's defaults and what was assumed.

    The weights are the BLAS call's A.
    """
    defaults: dict[str, Any] = {}
    assumed = []
    typed_by_name = name.activation_type and not (dtype or fields.keys() & {"dtype", "a_type", "q_dtype_w"})
    if "q_dtype_w" in fields or typed_by_name:
        defaults = {"d_type": "bf16", "scale_type": "f32", "scale_a": name.scaling, "scale_b": name.scaling}
        assumed.append(f"AITER's quantised GEMMs are taken to have {name.scaling} scales and bf16 output.")
    if typed_by_name:
        defaults["b_type"] = name.activation_type
    if "q_dtype_w" in fields:
        fields["a_type"] = fields.pop("q_dtype_w")
    if values.switch("scaleAB", fields.pop("scaleab", "0")):
        defaults.update(scale_a="scalar", scale_b="scalar")
    if "bpreshuffle" in fields:
        defaults["swizzle_a"] = values.switch("bpreshuffle", fields.pop("bpreshuffle"))
    elif name.preshuffled and "swizzle_a" not in fields:
        defaults["swizzle_a"] = True
        assumed.append("The weights are taken to be preshuffled (swizzle_a), as the file's name says.")
    return defaults, assumed
