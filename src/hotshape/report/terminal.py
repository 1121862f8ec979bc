"""Consoles on which text from users' files stays text."""

import re
import sys

from rich.console import Console

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PIPE_WIDTH = 200


def plain(text: str) -> str:
    """Without the control characters that would steer a terminal."""
    return _CONTROL.sub("?", text)


def console(*, stderr: bool = False) -> Console:
    on_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, width=None if on_terminal else _PIPE_WIDTH
    )


def warn(text: str) -> None:
    print(f"hotshape: {plain(text)}", file=sys.stderr, flush=True)


def microseconds(us: float | None) -> str:
    return "" if us is None else f"{us:.2f}" if us < 100 else f"{us:,.1f}" if us < 10_000 else f"{us:,.0f}"
