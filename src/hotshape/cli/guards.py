"""What can go wrong in any command, turned into a sentence in one place."""

import contextlib
import functools
import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import typer

from hotshape.errors import HotshapeError, InputError

_LARGEST_NUMBER = 2**64 - 1  # a seed may be this large
_NOT_UTF8 = re.compile(r"[^\s\"']{0,200}[\udc80-\udcff][^\s\"';]{0,200}")


class _Output(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())  # or each later flush fails too
            if isinstance(error, BrokenPipeError):
                raise
            raise HotshapeError(
                f"Cannot write to standard output: {error.strerror}; send it somewhere else."
            ) from error


@contextlib.contextmanager
def standard_output() -> Iterator[None]:
    """Whatever prints, a failed write raises HotshapeError, and all is flushed before the process ends."""
    if not isinstance(old := sys.stdout, io.TextIOWrapper) or old is not sys.__stdout__:
        yield
        return
    sys.stdout = io.TextIOWrapper(
        io.BufferedWriter(_Output(old.fileno(), "w", closefd=False)),
        encoding=old.encoding,
        errors="replace",  # an ASCII locale has no µ
        line_buffering=old.line_buffering or old.write_through,
    )
    try:
        yield
    finally:
        sys.stdout.flush()


@contextlib.contextmanager
def system_errors_as_sentences() -> Iterator[None]:
    """For a path that the system refuses, or that no result file could name."""
    try:
        yield
    except UnicodeEncodeError as error:
        if not (path := _NOT_UTF8.search(error.object)):
            raise
        shown = path[0].encode(errors="surrogateescape").decode(errors="backslashreplace")
        raise InputError(f"{shown} is not valid UTF-8, which JSON needs; rename it.") from error
    except OSError as error:
        if error.filename is None:
            raise
        raise HotshapeError(f"Cannot use {error.filename}: {error.strerror}; check the path.") from error


def bound_numbers(app: typer.Typer) -> None:
    """Python takes a flag's number at any length, and what it is handed on to does not."""
    for command in app.registered_commands:
        if command.callback:
            command.callback = _bounded(command.callback)
    for group in app.registered_groups:
        if group.typer_instance:
            bound_numbers(group.typer_instance)


def _bounded(command: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(command)
    def checking(**flags: Any) -> Any:
        for name, value in flags.items():
            if isinstance(value, int) and abs(value) > _LARGEST_NUMBER:
                raise InputError(
                    f"The number for {name.replace('_', ' ')} is out of range; give one below 2^64."
                )
        return command(**flags)

    return checking
