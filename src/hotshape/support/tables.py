"""The one reader of tables, as programs, spreadsheets and people write them. It yields cells as text."""

import csv
import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

DELIMITERS = ",;\t| "
TITLE_LINES = 50  # the most above a header
_SAMPLE_ROWS = 2000
_CELL_LINES = 50  # a quote that stays open for longer is a stray one
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t]) *"[^"]*$')
_RULE = ',;\t|-=+: "`\xa0'  # a line of only these is empty, or is drawn
# A spreadsheet's errors, such as #REF! or ####, are no comments.
_COMMENT = re.compile(r'(?i)[\s"|]*#(?![A-Z/0]+[!?]|N/A|#*[,;\t])')
_TOTAL = re.compile(r"(?i)\**(?:sub|grand )?-?totals?[:*]*")
_UNIT = re.compile(r"(?i)[\[(]?(-?|%|[a-z]|[munµμ]s|[kmgt]i?b(/s)?|[gt]flop/?s|bytes|elements|count)[\])]?")
_ROW_NUMBER = re.compile(r"# ?\d")
_NUMBER = re.compile(r"[-+]?[\d.,]+")


class Line(NamedTuple):
    number: int
    text: str
    unterminated: bool = False  # the file's last, with no line break


@dataclass(eq=False)
class Table:
    """What the rows under one header share."""

    line: int
    delimiter: str
    header: list[str]
    sample: list[list[str]]  # the first rows, which show how the file spells things

    @functools.cached_property
    def width(self) -> int:
        return max((at for at, cell in enumerate(self.header, start=1) if cell), default=0)

    def column(self, position: int) -> list[str]:
        """Of the sample."""
        return [cells[position] for cells in self.sample if position < len(cells)]

    def check_width(self, cells: list[str], needed: int) -> None:
        """Raises ValueError if the cells may have shifted. Those after the first `needed` may be absent."""
        if len(cells) < needed or any(cells[self.width :]):
            raise ValueError(f"the row has {len(cells)} cells, but the header has {self.width}")

    def is_remark(self, text: str, cells: list[str]) -> bool:
        """`#1` is a row's name, unless other rows start with a number and so show it to be commented out."""
        if _COMMENT.match(text):
            numbered = _ROW_NUMBER.match(_first(cells)) and len(cells) >= self.width
            return not numbered or self._rows_start_with_numbers
        if cells is self.sample[0] and all(map(_UNIT.fullmatch, cells)):
            return any(_NUMBER.fullmatch(cell) for below in self.sample[1:2] for cell in below)
        return len(cells) > 1 and bool(_TOTAL.fullmatch(_first(cells)))

    @functools.cached_property
    def _rows_start_with_numbers(self) -> bool:
        return any(_first(cells).isdigit() for cells in self.sample)


class Row(NamedTuple):
    table: Table
    line: int
    cells: list[str]
    unterminated: bool
    is_remark: bool  # a comment, a total, or units under the header


def read_rows(lines: Iterable[Line], header_delimiter: Callable[[str], str | None]) -> Iterator[Row]:
    """The rows that are not empty. Tables may have been joined, so any line may be another header.

    `header_delimiter` says what separates the cells of a line if it is a header.
    """
    header: tuple[Line, str] | None = None

    def latest_header(line: Line) -> tuple[Line, str] | None:
        nonlocal header
        if (delimiter := header_delimiter(line.text)) and not (header and header[0].text == line.text):
            header = line, delimiter
        return header

    for found, section in itertools.groupby(_records(lines), latest_header):
        if found:
            yield from _rows_under(*found, section)


def cells_of(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return [line]


@functools.lru_cache(maxsize=1024)
def squeezed(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def header_cells(line: str, delimiter: str) -> list[str]:
    """NumPy and gnuplot write a header as a comment. A `#` that is a cell of its own names a column."""
    return cells_of(re.sub(r"^\s*#(?= *\w)", "", line), delimiter)


def any_header(lines: Iterable[Line], is_header: Callable[[list[str]], bool]) -> Callable[[str], str | None]:
    """The `header_delimiter` of a table whose columns may have any names, from its first lines.

    The header is the first line that is as wide as the rows, has no number, and that `is_header` accepts.
    """
    texts = [line.text for line in itertools.islice(_records(lines), 2 * TITLE_LINES)]
    plain = [text for text in texts if not _COMMENT.match(text)]

    def usual_width(delimiter: str) -> int:
        """Later lines count for more, since titles come first."""
        widths = Counter[int]()
        for at, text in enumerate(plain):
            widths[sum(map(bool, cells_of(text, delimiter)))] += 2 ** at.bit_length()
        return max(widths, key=lambda width: (widths[width], width), default=0)

    delimiter = max(DELIMITERS[:-1], key=usual_width)
    if usual_width(delimiter) < 2 and not any(
        mark in text for text in plain[-1:] for mark in DELIMITERS[:-1]
    ):
        delimiter = max(", ", key=usual_width)
    width = usual_width(delimiter)

    def fits(text: str, least_width: int) -> bool:
        cells = header_cells(text, delimiter)
        names = [cell for cell in cells if cell]
        needed = least_width - (not cells[0] and delimiter != "|")  # pandas' index has no name
        return len(names) >= max(1, needed) and not any(map(_NUMBER.fullmatch, names)) and is_header(names)

    # One that is too narrow for its rows is still the header, so that the message is about the rows.
    candidates = [(plain[:TITLE_LINES], width), (texts[:TITLE_LINES], width), (plain[:1], 1)]
    header = next((text for some, least in candidates for text in some if fits(text, least)), None)
    return lambda text: delimiter if text == header else None


def _first(cells: list[str]) -> str:
    return next(filter(None, cells), "")


def _rows_under(header: Line, delimiter: str, section: Iterator[Line]) -> Iterator[Row]:
    rows = ((line, cells_of(line.text, delimiter)) for line in section if line.text != header.text)
    first = list(itertools.islice(rows, _SAMPLE_ROWS))
    names = header_cells(header.text, delimiter)
    table = Table(header.number, delimiter, names, [cells for _, cells in first])
    for line, cells in itertools.chain(first, rows):
        yield Row(table, line.number, cells, line.unterminated, table.is_remark(line.text, cells))


def _records(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in _joined(lines) if line.text.strip(_RULE))


def _joined(lines: Iterable[Line]) -> Iterator[Line]:
    """Where a quoted cell holds a line break."""
    held: list[Line] = []
    for line in lines:
        odd = line.text.count('"') % 2
        if held and odd:
            yield Line(held[0].number, " ".join(each.text for each in [*held, line]))
            held = []
        elif held or (odd and _OPEN_QUOTE.search(line.text)):
            held.append(line)
            if len(held) > _CELL_LINES:
                yield from held
                held = []
        else:
            yield line
    yield from held
