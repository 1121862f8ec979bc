"""hipBLASLt's override file, which makes the library answer a heuristic query with a given solution."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from hotshape.backends.amd.hipblaslt.entries import by_entry, layout_of, settled_winner
from hotshape.backends.amd.hipblaslt.output import split_cells
from hotshape.backends.amd.hipblaslt.spelling import OverrideKey
from hotshape.records.device import Device
from hotshape.records.result import Result

FILE_NAME = "tuning.txt"
FILE_NAMES = (FILE_NAME, *(f"tuning.{number}.txt" for number in range(2, 17)))  # one for each kind of device
VARIABLE = "HIPBLASLT_TUNING_OVERRIDE_FILE"
_VERSION_PREFIX = "Git Version: "
_INDENT = "    "
# ROCm 6.4 reads by position, and ignores a row with any other number of fields.
_FIXED_COLUMNS = tuple(
    split_cells(
        "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,ldc,stride_c,ldd,"
        "stride_d,a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleC,scaleD,amaxD,activation_type,"
        "bias_vector,bias_type,rotating_buffer,hipblaslt-Gflops,hipblaslt-GB/s,us,solution_index,gcnArchName,CUs"
    )
)


def override_text(table: Result) -> str | None:
    """The file for one table of results, or None if its library reads no such file."""
    if not layout_of(table.devices[0]):
        return None
    winners = (settled_winner(table, members) for members in by_entry(table).values())
    return text_for(table.devices[0], [winner.plan for winner in winners if winner])


def text_for(device: Device, plans: Iterable[Mapping[str, Any]]) -> str:
    lines = []
    for plan in plans:
        cells = {
            **plan["row"],
            "solution_index": plan["solution_index"],
            "gcnArchName": device.details["target"],
            "CUs": device.versions["compute_units"],
        }
        if layout_of(device) == "headed":  # a header serves only the one row after it
            lines += [list(cells), list(cells.values())]
        else:
            lines.append([cells.get(column, 0) for column in _FIXED_COLUMNS])
    records = "".join(f"{_INDENT}{','.join(map(str, line))}\n" for line in lines)
    return f"{_VERSION_PREFIX}{device.versions['revision']}\n{records}"


def revision_of(text: str) -> str | None:
    first = text.partition("\n")[0]
    return first.removeprefix(_VERSION_PREFIX) if first.startswith(_VERSION_PREFIX) else None


def merged_text(old: str, new: str, faulty: Container[tuple[OverrideKey, str]] = ()) -> str:
    """Of two files with one revision: the new one's records, after those of the old one that they do not
    replace and whose key and solution index are not `faulty`."""
    replaced = {key for key, _, _ in _records(new)}
    kept = [text for key, index, text in _records(old) if key not in replaced and (key, index) not in faulty]
    version_line, _, records = new.partition("\n")
    return "".join([f"{version_line}\n", *kept, records])


def _records(text: str) -> Iterator[tuple[OverrideKey, str, str]]:
    """Each one's key, solution index and lines."""
    header = ""
    for line in text.splitlines()[1:]:
        if "transA" in line:
            header = f"{line}\n"
        elif line.strip():
            cells = dict(
                zip(split_cells(header) if header else _FIXED_COLUMNS, split_cells(line), strict=False)
            )
            yield OverrideKey.of(cells, bool(header)), cells.get("solution_index", ""), f"{header}{line}\n"
            header = ""
