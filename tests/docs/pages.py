"""The text that users read: the README, the docs and each command's help."""

import re
import shlex

import typer.main

from hotshape.cli import app
from tests.support.cli import ROOT

PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}


def _walk(command, words):
    yield words, command
    for name, member in getattr(command, "commands", {}).items():
        yield from _walk(member, (*words, name))


COMMANDS = dict(_walk(typer.main.get_command(app), ()))


def shell_lines(text):
    """The lines of code blocks that run hotshape."""
    return re.findall(r"^(?: {2,}|exec )((?:.*\| )?hotshape .*?)(?: +#.*)?$", text, re.MULTILINE)


def python_blocks(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def split(line):
    """The words that name a line's command, and its arguments."""
    words = [word for word in shlex.split(line.partition("hotshape ")[2]) if not word.startswith("$")]
    name = max((name for name in COMMANDS if tuple(words[: len(name)]) == name), key=len)
    return name, words[len(name) :]
