"""An input as its readers see it: a head to recognise it by, then chunks of text or blocks of whole lines."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from functools import cached_property

from hotshape.errors import InputError
from hotshape.support.files import StrPath
from hotshape.support.text_input import TextInput, open_text
from hotshape.workload import limits
from hotshape.workload.lookahead import with_sizes_counted

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Block:
    """Whole lines of a file."""

    def __init__(self, text: str, first_line: int, unterminated: bool = False) -> None:
        self.text = text
        self.first_line = first_line
        self.unterminated = unterminated  # the file's last line, alone; a kill may have cut it

    @cached_property
    def lowered(self) -> str:
        return self.text.lower()

    def lines(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.text.removesuffix("\n").split("\n"), self.first_line)


class Source:
    """One input. Look at `head`, then call `chunks` or `blocks` once."""

    def __init__(self, text: TextInput) -> None:
        self.name, rest, self.cut_short = text
        self.unterminated = False  # known when `blocks` has ended
        self.line = 1  # how far `blocks` has come
        self._first = next(rest, "")
        self._chunks: Iterator[str] = itertools.chain([self._first], rest)

    @cached_property
    def head(self) -> str:
        """About the first MiB."""
        return _plain(self._first)

    def chunks(self) -> Iterator[str]:
        return self._chunks

    def limit_problems_early(self) -> None:
        """For a workload other than a table, before it is read."""
        self._chunks = with_sizes_counted(self._chunks)

    def blocks(self) -> Iterator[Block]:
        rest = ""
        for chunk in self.chunks():
            text = rest + chunk
            self._check_line_lengths(text)
            whole, newline, rest = text.rpartition("\n")
            if newline:
                yield Block(_plain(whole + newline), self.line)
                self.line += text.count("\n")
        if rest.strip():
            self.unterminated = True
            yield Block(_plain(rest), self.line, unterminated=True)

    def _check_line_lengths(self, text: str) -> None:
        start = 0
        while len(text) - start > limits.LINE_CHARACTERS:
            newline = text.rfind("\n", start, start + limits.LINE_CHARACTERS + 1)
            if newline < 0:
                line = self.line + text.count("\n", 0, start)
                raise InputError(
                    f"{self.name}, line {line}: the line is longer than the limit of 1 MiB; "
                    "remove it, or check that this is the right file."
                )
            start = newline + 1


@contextlib.contextmanager
def open_source(path: StrPath, limit_bytes: int = limits.FILE_BYTES) -> Iterator[Source]:
    """`-` is standard input. Raises InputError, also later, for whatever keeps the file from being read."""
    with open_text(path, limit_bytes) as text:
        yield Source(text)


def _plain(text: str) -> str:
    """Without colour codes, no-break spaces, and the byte-order marks that joined files keep."""
    if "\x1b" in text:  # many times faster than the search that it saves
        text = _COLOUR.sub("", text)
    return text.replace("\N{BYTE ORDER MARK}", "").replace("\N{NO-BREAK SPACE}", " ")
