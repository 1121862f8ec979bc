"""The CSV of CUTLASS's profiler, which has a row for each kernel that it tried on each problem."""

import functools
import re

from hotshape.support.tables import Row, Table, squeezed
from hotshape.workload import times, values
from hotshape.workload.readers.fields import call_from
from hotshape.workload.readers.shape_columns import MeasuredTimes
from hotshape.workload.tally import Call, Findings

_NEEDED = ("m", "n", "k", "a", "b", "c")
_TYPES = {
    **{"s8": "i8", "s32": "i32", "s4": "i4", "u8": "uint8", "u4": "uint4", "b1": "uint1", "s2": "int2"},
    **{"fe4m3": "e4m3", "fe5m2": "e5m2", "e2m1": "fp4", "fe2m1": "fp4", "cf32": "c32", "cf64": "c64"},
}
_ORDERS = {"column": "N", "col": "N", "n": "N", "row": "T", "t": "T"}
# Tensor cores round f32 operands, and only the kernel's name says to what.
_ROUNDED = {"tf32gemm": "tf32", "gemm_tf32": "tf32", "bf16gemm": "f32_bf16", "f16gemm": "f32_f16"}


def matches(header: list[str]) -> bool:
    return {"provider", "operationkind"}.issubset(map(squeezed, header))


def refusal(table: Table) -> str | None:
    if not matches(table.header) or set(_NEEDED).issubset(map(squeezed, table.header)):
        return None
    return (
        "is from CUTLASS's profiler, but lacks one of the columns m, n, k, A, B and C; "
        "give the *.gemm.csv that `--operation=gemm --output=FILE` writes"
    )


class ProfilerColumns:
    lists_kernels = True

    def __init__(self, table: Table, findings: Findings) -> None:
        self._table, self._findings = table, findings
        self._names = names = list(map(squeezed, table.header))
        self._times = None
        if "runtime" in names:
            column = times.TimeColumn(table, names.index("runtime"), 1e3, list(map(names.index, "mnk")))
            self._times = MeasuredTimes(column, findings)
        findings.note("CUTLASS's profiler gives no counts: a problem is one call, at its best kernel's time.")

    def call(self, row: Row) -> Call | None:
        cells = dict(zip(self._names, row.cells, strict=False))
        if len(row.cells) < self._table.width / 2 and not cells.get(self._names[0], "").isdigit():
            return None  # the report on another run
        self._table.check_width(row.cells, self._table.width)
        kinds = (cells["operationkind"].lower(), cells.get("gemmkind", "").lower())
        if other := next((kind for kind in kinds if kind not in ("", "gemm", "universal")), None):
            self._findings.note("CUTLASS's sparse, grouped and scaled GEMMs are left out.")
            self._findings.why_empty = (
                f"has CUTLASS's results for {values.quoted(other)} alone; profile with --operation=gemm"
            )
            return None
        call = call_from(_fields(cells))
        passed = cells.get("disposition", "").lower() not in ("failed", "incorrect", "not_supported")
        if self._times and passed and cells.get("status", "success").lower() == "success":
            return call._replace(measured_us=self._times.of(cells["runtime"], row.line))
        return call


def _fields(cells: dict[str, str]) -> dict[str, str]:
    """A product with a row-major output is the column-major one with its operands exchanged."""
    (a_type, trans_a), (b_type, trans_b) = _operand("A", cells["a"]), _operand("B", cells["b"])
    d_type, trans_d = _operand("D", cells.get("d") or cells["c"])
    reads_c = not cells["c"].lower().startswith("void")
    fields = {name: cells[name] for name in "mnk"} | {"a_type": a_type, "b_type": b_type, "d_type": d_type}
    fields |= {"trans_a": trans_a, "trans_b": trans_b, "batch": cells.get("batchcount") or "1"}
    fields |= {name: cells[name] for name in ("lda", "ldb", "ldc") if cells.get(name, "") not in ("", "0")}
    if reads_c:
        fields |= {"c_type": _operand("C", cells["c"])[0], "beta": cells.get("beta") or "0"}
    if accumulator := cells.get("accum", "").lower():
        fields["compute_type"] = _TYPES.get(accumulator, accumulator)
    if a_type == "tf32":
        fields["compute_type"] = "tf32"
    elif a_type == "f32":
        kernel = cells.get("operation", "").lower()
        fields["compute_type"] = next((_ROUNDED[word] for word in _ROUNDED if word in kernel), "f32")
    if trans_d == "T":
        pairs = {"m": "n", "a_type": "b_type", "lda": "ldb"}
        exchanged = pairs | {second: first for first, second in pairs.items()}
        fields = {exchanged.get(name, name): text for name, text in fields.items()}
        fields |= {"trans_a": "NT"[trans_b == "N"], "trans_b": "NT"[trans_a == "N"]}
    return fields


@functools.lru_cache(maxsize=256)
def _operand(name: str, text: str) -> tuple[str, str]:
    """Its type and transposition, from `f16:column`."""
    parts = re.fullmatch(r"(\w+):(\w+)", text.lower())
    if not parts or parts[2] not in _ORDERS:
        raise ValueError(f"{name} is {values.quoted(text)}, not a type with `:column` or `:row`")
    return _TYPES.get(parts[1], parts[1]), _ORDERS[parts[2]]
