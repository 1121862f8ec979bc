"""Consoles on which text from users' files stays text."""

import sys
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from hotshape.support.text import plain

_PIPE_WIDTH = 200


def console(*, stderr: bool = False) -> Console:
    on_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, width=None if on_terminal else _PIPE_WIDTH
    )


def warn(text: str) -> None:
    print(f"hotshape: {plain(text, lines=True)}", file=sys.stderr, flush=True)


def microseconds(us: float | None) -> str:
    return "" if us is None else f"{us:.2f}" if us < 100 else f"{us:,.1f}" if us < 10_000 else f"{us:,.0f}"


def duration(us: float) -> str:
    """To three digits, in the unit that suits it."""
    units = ((36e9, 3600e6, "h"), (600e6, 60e6, "min"), (1e6, 1e6, "s"), (1e3, 1e3, "ms"))
    size, unit = next(((size, unit) for least, size, unit in units if abs(us) >= least), (1.0, "µs"))
    value = us / size
    return f"{value:,.{0 if abs(value) >= 100 or not value else 1 if abs(value) >= 10 else 2}f} {unit}"


def memory(size_bytes: int) -> str:
    """To three digits, in the unit that suits it."""
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if (value := size_bytes / 2**power) >= 1:
            return f"{value:.3g} {unit}" if value < 100 else f"{value:,.0f} {unit}"
    return f"{size_bytes} B"


def differences(pairs: Mapping[str, tuple[str, str]]) -> str:
    return ", ".join(f"{name} {earlier} → {later}" for name, (earlier, later) in pairs.items())


def print_table(
    headings: Sequence[str], rows: Sequence[tuple[Sequence[str], str | None]], lines: Iterable[str]
) -> None:
    """Rows with their styles, whose first and last cells are words and the rest figures; then the lines."""
    out = console()
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for at, heading in enumerate(headings):
        figures = 0 < at < len(headings) - 1
        table.add_column(heading, justify="right" if figures else "left", no_wrap=figures, overflow="fold")
    for cells, style in rows:
        table.add_row(*map(plain, cells), style=style)
    if rows:
        out.print(table, "")
    for line in lines:
        out.print(plain(line), soft_wrap=True)
