"""Commands for people to paste. Whatever came from a file is one quoted word in them."""

import shlex
from pathlib import Path
from typing import NamedTuple

from hotshape.result import Result


class Command(NamedTuple):
    purpose: str
    text: str


def deploy_command(folder: Path, table: Result) -> Command | None:
    if not table.devices or not any(row.winner for row in table.problems):
        return None
    backend = table.devices[0].backend
    if backend == "cpu":
        return Command("Use it from Python", f"hotshape.load({str(folder)!a}).matmul(a, b)")
    if backend == "source":
        output = folder.parent if folder.name not in ("", "..") else folder / ".."
        return Command("Write it as a header", f"hotshape kernel export {_path(output)} -o include/tuned")
    return Command("Run your program with it", f"hotshape run {_path(folder)} -- python serve.py")


def verify_command(folder: Path) -> str:
    return f"hotshape verify {_path(folder)}"


def problem_flag(key: str) -> str:
    return f"--problem={word(key)}"


def word(text: str) -> str:
    """Control characters are spelt out, since a terminal acts on them even between quotes."""
    if text.isprintable():
        return shlex.quote(text)
    raw = text.encode(errors="surrogateescape")
    return "$'" + "".join(chr(b) if b < 128 and chr(b).isalnum() else f"\\x{b:02x}" for b in raw) + "'"


def _path(path: Path) -> str:
    return word(f"./{path}" if str(path).startswith("-") else str(path))
