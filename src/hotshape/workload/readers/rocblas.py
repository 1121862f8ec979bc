"""What rocBLAS's bench lines and profile records have in common."""

import re

from hotshape.workload.readers.fields import call_from
from hotshape.workload.tally import Call, Findings

_FUNCTION = re.compile(r"(?:rocblas_)?([hsdcz]?)gemm(_strided_batched|_batched)?(_ex)?(?:_64)?")


def rocblas_call(function: str, fields: dict[str, str], findings: Findings) -> Call:
    """A call of a function that has `gemm` in its name."""
    fields = dict(fields)
    known = _FUNCTION.fullmatch(function.lower())
    if not known:
        fields["rocblas_gemm"] = function
    else:
        if known[1]:
            fields.setdefault("dtype", known[1])
        if known[2] == "_batched":
            fields["batch_mode"] = "pointer array"
        if fields.get("dtype", "").lower() in ("h", "f16_r") and not known[3]:
            fields.setdefault("compute_type", "f16")  # hgemm also adds in half precision
    fields.pop("solution_index", None)  # rocBLAS numbers its solutions differently from hipBLASLt
    call = call_from(fields)
    if "beta" not in fields:
        findings.note("Some rocBLAS records do not give beta, which is taken to be 0.")
    return call
