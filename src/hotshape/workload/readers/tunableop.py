"""The untuned and results files of PyTorch's TunableOp."""

import re
from typing import Any

from msgspec.structs import replace

from hotshape.records.problem import Problem
from hotshape.support.tables import cells_of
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
# With PYTORCH_TUNABLEOP_BLAS_LOG=1 a row ends in the call's arguments, spelled as in hipBLASLt's profile.
_BLAS_PARAMS = re.compile(r"(?i)blas_params:")
_ARGUMENT = re.compile(r"(?i)\b(beta|stride_[abc]|activation): *([^\s,;}\"]+)")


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
        record, *arguments = _BLAS_PARAMS.split(record, maxsplit=1)
        if arguments and "}" not in arguments[0]:
            raise ValueError(CUT_OFF)
        delimiter = next((mark for mark in record if mark in ",;\t"), ",")
        cells = [cell.strip(' \t"') for cell in cells_of(record, delimiter)]
        name, signature, solution, milliseconds = [*cells, "", "", ""][:4]
        operator, sizes = _parts(name, signature)
        if unterminated and (
            self._rows_have_lds > bool(sizes["ldc"]) or self._rows_have_solutions > bool(solution)
        ):
            raise ValueError(CUT_OFF)
        call = _call(operator, sizes, _settings(arguments[0]) if arguments else {})
        if _is_irregular(sizes, call.problem):
            call = call._replace(origin=replace(call.origin, tunableop_keys=(f"{name},{signature}",)))
        self._rows_have_lds, self._rows_have_solutions = bool(sizes["ldc"]), bool(solution)
        self.findings.note(
            "TunableOp files give no counts, so each row is taken as one call."
            if arguments
            else "TunableOp files give no counts, beta or batch strides: each row is taken as one call, with "
            "beta 0. Batches are packed, or interleaved where a leading dimension has room for them all."
        )
        time_ms = values.duration(milliseconds)
        return call._replace(measured_us=time_ms and time_ms * 1000)


def problem_of(key: str) -> Problem:
    """The call that `operator,signature` stands for. Raises ValueError."""
    name, _, signature = key.partition(",")
    return _call(*_parts(name, signature), {}).problem


def _parts(name: str, signature: str) -> tuple[re.Match[str], re.Match[str]]:
    operator, sizes = _OPERATOR.fullmatch(name.lower()), _SIGNATURE.fullmatch(signature.lower())
    if not operator or not sizes or operator[5] != sizes["layout"]:
        raise ValueError(f"{values.quoted(signature)} is not a signature of {values.quoted(name)}")
    return operator, sizes


def _is_irregular(sizes: re.Match[str], problem: Problem) -> bool:
    """Whether the problem has lost a part of the signature: a batch of 1, conjugation, or the stride of a
    dimension of 1. Old signatures have no leading dimensions, and no PyTorch that we export to uses them.
    """
    if not sizes["lda"]:
        return False
    reset = any(int(sizes[name]) != getattr(problem, name) for name in ("lda", "ldb", "ldc"))
    return reset or sizes["batch"] == "1" or "c" in sizes["layout"]


def _settings(arguments: str) -> dict[str, Any]:
    """What they say beyond the signature."""
    given = dict(_ARGUMENT.findall(arguments.lower()))
    fields: dict[str, Any] = {name: values.whole(name, x) for name, x in given.items() if "stride" in name}
    if not fields.get("stride_c"):  # outputs cannot overlap, so 0 stands for unset
        fields.pop("stride_c", None)
    if "beta" in given:  # a complex one is a pair in brackets
        fields["beta_zero"] = not values.real("beta", given["beta"].strip("()"))
    if "activation" in given:
        fields["activation"] = given["activation"]
    return fields


def _interleaved(problem: Problem) -> dict[str, int]:
    """Attention's heads lie side by side in each column, so their stride is a column's length.

    Taken as packed, such batches would span many times the memory that they have.
    """
    operands = {"stride_a": problem.a, "stride_b": problem.b, "stride_c": problem.c}
    return {name: x.rows for name, x in operands.items() if x.batch > 1 and x.ld >= x.rows * x.batch}


def _call(operator: re.Match[str], sizes: re.Match[str], settings: dict[str, Any]) -> Call:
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
    call = blas_call(dtype, fields)
    settings = _interleaved(call.problem) | settings
    return blas_call(dtype, fields | settings) if settings else call
