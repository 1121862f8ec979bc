"""Tables of shapes with a header: plain ones, AITER's and GEKO's."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hotshape.errors import InputError
from hotshape.records.problem import SIZE_LIMIT
from hotshape.workload import values
from hotshape.workload.readers.fields import call_from, field_name
from hotshape.workload.readers.log import CUT_OFF
from hotshape.workload.source import Source
from hotshape.workload.tally import Call, Findings

NAME = "table of shapes"
DEFAULT_TYPE = "bf16"
_DELIMITERS = ",;\t| "
_TITLE_LINES = 50
_NAME_CHARACTERS = 80  # a line with a longer cell is prose
_COLUMN_K = re.compile(r"[kK]\b")
# A comment or a total. A spreadsheet's errors, such as #REF! or ####, are neither.
_REMARK = re.compile(r'(?i)[\s"|]*(?:#(?![A-Z/0]+[!?]|N/A|#*[,;\t])|(?:sub|grand )?totals?:?"? *[,;\t|])')
_ASSIGNMENT = re.compile("[=:]|--")  # such a cell is stray text, and no name to repeat
_AITER_COLUMNS = ("q_dtype_w", "scaleab", "bpreshuffle")
# AITER names the types of some tables only in the file's name.
_TYPES_IN_NAMES = {"a8w8_blockscale": "f8e4m3", "a4w4": "f4e2m1", "a8w8": "i8", "bf16": "bf16"}


def header_line(head: str) -> int | None:
    """The position of the header among the lines that are not blank."""
    lines = (line for line in head[: 2**16].split("\n") if line.strip())
    return next((at for at, line in zip(range(_TITLE_LINES), lines, strict=False) if _delimiter(line)), None)


def cells_of(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return [line]


def read(source: Source, findings: Findings) -> None:
    tally = findings.tally(NAME)
    findings.why_empty = "has a header but no rows; add a row for each shape"
    header: _Columns | None = None
    for number, line, unterminated in _rows(source):
        if delimiter := _delimiter(line):  # tables that were joined repeat it
            header = _Columns(line, number, delimiter, findings)
        elif header and _REMARK.match(line):
            findings.note("In tables, comments (#) and rows of totals are left out.")
        elif header and line.strip(',;\t|-: "`'):
            try:
                tally.add(header.call(line, unterminated))
            except ValueError as error:
                findings.skip(number, error)


def _rows(source: Source) -> Iterator[tuple[int, str, bool]]:
    """Lines, joined where a quoted cell holds a line break."""
    held: list[tuple[int, str, bool]] = []
    for block in source.blocks():
        for number, line in block.lines():
            odd = line.count('"') % 2
            if held and odd:
                yield held[0][0], " ".join([*(text for _, text, _ in held), line]), False
                held = []
            elif held or (odd and re.search(r'(?:^|[,;\t])"[^"]*$', line)):
                held.append((number, line, block.unterminated))
                if len(held) > _TITLE_LINES:  # a stray quote after all
                    yield from held
                    held = []
            else:
                yield number, line, block.unterminated
    yield from held


def _header_cells(line: str, delimiter: str) -> list[str]:
    return cells_of(line.lstrip().removeprefix("#") if delimiter == " " else line, delimiter)


def _delimiter(line: str) -> str | None:
    """What separates the cells, if this line is a header."""
    if not _COLUMN_K.search(line):
        return None
    for delimiter in _DELIMITERS:
        cells = _header_cells(line, delimiter)
        names = (
            [field_name(cell) for cell in cells]
            if max(map(len, cells), default=0) <= _NAME_CHARACTERS
            else []
        )
        # Any sentence splits at spaces, so such a header may hold nothing but known names.
        if {"m", "n", "k"} <= set(names) and (delimiter != " " or (all(names) and "," not in line)):
            return delimiter
    return None


class _Columns:
    """What the columns mean, and what has to be assumed for those that are absent."""

    def __init__(self, line: str, number: int, delimiter: str, findings: Findings) -> None:
        self._delimiter, self._findings = delimiter, findings
        cells = _header_cells(line, delimiter)
        self._names = [cell.lower() if cell.lower() in _AITER_COLUMNS else field_name(cell) for cell in cells]
        self._width = max(at for at, cell in enumerate(cells) if cell) + 1
        self._needed = max(at for at, name in enumerate(self._names) if name) + 1
        names = {name for name in self._names if name}
        self._last_cell = ""
        self._transposes = names & {"trans_a", "trans_b", "layout"}
        if cause := self._ambiguity(names):
            raise InputError(f"{findings.file}, line {number}: {cause}.")
        if not self._transposes:
            findings.note(
                "A table without trans_a and trans_b is read as linear layers: M tokens, N outputs and "
                "K inputs, which is the BLAS call TN with m = N and n = M."
            )
        unused = [
            f"number {at}" if _ASSIGNMENT.search(cell) else values.quoted(cell)
            for at, (cell, name) in enumerate(zip(cells, self._names, strict=True), start=1)
            if cell and not name
        ]
        if unused:
            findings.note(f"These columns are not used: {', '.join(unused[:20])}.")
        self._hint = next((word for word in _TYPES_IN_NAMES if word in Path(findings.file).name.lower()), "")

    def _ambiguity(self, names: set[str]) -> str | None:
        name, count = Counter(filter(None, self._names)).most_common(1)[0]
        if count > 1:
            return f"{count} columns give {name}; keep one"
        if self._transposes in ({"trans_a"}, {"trans_b"}):
            return "only one matrix has a transposition column; give both trans_a and trans_b"
        if not self._transposes and any(name.startswith(("ld", "stride_")) for name in names):
            return "leading dimensions have no meaning without transposes; add trans_a and trans_b"
        return None

    def call(self, line: str, unterminated: bool) -> Call:
        cells = cells_of(line, self._delimiter)
        if len(cells) < self._needed or any(cells[self._width :]):
            raise ValueError(f"the row has {len(cells)} cells, but the header has {self._width}")
        self._check_last_cell(cells[self._needed - 1], unterminated and len(cells) == self._needed)
        fields = {name: cell for name, cell in zip(self._names, cells, strict=False) if name and cell}
        if missing := sorted({"m", "n", "k", *self._transposes} - fields.keys()):
            raise ValueError(f"{missing[0]} is empty")
        defaults = self._aiter_defaults(fields)
        if not self._transposes:
            for size in "mn":  # checked before they change places, so that a message names the right column
                if not 0 < values.whole(size.upper(), fields[size]) < SIZE_LIMIT:
                    raise ValueError(f"{size.upper()} is {fields[size]}, but sizes run from 1 to 2^31 - 1")
            fields.update(m=fields["n"], n=fields["m"], trans_a="T", trans_b="N")
        assumed = []
        if "dtype" not in fields and "a_type" not in fields:
            fields["dtype"] = self._findings.dtype or _TYPES_IN_NAMES.get(self._hint, DEFAULT_TYPE)
            if not self._findings.dtype:
                why = "as the file's name suggests" if self._hint else "since none is given"
                assumed.append(f"The type is taken to be {fields['dtype']}, {why}; --dtype sets another.")
        if "calls" not in fields:
            assumed.append("Rows without a count of calls are taken as one call each.")
        call = call_from(fields, **defaults)
        for note in assumed:
            self._findings.note(note)
        return call

    def _check_last_cell(self, cell: str, ends_the_file: bool) -> None:
        """A missing last line break is common. A file looks cut if it ends in part of the cell above."""
        above, self._last_cell = self._last_cell, cell
        if ends_the_file and cell != above and above.startswith(cell):
            if not cell.isdigit():
                raise ValueError(CUT_OFF)
            self._findings.note(
                f"{self._findings.file} ends in {cell} with no line break; check that it is whole."
            )

    def _aiter_defaults(self, fields: dict[str, str]) -> dict[str, Any]:
        """Take AITER's own columns out of `fields`. The weights are the BLAS call's A."""
        defaults: dict[str, Any] = {}
        untyped = not fields.keys() & {"dtype", "a_type"} and not self._findings.dtype
        if "q_dtype_w" in fields or (untyped and self._hint.startswith("a")):
            scaling = "block" if self._hint in ("a8w8_blockscale", "a4w4") else "vector"
            defaults = {"d_type": "bf16", "scale_type": "f32", "scale_a": scaling, "scale_b": scaling}
            self._findings.note(
                f"AITER's quantised GEMMs are taken to have {scaling} scales and bf16 output."
            )
        if "q_dtype_w" in fields:
            fields["a_type"] = fields.pop("q_dtype_w")
        if values.switch("scaleAB", fields.pop("scaleab", "0")):
            defaults.update(scale_a="scalar", scale_b="scalar")
        if values.switch("bpreshuffle", fields.pop("bpreshuffle", "0")):
            defaults["swizzle_a"] = True
        return defaults
