"""A table's column of times: its unit, and whether `2,345` is thousands or decimals there."""

import functools
import re
import unicodedata
from collections.abc import Iterable

from hotshape.support.tables import Table
from hotshape.workload import values

# The replacement character is a µ that was not saved as UTF-8.
_MICROSECONDS = {
    spelling + ending: factor
    for factor, spellings in {
        1e-3: "ns nsec nanosecond",
        1.0: "us usec µs μs \ufffds µsec μsec microsecond",
        1e3: "ms msec millisecond milisecond",
        1e6: "s sec second",
    }.items()
    for spelling in spellings.split()
    for ending in ("", "s")[: 1 + (not spelling.endswith("s"))]
}
_NOUNS = frozenset(("time", "latency", "duration", "runtime", "elapsed"))
_QUALIFIERS = frozenset(
    ("avg", "average", "mean", "median", "kernel", "gpu", "measured", "in", "per", "call")
)
_TIME = re.compile(r"(\d[\d.,'\u2019_ \xa0\u202f\u2009]*?(?:[eE][-+]?\d+)?|[.,]\d+) ?([^\W\d]*|\ufffds)")
_GROUPING = re.compile(r"['\u2019_ \xa0\u202f\u2009]")
_EITHER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})+")
_DECIMAL = re.compile(r"(?:\d{1,3}(?:[.,]\d{3})+|\d*)([.,])\d+(?:[eE][-+]?\d+)?")
_OTHER = {".": ",", ",": "."}


def unit_us(unit: str) -> float | None:
    return _MICROSECONDS.get(unit.lower())


def is_time_column(name: str) -> bool:
    """Such as `us`, `latency_ms`, `Avg time (µs)` or `Runtime`. A lone `S` is a sequence's length."""
    words = _words(name)
    rest = [word for word in words if word not in _NOUNS | _QUALIFIERS]
    if not rest:
        return bool(_NOUNS.intersection(words))
    return len(rest) == 1 and rest[0] in _MICROSECONDS and words != ["s"]


def column_unit_us(name: str) -> float | None:
    return next(filter(None, map(unit_us, _words(name))), None)


def decimal_mark(table: Table, position: int, counts: Iterable[int] = ()) -> str | None:
    """What that column, or else the others, show it to be. `counts` are the columns of whole numbers."""
    own = [match[1] for cell in table.column(position) if (match := _TIME.fullmatch(cell))]
    grouped = (_EITHER.fullmatch(cell) for at in counts for cell in table.column(at))
    for marks in (
        set(map(_mark_in, own)),
        {_OTHER[match[1]] for match in grouped if match},
        {_mark_in(cell) for cells in table.sample for cell in cells},
    ):
        if marks := marks - {None}:
            return marks.pop() if len(marks) == 1 else None
    return None


class TimeColumn:
    def __init__(self, table: Table, position: int, unit: float | None, counts: Iterable[int] = ()) -> None:
        """`unit` is in microseconds, and holds for cells that name none."""
        self._table, self._position, self._unit, self._counts = table, position, unit, counts

    def microseconds(self, text: str) -> float:
        """Raises ValueError, with the cause, or AmbiguousError."""
        name, parts = self._table.header[self._position], _TIME.fullmatch(unicodedata.normalize("NFKC", text))
        unit = parts and (unit_us(parts[2]) if parts[2] else self._unit)
        if not parts or not unit:
            cause = "which has no unit" if parts and not parts[2] else "not a time"
            raise ValueError(f"{name} is {values.quoted(text)}, {cause}")
        number = _GROUPING.sub("", parts[1])
        if either := _EITHER.fullmatch(number):
            # Programs write a decimal point whatever the delimiter; semicolons come with a decimal comma.
            usual = either[1] if either[1] == "." or self._table.delimiter == ";" else None
            if not (mark := self._decimal_mark or usual):
                raise values.AmbiguousError(
                    f"{name} is {text}, where the comma may mark thousands or decimals; "
                    f"write {number.replace(',', '')} or {number.replace(',', '.')}"
                )
            number = number.replace(_OTHER[mark], "")
        elif grouped := _GROUPED.fullmatch(number):
            number = number.replace(grouped[1], "")
        return values.real(name, number) * unit

    @functools.cached_property
    def _decimal_mark(self) -> str | None:
        return decimal_mark(self._table, self._position, self._counts)


def _words(name: str) -> list[str]:
    return re.findall(r"(?:[^\W_]|\ufffd)+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())


def _mark_in(number: str) -> str | None:
    if grouped := _GROUPED.fullmatch(number):
        return _OTHER[grouped[1]]
    decimal = None if _EITHER.fullmatch(number) else _DECIMAL.fullmatch(number)
    return decimal[1] if decimal else None
