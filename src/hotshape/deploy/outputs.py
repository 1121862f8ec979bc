"""`capture` and `run` replace a file only if it is the same kind of output of theirs."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from hotshape.errors import InputError
from hotshape.support.files import is_stream

_HEAD_BYTES = 2**20


class OutputKind(NamedTuple):
    name: str
    head: re.Pattern[bytes]


# As `write_workload` and `Proof.to_json` begin. A results.json and `inspect --json` are indented.
WORKLOAD = OutputKind("a workload", re.compile(rb'\{"schema":\d+,[^\n]*("profile":\{|"problems":\[\n)'))
RUN_REPORT = OutputKind("a report of `run`", re.compile(rb'\{\n "schema": \d+,\n "calls": \d+,\n "hits": '))


def check_output(path: Path, kind: OutputKind) -> None:
    """Raises InputError unless writing there loses nothing: a stream, a new or empty file, or a `kind`."""
    if is_stream(path):
        return
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except FileNotFoundError:
        head = b""
    except IsADirectoryError:
        raise InputError(f"{path} is a folder; give the name of a file.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}; choose another name.") from error
    if head and not kind.head.match(head):
        raise InputError(
            f"{path} is not {kind.name} that hotshape wrote, so it is left alone; choose another name."
        )
    if not os.access(folder := Path(os.path.realpath(path)).parent, os.W_OK):
        raise InputError(f"Cannot write in {folder}, which is missing or read-only; choose another place.")
