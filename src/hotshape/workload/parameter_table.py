"""A table with a column for each parameter of a kernel: a set of instances, or a recorded space."""

import contextlib
import json
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hotshape.errors import InputError
from hotshape.support.tables import Line, Table, any_header, read_rows
from hotshape.workload import times, values

LINES = 2_000_000
CHARACTERS = 128 * 2**20
_INDEX = re.compile(r"|#|Unnamed: 0")  # the heading of row numbers, as pandas and people write it
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#N/A|###+")
_POINT_AND_THREE = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")


class Columns(NamedTuple):
    file: str
    table: Table
    lines: list[int]  # of each row
    cells: dict[str, list[str]]  # by heading

    def parameter(self, name: str) -> list[Any]:
        """The column's values: numbers, booleans, what else JSON can spell, or text."""
        known = {text: _value(text) for text in set(self.cells[name])}
        self._refuse(name, _SPREADSHEET_ERROR, "which is a spreadsheet's error; mend it")
        if self.table.delimiter == ";" and self._decimal_mark(name) != ".":
            self._refuse(name, _POINT_AND_THREE, "where the point may mark thousands; leave separators out")
        if words := [text for text, value in known.items() if text and isinstance(value, str)]:
            with contextlib.suppress(ValueError):
                known |= self._formatted_numbers(name, words, len(words) < len(known))
        floats = {text: value for text, value in known.items() if isinstance(value, float)}
        if all(value.is_integer() and abs(value) < 2**53 for value in floats.values()):
            known |= {text: int(value) for text, value in floats.items()}  # a spreadsheet's 64.0
        return [known[text] for text in self.cells[name]]

    def _refuse(self, name: str, pattern: re.Pattern[str], why: str) -> None:
        if rows := [
            self.cells[name].index(text) for text in set(self.cells[name]) if pattern.fullmatch(text)
        ]:
            at = min(rows)
            raise InputError(f"{self.file}, line {self.lines[at]}: {name} is {self.cells[name][at]}, {why}.")

    def _decimal_mark(self, name: str) -> str | None:
        return times.decimal_mark(self.table, self.table.header.index(name))

    def _formatted_numbers(self, name: str, words: list[str], among_numbers: bool) -> dict[str, float]:
        """Raises ValueError unless all are numbers. `64,128` may be a pair, so it needs evidence."""
        mark = self._decimal_mark(name)
        if mark == "," and self.table.delimiter != "," and all(map(_DECIMAL_COMMA.fullmatch, words)):
            return {text: values.real(name, text) for text in words}
        if among_numbers or any(re.search(r"\D0\d\d", text) for text in words):
            return {text: values.whole(name, text) for text in words}
        return {}


def read_columns(file: str, text: str, is_header: Callable[[list[str]], bool] = bool) -> Columns | None:
    """None if there is no header with rows. Raises InputError for a row that cannot be read."""
    if len(text) > CHARACTERS or text.count("\n") > LINES:
        raise InputError(f"{file} is over the limit of {LINES:,} lines or 128 MiB for a table; give a part.")
    columns, positions = None, dict[str, int]()
    for table, line, cells, _, is_remark in read_rows(_lines(text), any_header(_lines(text), is_header)):
        if is_remark:
            continue
        if not columns:
            positions = _positions(file, table)
            columns = Columns(file, table, [], {name: [] for name in positions})
        try:
            table.check_width(cells, table.width)
        except ValueError as error:
            raise InputError(f"{file}, line {line}: {error}; mend it.") from None
        columns.lines.append(line)
        for name, position in positions.items():
            columns.cells[name].append(sys.intern(cells[position]))
    return columns


def _lines(text: str) -> Iterator[Line]:
    for number, line in enumerate(re.finditer(r"\ufeff?(.*)\n?", text), start=1):
        yield Line(number, line[1])


def _positions(file: str, table: Table) -> dict[str, int]:
    where = f"{file}, line {table.line}"
    named = [(name, at) for at, name in enumerate(table.header) if at or not _INDEX.fullmatch(name)]
    if nameless := [at for name, at in named if not name and at < table.width and any(table.column(at))]:
        raise InputError(f"{where}: column {nameless[0] + 1} has values but no name; give it one.")
    for name, count in Counter(name for name, _ in named).items():
        if name and count > 1:
            raise InputError(f"{where}: {count} columns are named {values.quoted(name)}; keep one.")
    return {name: at for name, at in named if name}


def _value(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return text if isinstance(value, float) and not math.isfinite(value) else value
