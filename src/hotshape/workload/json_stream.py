"""Walk a JSON document of any size, holding one value at a time. Messages never quote the document."""

import json
import re
from collections.abc import Iterator
from typing import Any

from hotshape.errors import InputError
from hotshape.workload import limits
from hotshape.workload.source import Source
from hotshape.workload.tally import Findings

_BLANKS = re.compile(r"[ \t\r\n]*")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}]')
_NEXT_OBJECT = re.compile(r"\}\s*,\s*(?=\{)|\}(?=\s*\]\s*(?:,\s*\"|\}\s*\Z))")
_DECODER = json.JSONDecoder(strict=False)  # profilers leave control characters in names
_LOOKAHEAD = 16  # a value that ends or fails this near the end of the buffer may only be incomplete


class BrokenJsonError(ValueError):
    """The document cannot be followed any further."""


class JsonStream:
    def __init__(self, source: Source, findings: Findings) -> None:
        self._findings = findings
        self._chunks = source.chunks()
        self._text = ""
        self._at = 0
        self._start = 0  # of the latest value
        self._counted, self._line = 0, 1  # a position, and the line that it lies on

    @property
    def line(self) -> int:
        """Where the latest value starts."""
        self._line += self._text.count("\n", self._counted, self._start)
        self._counted = self._start
        return self._line

    def peek(self) -> str:
        """The next character that is not blank; empty at the end."""
        while True:
            if blanks := _BLANKS.match(self._text, self._at):
                self._at = blanks.end()
            if self._at < len(self._text):
                return self._text[self._at]
            self._start = self._at
            if not self._refill():
                return ""

    def keys(self) -> Iterator[str]:
        """The keys of an object. The caller reads each one's value with `value` or `items`."""
        self._expect("{")
        while self.peek() != "}":
            key = self.value()
            self._expect(":")
            yield str(key)
            if self.peek() != "}":
                self._expect(",")
        self._expect("}")

    def items(self) -> Iterator[Any]:
        """The objects in an array. Damaged ones are skipped and counted."""
        self._expect("[")
        while (ahead := self.peek()) != "]":
            if ahead == ",":
                self._at += 1
                continue
            try:
                item = self.value(depth=2)
            except BrokenJsonError as error:
                while not (resumption := _NEXT_OBJECT.search(self._text, self._start)):
                    if not self._refill():
                        raise
                self._findings.skip(self.line, error)
                self._at = resumption.end()
            else:
                yield item
        self._expect("]")

    def value(self, depth: int = 1) -> Any:
        """The next value, which lies inside `depth` brackets."""
        self.peek()
        self._start = self._at
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._start)
            except RecursionError:
                raise limits.too_deep(self._findings.file, self.line) from None
            except json.JSONDecodeError as error:
                at_end = error.msg.startswith("Unterminated") or error.pos + _LOOKAHEAD > len(self._text)
                if at_end and self._refill():
                    continue
                raise BrokenJsonError("the file is cut off" if at_end else "the JSON is not valid") from None
            except ValueError:
                raise BrokenJsonError("a number has too many digits") from None
            if end + _LOOKAHEAD <= len(self._text) or not self._refill():
                break
        self._check_depth(end, depth)
        self._at = end
        return value

    def _check_depth(self, end: int, depth: int) -> None:
        text, start = self._text, self._start
        if depth + text.count("[", start, end) + text.count("{", start, end) > limits.NESTING:
            for token in _STRING_OR_BRACKET.finditer(text, start, end):
                depth += {"[": 1, "{": 1, "]": -1, "}": -1}.get(token[0], 0)
                if depth > limits.NESTING:
                    raise limits.too_deep(self._findings.file, self.line)

    def _expect(self, character: str) -> None:
        ahead = self.peek()
        self._start = self._at
        if ahead != character:
            raise BrokenJsonError("the JSON is not valid from here on" if ahead else "the file is cut off")
        self._at += 1

    def _refill(self) -> bool:
        """Drop what lies before the latest value and read on. False, with no change, at the end."""
        if len(self._text) - self._start > limits.JSON_VALUE_CHARACTERS:
            raise InputError(
                f"{self._findings.file}, line {self.line}: one value is larger than the limit of 16 MiB; "
                "remove it, or check that this is the right file."
            )
        chunk = next(self._chunks, None)
        if chunk is None:
            return False
        self._line = self.line
        self._text = self._text[self._start :] + chunk
        self._at -= self._start
        self._start = self._counted = 0
        return True
