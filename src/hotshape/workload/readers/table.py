"""Tables of GEMMs: find the header, let its kind of table read each row, and count the calls."""

import itertools
import re
from collections.abc import Iterator
from typing import Protocol

from hotshape.errors import InputError
from hotshape.support.tables import (
    DELIMITERS,
    TITLE_LINES,
    Line,
    Row,
    Table,
    header_cells,
    read_rows,
    squeezed,
)
from hotshape.workload import limits
from hotshape.workload.readers import aiter, cutlass, tracelens
from hotshape.workload.readers.fields import field_name
from hotshape.workload.readers.shape_columns import ShapeColumns
from hotshape.workload.source import Source
from hotshape.workload.tally import Call, Findings, Tally

NAME = "table of shapes"
_NAME_CHARACTERS = 80  # a line with a longer cell is prose
_MAY_BE_HEADER = re.compile(r"(?i)k\b|operation.?kind|input dims")
_CUTLASS_HEADER = re.compile(r"(?i)problem\W{1,4}provider\W{1,4}operationkind")
_GPU_COLUMNS = {"gfx", "arch", "cunum", "gpu", "gpuname", "gpumodel", "device", "devicename", "devicemodel"}
_AMD_GPU = re.compile(r"gfx[0-9a-f]{3,4}(/\d{1,4})?")  # with its count of compute units
_NUMBERED_GPU = re.compile(r"(?i)(cuda|gpu|hip)?\W?\d\d?")


class RowReader(Protocol):
    lists_kernels: bool  # a row is a kernel that was tried on a problem, and no call of a program

    def call(self, row: Row) -> Call | None:
        """Raises ValueError, with the cause, for a damaged row."""


def header_line(head: str) -> int | None:
    """The position of the header among the lines that are not blank."""
    lines = filter(str.strip, head[: 2**16].split("\n"))
    for at, line in enumerate(itertools.islice(lines, TITLE_LINES)):
        if _delimiter(line):
            return at
    # The profiler's table follows its report on every kernel.
    return TITLE_LINES if "CUTLASS" in head and _CUTLASS_HEADER.search(head) else None


def read(source: Source, findings: Findings) -> None:
    findings.why_empty = "has a header but no rows; add a row for each shape"
    calls, first_remark = _CallsByGpu(findings), None
    for table, rows in itertools.groupby(read_rows(_lines(source), _delimiter), lambda row: row.table):
        if (
            refusal := aiter.refusal(table.header)
            or cutlass.refusal(table)
            or tracelens.refusal(table.header)
        ):
            findings.why_empty = refusal
            findings.note(f"The table at line {table.line} of {findings.file} {refusal}.")
            continue
        gpu_columns = _gpu_columns(table)
        try:
            reader = _reader(table, findings, gpu_columns)
        except ValueError as error:
            raise InputError(f"{findings.file}, line {table.line}: {error}.") from None
        for row in rows:
            if row.is_remark:
                first_remark = first_remark or row.line
                continue
            try:
                if call := reader.call(row):
                    gpu = "/".join(row.cells[at] for at in gpu_columns if at < len(row.cells))
                    calls.add(call, gpu, row.line, reader.lists_kernels)
            except ValueError as error:
                findings.skip(row.line, error)
    if first_remark:
        findings.note(
            f"Comments (#) and rows of totals are left out, from line {first_remark} of {findings.file} on."
        )
    calls.finish()


def _lines(source: Source) -> Iterator[Line]:
    for block in source.blocks():
        for number, text in block.lines():
            yield Line(number, text, block.unterminated)


def _delimiter(line: str) -> str | None:
    """What separates the cells, if this line is a header."""
    if not _MAY_BE_HEADER.search(line):
        return None
    for delimiter in DELIMITERS:
        cells = header_cells(line, delimiter)
        if len(cells) < 3 or max(map(len, cells)) > _NAME_CHARACTERS:
            continue
        names = [field_name(cell) for cell in cells]
        if delimiter == " ":  # any sentence splits at spaces, so such a header may hold only known names
            return " " if {"m", "n", "k"} <= set(names) and all(names) and "," not in line else None
        if {"m", "n", "k"} <= set(names) or cutlass.matches(cells) or tracelens.matches(cells):
            return delimiter
        if aiter.refusal(cells) or tracelens.refusal(cells):
            return delimiter
    return None


def _reader(table: Table, findings: Findings, gpu_columns: list[int]) -> RowReader:
    if cutlass.matches(table.header):
        return cutlass.ProfilerColumns(table, findings)
    if tracelens.matches(table.header):
        return tracelens.GemmColumns(table, findings)
    return ShapeColumns(table, findings, gpu_columns)


def _gpu_columns(table: Table) -> list[int]:
    """Those that name a kind of GPU. Numbered ones, such as `3` or `cuda:3`, share one program's calls."""
    names = map(squeezed, table.header)
    return [
        at
        for at, name in enumerate(names)
        if name in _GPU_COLUMNS
        and (name == "cunum" or not any(map(_NUMBERED_GPU.fullmatch, table.column(at))))
    ]


class _CallsByGpu:
    """Rows for several kinds of GPU describe one program on each, so they are not added up."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._tallies: dict[str, Tally] = {}
        self._first_lines: dict[str, int] = {}
        self._fastest: dict[tuple[str, object], Call] = {}

    def add(self, call: Call, gpu: str, line: int, is_kernel: bool) -> None:
        self._first_lines.setdefault(gpu, line)
        if not is_kernel:
            self._tally(gpu).add(call)
            return
        best = self._fastest.setdefault((gpu, call.problem), call)
        if call.measured_us and not (best.measured_us and best.measured_us <= call.measured_us):
            self._fastest[gpu, call.problem] = call
        if len(self._fastest) > limits.PROBLEMS:
            raise limits.too_many_problems()

    def finish(self) -> None:
        for (gpu, _), call in self._fastest.items():
            self._tally(gpu).add(call)
        if not self._tallies:
            return
        chosen, *others = sorted(
            self._tallies, key=lambda g: (len(self._tallies[g].origins), g), reverse=True
        )
        tally = self._tallies[chosen]
        for gpu in others:
            for entry in self._tallies[gpu].entries():
                if entry.problem not in tally.origins:
                    tally.add(Call(entry.problem, entry.origin, entry.calls))
        if others:
            # Notes reach files, so they repeat no free text from a cell.
            name = chosen if _AMD_GPU.fullmatch(chosen) else f"the GPU of line {self._first_lines[chosen]}"
            self._findings.note(
                f"{self._findings.file} has rows for {len(others) + 1} GPUs. Each shape is counted for one "
                f"of them, and only the times on {name}, which has the most shapes, are used; to "
                "choose another, keep only its rows."
            )
        self._findings.tally(NAME).absorb(tally)

    def _tally(self, gpu: str) -> Tally:
        if gpu not in self._tallies:
            self._tallies[gpu] = Tally(self._findings.screen)
        return self._tallies[gpu]
