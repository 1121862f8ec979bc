"""The lines that AITER writes to a server's log when it looks a GEMM up in its tables of tuned kernels."""

import re

from hotshape.workload import values
from hotshape.workload.readers import aiter
from hotshape.workload.readers.fields import call_from, field_name
from hotshape.workload.readers.log import CUT_OFF, RepeatedLines
from hotshape.workload.readers.shape_columns import DEFAULT_TYPE
from hotshape.workload.tally import Call

# The call's settings end where the outcome of the look-up starts.
_OUTCOME = re.compile(r"(?i)\b(?:not found|found|is tuned|exact miss)\b")
_SETTING = re.compile(r"(\w+)(?:: ?|=| is )'?([^\s,']+)'?[\s,]*")
_TABLE = re.compile(r"(?i)([^\s/:]+\.csv)\b|\b(?:CK|ASM)GEMM\b( or asmGEMM)?")
_KERNEL = re.compile(r"(?i)kernel name is (a\d+w\d\w*)")


class AiterLines(RepeatedLines):
    name = "AITER log"
    marker = "shape "
    pattern = r"(?m)shape (?:is )?((?:B: ?\d+, )?M: ?\d+, N:.*?)(?=$|shape (?:is )?[BM]:)"

    def parse(self, record: str, unterminated: bool) -> Call | None:
        if not (outcome := _OUTCOME.search(record)):
            if unterminated:
                raise ValueError(CUT_OFF)
            return None  # other programs describe shapes too
        fields = _settings(record[: outcome.start()])
        table = _TABLE.search(record, outcome.end(), outcome.end() + 5000)
        if not table and unterminated:
            raise ValueError(CUT_OFF)
        name = aiter.FileName.of(_table_name(table) if table else "")
        defaults, assumed = aiter.take_settings(fields, name, None)
        if not fields.keys() & {"dtype", "a_type"}:
            fields["dtype"] = name.weight_type or self.findings.dtype or DEFAULT_TYPE
            if not (name.weight_type or self.findings.dtype):
                assumed.append(
                    f"AITER's lines that name no type are read as {DEFAULT_TYPE}; --dtype sets another."
                )
            elif name.weight_type == "i8":
                assumed.append("AITER's a8w8 lines that name no type are read as int8.")
        fields.update(m=fields.get("n", ""), n=fields["m"], trans_a="T", trans_b="N")
        call = call_from(fields, **defaults)
        for note in assumed:
            self.findings.note(note)
        self.findings.note(
            "AITER logs a shape once in each process, so its lines do not count calls. It logs those that it "
            "has a kernel for only with AITER_LOG_TUNED_CONFIG=1."
        )
        return call


def _table_name(table: re.Match[str]) -> str:
    """Older lines name a library in its place. Of those, the FP4 ones name two and the 16-bit ones a type."""
    kernel = _KERNEL.search(table.string, table.end())
    return table[1] or (kernel and kernel[1]) or ("a4w4" if table[2] else "a8w8")


def _settings(text: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    at = 0
    while at < len(text):
        if not (setting := _SETTING.match(text, at)):
            raise ValueError(f"{values.quoted(text[at:])} is not a setting with a value")
        key = setting[1].lower()
        key = "d_type" if key == "otype" else key if key in aiter.COLUMNS else field_name(key) or key
        if key in fields:
            raise ValueError(f"{values.quoted(key)} is given twice, as if two records had run together")
        fields[key], at = setting[2], setting.end()
    if fields.get("d_type", "").lower() == "none":  # the output then has the inputs' type
        del fields["d_type"]
    return fields
