"""The profile logs of hipBLASLt (HIPBLASLT_LOG_MASK=64 or 128) and rocBLAS (ROCBLAS_LAYER=4).

They look like YAML, but some builds write invalid pairs and most logs have other output in between,
so each line is read by itself. `rewritten_profile` reads those that a YAML library has rewritten.
"""

import re
from collections.abc import Iterable

from hotshape.workload import values
from hotshape.workload.readers.fields import call_from, field_name, merged_fields
from hotshape.workload.readers.log import CUT_OFF, RepeatedLines
from hotshape.workload.readers.rocblas import rocblas_call
from hotshape.workload.tally import Call, Findings

_OURS = re.compile(r"function|\bM[\"']?\s*:.*\bK[\"']?\s*:", re.IGNORECASE)
_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'|\([^()]*\)|[^,])+""")


class ProfileLines(RepeatedLines):
    name = "AMD profile log"
    marker = "- {"
    pattern = r"- \{(.*)"

    def parse(self, record: str, unterminated: bool) -> Call | None:
        if not _OURS.search(record[:1000]):
            return None
        body, closed, _ = record.rpartition("}")
        if not closed or "{" in body:
            raise ValueError(CUT_OFF)
        if len(body) > 2**16:
            raise ValueError("the record is longer than any that a library writes")
        pairs = []
        for item in filter(str.strip, _ITEM.findall(body)):
            key, colon, value = (part.strip().strip("\"'") for part in item.partition(":"))
            if not colon or bool(key) != bool(value):
                raise ValueError(f"{values.quoted(item.strip())} is not a key with a value")
            pairs += [(key, value)] if key else []
        return profile_call(pairs, self.findings)


def profile_call(pairs: Iterable[tuple[str, str]], findings: Findings) -> Call | None:
    """None for a record of a function that is no GEMM."""
    given: dict[str, list[str]] = {}
    for key, value in pairs:
        given.setdefault(field_name(key) or key, []).append(value)
    fields = merged_fields(given)
    if function := fields.pop("rocblas_function", None):
        return rocblas_call(function, fields, findings) if "gemm" in function.lower() else None
    if fields.get("function", "matmul").lower() != "matmul":
        if not fields.keys() >= {"m", "n", "k"}:
            return None
        fields["hipblaslt_function"] = fields["function"]
    return call_from({"bias": "false", **fields})
