"""What rocBLAS's bench lines and profile records have in common."""

import re

from hotshape.workload.readers.fields import call_from
from hotshape.workload.tally import Call

_FUNCTION = re.compile(r"(?:rocblas_)?([hsdcz]?)gemm(_strided_batched|_batched)?(?:_ex)?(?:_64)?")


def rocblas_call(function: str, fields: dict[str, str]) -> Call:
    """A call of a function that has `gemm` in its name."""
    fields = dict(fields)
    known = _FUNCTION.fullmatch(function.lower())
    if not known:
        fields["rocblas_function"] = function
    elif known[2] == "_batched":
        fields["batch_mode"] = "pointer array"
    if known and known[1]:
        fields.setdefault("dtype", known[1])
    if "a_type" not in fields and "dtype" not in fields:
        raise ValueError("the type is missing")
    if fields.get("dtype", "").lower() in ("h", "f16_r") and "_ex" not in function.lower():
        fields.setdefault("compute_type", "f16")  # hgemm also adds in half precision
    fields.pop("solution_index", None)  # rocBLAS numbers its solutions differently from hipBLASLt
    return call_from(fields)
