"""Keep text from users' files text, on a terminal and in a spreadsheet."""

import csv
import functools
import io
import re
from collections.abc import Iterable

# Beyond ASCII's own: more controls, the marks that reverse the order of writing, and halves of characters.
_BEYOND = r"\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
STEERING = re.compile(f"[{_BEYOND}]")
_CONTROL = re.compile(rf"[\x00-\x08\x0b-\x1f{_BEYOND}]")
# A formula starts a cell, and in many countries a spreadsheet also starts a cell at each semicolon. After
# a space only `=` can start one, which spares sentences such as "…; --cast f32 tunes it".
_SIGNS = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
_FORMULA = re.compile(rf'^(?=[\s"]*{_SIGNS})|(?<=;)(?="*{_SIGNS}|[\s"]*=)')
_HARMLESS = re.compile(r"-|[+-]?\d+\.?\d*(e[+-]?\d+)?%?", re.ASCII)


def plain(text: str, *, lines: bool = False) -> str:
    """Without the characters that would steer a terminal, and on one line unless `lines` are wanted."""
    if text.isprintable():
        return text
    text = _CONTROL.sub("?", text)
    return text if lines else text.replace("\n", " ").replace("\t", " ")


def csv_text(rows: Iterable[Iterable[object]], line_end: str = "\n") -> str:
    """In which no cell is a formula."""
    text = io.StringIO()
    cells = ([_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator=line_end).writerows(cells)
    return text.getvalue()


@functools.lru_cache(maxsize=1024)
def _inert(cell: str) -> str:
    return cell if _HARMLESS.fullmatch(cell) else _FORMULA.sub("'", plain(cell))
