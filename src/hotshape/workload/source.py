"""A file as a stream of UTF-8 bytes, however it was packed, encoded or coloured."""

import codecs
import contextlib
import gzip
import io
import itertools
import os
import re
import sys
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, cast

from hotshape.errors import InputError
from hotshape.workload import limits

STDIN = "-"
_CHUNK_BYTES = 2**20
_COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class Block:
    """Whole lines of a file."""

    def __init__(self, text: bytes, first_line: int, unterminated: bool = False) -> None:
        self.text = text
        self.first_line = first_line
        self.unterminated = unterminated  # the file's last line, alone; a kill may have cut it

    @cached_property
    def lowered(self) -> bytes:
        return self.text.lower()

    def lines(self) -> Iterator[tuple[int, str]]:
        lines = self.text.decode(errors="replace").removesuffix("\n").split("\n")
        return enumerate(lines, self.first_line)


class Source:
    """One input. Look at `head`, then call `chunks` or `blocks` once."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self.name = name
        self.cut_short = False  # its gzip stream stops before the end
        self.unterminated = False  # known when `blocks` has ended
        self.line = 1  # how far `blocks` has come
        self._rest = _as_utf8(self._unpacked(stream))
        self._first = next(self._rest, b"").removeprefix(codecs.BOM_UTF8)

    @cached_property
    def head(self) -> bytes:
        """About the first MiB."""
        return _plain(_unix_lines(self._first))

    def chunks(self) -> Iterator[bytes]:
        return itertools.chain([self._first], self._rest)

    def blocks(self) -> Iterator[Block]:
        rest = held = b""
        for chunk in self.chunks():
            text = rest + held + chunk
            held = b"\r" if text.endswith(b"\r") else b""  # its line feed may be in the next chunk
            text = _unix_lines(text.removesuffix(held))
            self._check_line_lengths(text)
            end = text.rfind(b"\n") + 1
            rest = text[end:]
            if end:
                yield Block(_plain(text[:end]), self.line)
                self.line += text.count(b"\n")
        if rest.strip():
            self.unterminated = not held
            yield Block(_plain(rest), self.line, self.unterminated)

    def _check_line_lengths(self, text: bytes) -> None:
        start = 0
        while len(text) - start > limits.LINE_BYTES:
            newline = text.rfind(b"\n", start, start + limits.LINE_BYTES + 1)
            if newline < 0:
                line = self.line + text.count(b"\n", 0, start)
                raise InputError(
                    f"{self.name}, line {line}: the line is longer than the limit of 1 MiB; "
                    "remove it, or check that this is a GEMM log."
                )
            start = newline + 1

    def _unpacked(self, stream: IO[bytes]) -> Iterator[bytes]:
        start = stream.read(2)
        pieces: Iterator[bytes] = itertools.chain([start], iter(lambda: stream.read(_CHUNK_BYTES), b""))
        if start == b"\x1f\x8b":
            pieces = self._gunzipped(_Resumed(start, stream))
        total, pending = 0, b""
        for piece in pieces:
            total += len(piece)
            _check_size(self.name, total)
            pending += piece
            if len(pending) >= _CHUNK_BYTES:
                yield pending
                pending = b""
        yield pending

    def _gunzipped(self, stream: io.RawIOBase) -> Iterator[bytes]:
        try:
            with gzip.GzipFile(fileobj=cast(IO[bytes], stream), mode="rb") as unpacked:
                while piece := unpacked.read1(_CHUNK_BYTES):
                    yield piece
        except EOFError:
            self.cut_short = True
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{self.name} is a damaged gzip file; copy or pack it again.") from error


class _Resumed(io.RawIOBase):
    """A pipe cannot seek, so this hands back the bytes that were read to recognise it."""

    def __init__(self, start: bytes, stream: IO[bytes]) -> None:
        self._start, self._stream = start, stream

    def read(self, size: int = -1) -> bytes:
        start, self._start = self._start[:size], self._start[size:]
        return start or self._stream.read(size)


@contextlib.contextmanager
def open_source(path: str) -> Iterator[Source]:
    """Raises InputError, also later, for whatever keeps the file from being read."""
    try:
        if path == STDIN:
            if sys.stdin is None:
                raise InputError("Standard input is closed; name a file in place of `-`.")
            yield Source("standard input", sys.stdin.buffer)
        else:
            with Path(path).open("rb") as stream:
                _check_size(path, os.fstat(stream.fileno()).st_size)
                yield Source(os.fsencode(path).decode(errors="replace"), stream)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}; check the path.") from error


def _unix_lines(text: bytes) -> bytes:
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n")
    if b"\r" in text:  # doubled by a second conversion, or alone, as progress bars write it
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text


def _plain(text: bytes) -> bytes:
    """Each test for one byte is many times faster than the search that it saves."""
    if b"\x1b" in text:
        text = _COLOUR.sub(b"", text)
    if b"\xef" in text:
        text = text.replace(codecs.BOM_UTF8, b"")  # files that were joined keep theirs
    if b"\xc2" in text:
        text = text.replace("\N{NO-BREAK SPACE}".encode(), b" ")
    return text


def _check_size(name: str, size_bytes: int) -> None:
    if size_bytes > limits.FILE_BYTES:
        raise InputError(f"{name} is larger than the limit of 16 GiB unpacked; split it into several files.")


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks)
    chunks = itertools.chain([first], chunks)
    encoding = _wide_encoding(first)
    if encoding is None:
        return chunks
    return (text.encode() for text in codecs.iterdecode(chunks, encoding, errors="replace"))


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return encoding
    if re.match(rb"(?:[^\0]\0){4}", start):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(?:\0[^\0]){4}", start) else None
