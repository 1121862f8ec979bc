"""What rocBLAS's logs and its bench have in common, and its trace log (ROCBLAS_LAYER=1)."""

import re

from hotshape.workload import values
from hotshape.workload.readers.fields import call_from
from hotshape.workload.readers.log import CUT_OFF, RepeatedLines
from hotshape.workload.tally import Call, Findings

_FUNCTION = re.compile(r"(?:rocblas_)?([hsdcz]?)gemm(_strided_batched|_batched)?(_ex)?(?:_64)?")
# The arguments after the sizes and alpha, by batching and by `_ex`. A capital is an address.
_ARGUMENTS = {
    (None, None): "A lda B ldb beta C ldc",
    ("_batched", None): "A lda B ldb beta C ldc batch",
    ("_strided_batched", None): "A lda stride_a B ldb stride_b beta C ldc stride_c batch",
    (None, "_ex"): "A a_type lda B b_type ldb beta C c_type ldc D d_type ldd",
    ("_batched", "_ex"): "A a_type lda B b_type ldb beta C c_type ldc D d_type ldd batch",
    ("_strided_batched", "_ex"): (
        "A a_type lda stride_a B b_type ldb stride_b beta C c_type ldc stride_c D d_type ldd stride_d batch"
    ),
}
_ADDRESS = re.compile(r",0[xX][0-9A-Fa-f]+")
_CELL = re.compile(r"\([^()]*\)|[^,\s]+")
_ATOMICS = ("atomics_allowed", "atomics_not_allowed")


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
        if not known[2]:
            fields.pop("batch", None)  # the bench ignores a count that is given to such a function
        if fields.get("dtype", "").lower() in ("h", "f16_r") and not known[3]:
            fields.setdefault("compute_type", "f16")  # hgemm also adds in half precision
    fields.pop("solution_index", None)  # rocBLAS numbers its solutions differently from hipBLASLt
    if fields.get("math_mode") == "1":  # xf32, which only f32 GEMMs heed
        del fields["math_mode"]
        if call_from(fields).problem.arithmetic == "f32":
            fields["compute_type"] = "tf32"
    call = call_from(fields)
    if "beta" not in fields:
        findings.note("Some rocBLAS records do not give beta, which is taken to be 0.")
    return call


class RocblasTraceLines(RepeatedLines):
    """Each line has a function's name, then its arguments in order, with commas between."""

    name = "rocBLAS trace log"
    marker = "rocblas_"
    pattern = r"rocblas_([hsdcz]?gemm\w{0,40}(?<!_backend),[NTC](?:,.*|(?=\n)|\Z))"

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self._ends_in_atomics = False  # as lines do from ROCm 4 on

    def simplified(self, text: str) -> str:
        return _ADDRESS.sub(",0x", text)

    def parse(self, record: str, unterminated: bool) -> Call | str | None:
        function, *cells = _CELL.findall(record.lower())
        if not (known := _FUNCTION.fullmatch(function)):
            return None if "_get_solutions" in function else f"rocblas_{function}"
        names = f"trans_a trans_b m n k alpha {_ARGUMENTS[known[2], known[3]]}".split()
        names += ["compute_type", "algo", "solution_index", "flags"] if known[3] else []
        rest = cells[len(names) :]
        if len(cells) < len(names) or (unterminated and self._ends_in_atomics and not rest):
            raise ValueError(CUT_OFF)
        if rest and not any(ending.startswith(rest[0]) for ending in (*_ATOMICS, "0")):
            raise ValueError(f"{values.quoted(rest[0])} stands after the last argument")
        self._ends_in_atomics = bool(rest)
        fields = {name: cell for name, cell in zip(names, cells, strict=False) if not name.isupper()}
        if fields["beta"] == "0x":  # the address of a scalar on the device
            del fields["beta"]
        call = rocblas_call(function, fields, self.findings)
        if call.problem.arithmetic == "f32":
            self.findings.note("rocBLAS's trace log does not say whether TF32 was on; ROCBLAS_LAYER=2 does.")
        return call
