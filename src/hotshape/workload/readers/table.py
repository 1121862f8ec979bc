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
)
from hotshape.workload.readers import aiter, cutlass, tracelens
from hotshape.workload.readers.fields import field_name
from hotshape.workload.readers.several_gpus import CallsByGpu, gpu_columns, gpu_in
from hotshape.workload.readers.shape_columns import ShapeColumns
from hotshape.workload.source import Source
from hotshape.workload.tally import Call, Findings

NAME = "table of shapes"
_NAME_CHARACTERS = 80  # a line with a longer cell is prose
_MAY_BE_HEADER = re.compile(r"(?i)k\b|operation.?kind|input dims")
_CUTLASS_HEADER = re.compile(r"(?i)problem\W{1,4}provider\W{1,4}operationkind")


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
    calls, first_remark = CallsByGpu(findings), None
    for table, rows in itertools.groupby(read_rows(_lines(source), _delimiter), lambda row: row.table):
        if (
            refusal := aiter.refusal(table.header)
            or cutlass.refusal(table)
            or tracelens.refusal(table.header)
        ):
            findings.why_empty = refusal
            findings.note(f"The table at line {table.line} of {findings.file} {refusal}.")
            continue
        gpus = gpu_columns(table.header, table.sample)
        try:
            reader = _reader(table, findings, gpus)
        except ValueError as error:
            raise InputError(f"{findings.file}, line {table.line}: {error}.") from None
        for row in rows:
            if row.is_remark:
                first_remark = first_remark or row.line
                continue
            try:
                if call := reader.call(row):
                    calls.add(call, gpu_in(row.cells, gpus), row.line, reader.lists_kernels)
            except ValueError as error:
                findings.skip(row.line, error)
    if first_remark:
        findings.note(
            f"Comments (#), units and totals are left out, from line {first_remark} of {findings.file} on."
        )
    findings.tally(NAME).absorb(calls.merged())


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


def _reader(table: Table, findings: Findings, gpus: list[int]) -> RowReader:
    if cutlass.matches(table.header):
        return cutlass.ProfilerColumns(table, findings)
    if tracelens.matches(table.header):
        return tracelens.GemmColumns(table, findings)
    return ShapeColumns(table, findings, gpus)
