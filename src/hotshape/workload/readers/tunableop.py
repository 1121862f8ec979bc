"""The untuned and results files of PyTorch's TunableOp."""

import re
from typing import Any

from hotshape.workload import values
from hotshape.workload.readers.log import CUT_OFF, RepeatedLines
from hotshape.workload.readers.pytorch import blas_call
from hotshape.workload.tally import Call, Findings

_TYPE = r"float8_e\dm\d[a-z]*|float4_e2m1fn_x2|[^_]+"
_OPERATOR = re.compile(rf"(\w+?)tunableop_({_TYPE})(?:_({_TYPE})_({_TYPE}))?_([ntc]{{2}})")
_SIGNATURE = re.compile(
    r"(?P<layout>[ntc]{2})_(?P<m>-?\d+)_(?P<n>-?\d+)_(?P<k>-?\d+)(?:_b_(?P<batch>\d+))?"
    r"(?:_ld_(?P<lda>\d+)_(?P<ldb>\d+)_(?P<ldc>\d+))?(?:_rw_(?P<rowwise>[01])_bias_(?P<bias>\w+))?"
)
_KINDS = ("gemm", "gemmandbias", "gemmstridedbatched", "scaledgemm")


class TunableOpRows(RepeatedLines):
    name = "TunableOp file"
    marker = "tunableop_"
    # Messages name operators too, but with a bracket or a word after them.
    # A signature without an operator is a damaged row.
    pattern = (
        r"(?mi)(\b\w{0,40}Gemm\w{0,40}TunableOp_[\w:<>]*+\"? *(?:[,;\t].*|$)"
        r"|[,;\t][ \"]{0,9}[nt]{2}_\d+_\d+_\d+.*)"
    )

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self._rows_have_lds = False
        self._rows_have_solutions = False

    def parse(self, record: str, unterminated: bool) -> Call | None:
        cells = [
            cell.strip(' \t"')
            for cell in re.split(r"[;\t]" if re.match(r"[^,]*[;\t]", record) else ",", record)
        ]
        name, signature, solution, milliseconds = [*cells, "", "", ""][:4]
        operator, sizes = _OPERATOR.fullmatch(name.lower()), _SIGNATURE.fullmatch(signature.lower())
        if not operator or not sizes or operator[5] != sizes["layout"]:
            raise ValueError(f"{values.quoted(signature)} is not a signature of {values.quoted(name)}")
        if unterminated and (
            self._rows_have_lds > bool(sizes["ldc"]) or self._rows_have_solutions > bool(solution)
        ):
            raise ValueError(CUT_OFF)
        call = _call(operator, sizes)
        self._rows_have_lds, self._rows_have_solutions = bool(sizes["ldc"]), bool(solution)
        self.findings.note(
            "TunableOp files give no counts, beta or batch strides: each row is taken as one call, "
            "with beta 0 and packed batches."
        )
        time_ms = values.duration(milliseconds)
        return call._replace(measured_us=time_ms and time_ms * 1000)


def _call(operator: re.Match[str], sizes: re.Match[str]) -> Call:
    kind = operator[1]
    names = ("m", "n", "k", "batch", "lda", "ldb", "ldc")
    fields: dict[str, Any] = {name: values.whole(name, sizes[name]) for name in names if sizes[name]}
    fields["trans_a"], fields["trans_b"] = (values.transpose("layout", letter) for letter in sizes["layout"])
    dtype = values.element_type("the type", operator[2])
    if kind not in _KINDS:
        fields["unknown"] = [("operator", operator[0])]
    elif ("batched" in kind) != ("batch" in fields) or (kind == "scaledgemm") != bool(operator[3]):
        raise ValueError("the signature does not fit the operator")
    if kind == "gemmandbias":
        fields["bias_type"] = "f32" if dtype == "tf32" else dtype
    if operator[3]:
        fields["b_type"], fields["d_type"] = (values.element_type("the type", operator[at]) for at in (3, 4))
        fields["scale_a"] = fields["scale_b"] = "vector" if sizes["rowwise"] == "1" else "scalar"
        if sizes["bias"] not in (None, "none"):
            fields["bias_type"] = values.element_type("the type of the bias", sizes["bias"])
    return blas_call(dtype, fields)
