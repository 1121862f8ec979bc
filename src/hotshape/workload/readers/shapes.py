"""Shapes given on the command line."""

import re

from hotshape.errors import InputError
from hotshape.workload.readers.fields import call_from
from hotshape.workload.readers.shape_columns import DEFAULT_TYPE
from hotshape.workload.tally import Findings

NAME = "--shape"
_SHAPE = re.compile(r"(?:([NT]{2})[ :])?([^X×]+)[X×]([^X×]+)[X×]([^X×]+)")


def read(shape: str, findings: Findings) -> None:
    """One call of `[TN:]MxNxK`, which is how hotshape names problems."""
    parts = _SHAPE.fullmatch(shape.strip().upper())
    try:
        if not parts:
            raise ValueError("it does not have three sizes")
        fields = {name: text.strip() for name, text in zip("mnk", parts.groups()[1:], strict=True)}
        fields |= {"layout": parts[1] or "TN", "dtype": findings.dtype or DEFAULT_TYPE}
        findings.tally(NAME).add(call_from(fields))
    except ValueError as error:
        raise InputError(f"--shape {shape!r}: {error}; write it like 4096x77x4096 or NN:64x64x512.") from None
    if not parts[1]:
        findings.note(
            "--shape is read as the BLAS call TN m x n x k: a linear layer's outputs, tokens and inputs."
        )
    if not findings.dtype:
        findings.note(f"The type is taken to be {DEFAULT_TYPE}, since none is given; --dtype sets another.")
