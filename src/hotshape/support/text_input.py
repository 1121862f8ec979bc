"""Users' files as text: the one place where they are unpacked and decoded."""

import contextlib
import gzip
import io
import os
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple, cast

import webencodings

from hotshape.errors import InputError
from hotshape.support.files import StrPath

STDIN = "-"
# Unpacking this much takes a few seconds, which is how long the refusal of a larger file takes.
GZIP_BYTES = 2 * 2**30
_CHUNK_BYTES = 2**20
_GZIP_START = b"\x1f"  # a control character, so no text starts with it


class TextInput(NamedTuple):
    name: str  # for messages
    chunks: Iterator[str]  # every line ends in \n
    cut_short: bool  # its gzip stream stops before the end


@contextlib.contextmanager
def open_text(path: StrPath, limit_bytes: int) -> Iterator[TextInput]:
    """`-` is standard input. Raises InputError, also later, for whatever keeps the file from being read."""
    is_stdin = os.fspath(path) == STDIN
    name = "standard input" if is_stdin else os.fsencode(path).decode(errors="replace")
    if is_stdin and sys.stdin is None:
        raise InputError("Standard input is closed; name a file in place of `-`.")
    too_large = f"{name} is larger than the limit of {_size(limit_bytes)}; give a part of it."
    try:
        with contextlib.ExitStack() as opened:
            file = sys.stdin.buffer if is_stdin else opened.enter_context(Path(path).open("rb"))
            if os.fstat(file.fileno()).st_size > limit_bytes:
                raise InputError(too_large)
            pieces = _limited(iter(lambda: file.read(_CHUNK_BYTES), b""), limit_bytes, too_large)
            cut_short = False
            if cast(io.BufferedReader, file).peek(1).startswith(_GZIP_START):
                if limit_bytes > GZIP_BYTES:
                    too_large = (
                        f"{name} unpacks to more than the limit of {_size(GZIP_BYTES)} for gzip files; "
                        "unpack it, or pipe it through zcat."
                    )
                packed = file if file.seekable() else opened.enter_context(_spooled(pieces))
                pieces, cut_short = _gunzipped(packed, min(limit_bytes, GZIP_BYTES), too_large)
            chunks, _ = webencodings.iter_decode(pieces, "utf-8", errors="replace")
            yield TextInput(name, _tidied(chunks), cut_short)
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{name} is a damaged gzip file; copy or pack it again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}; check the path.") from error


def read_text(path: StrPath, limit_bytes: int) -> str:
    """Of a gzip file that is cut off, as much as it holds."""
    with open_text(path, limit_bytes) as text:
        return "".join(text.chunks)


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 2**30:g} GiB" if size_bytes >= 2**30 else f"{size_bytes / 2**20:g} MiB"


def _limited(pieces: Iterable[bytes], limit_bytes: int, too_large: str) -> Iterator[bytes]:
    for piece in pieces:
        limit_bytes -= len(piece)
        if limit_bytes < 0:
            raise InputError(too_large)
        yield piece


@contextlib.contextmanager
def _spooled(pieces: Iterable[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        file.writelines(pieces)
        file.seek(0)
        yield file


def _gunzipped(packed: IO[bytes], limit_bytes: int, too_large: str) -> tuple[Iterator[bytes], bool]:
    """The content, and whether it is cut short.

    It is measured first: unpacking is many times faster than parsing, so a refusal comes that much sooner.
    """
    start, size_bytes, cut_short = packed.tell(), 0, False
    try:
        with gzip.open(packed) as file:
            for piece in _limited(iter(lambda: file.read1(_CHUNK_BYTES), b""), limit_bytes, too_large):
                size_bytes += len(piece)
    except EOFError:
        cut_short = True
    packed.seek(start)
    file = gzip.open(packed)  # noqa: SIM115 (it holds nothing but `packed`)
    sizes = (min(_CHUNK_BYTES, size_bytes - at) for at in range(0, size_bytes, _CHUNK_BYTES))
    return map(file.read, sizes), cut_short


def _tidied(chunks: Iterable[str]) -> Iterator[str]:
    """With one kind of line end, and without null characters, which are padding and never text.

    A run of them is a hole, where two processes wrote one log. What lies on its two sides is kept apart.
    """
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    for chunk in chunks:
        if "\0" in chunk:
            chunk = chunk.replace("\0" * 4, "\N{REPLACEMENT CHARACTER}").replace("\0", "")
        yield line_ends.decode(chunk)
    yield line_ends.decode("", final=True)
