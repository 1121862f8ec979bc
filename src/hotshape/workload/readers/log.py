"""What the readers of logs share. A log is any text in which records stand among other output."""

import itertools
import re
from collections import Counter
from typing import ClassVar

from hotshape.workload.source import Block
from hotshape.workload.tally import Call, Findings

CUT_OFF = "the record is cut off"
_HELD_BYTES = 32 * 2**20


class LogReader:
    """Picks the records of one format out of a log."""

    name: ClassVar[str]
    marker: ClassVar[str]  # in lower case; text without it holds no record

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.tally = findings.tally(self.name)

    def feed(self, block: Block) -> Block:
        """Read the records in a block, and return what other readers still need to see."""
        raise NotImplementedError

    def finish(self) -> None:
        """The file has ended."""


class RepeatedLines(LogReader):
    """For logs with one line a call: lines are counted in bulk, and each distinct one is parsed once."""

    # Its one group is a record without the line's prefix. A literal start makes the search many times faster.
    pattern: ClassVar[str]

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self._counts: Counter[str] = Counter()
        self._parsed: dict[str, Call | str | None] = {}
        self._held_bytes = 0

    def parse(self, record: str, unterminated: bool) -> Call | str | None:
        """A call, or the name of a GEMM that has no single shape, or None for a record that is no GEMM.

        Raises ValueError, with the cause, for a damaged record.
        """
        raise NotImplementedError

    def simplified(self, text: str) -> str:
        """Without what differs between equal calls."""
        return text

    def pattern_in(self, text: str) -> str:
        return self.pattern

    def feed(self, block: Block) -> Block:
        for flags in (re.NOFLAG, re.IGNORECASE):  # the second is slow, and rarely has anything left to find
            if self.marker in block.lowered:
                block = self.take(block, flags)
        return block

    def finish(self) -> None:
        for record, call in self._parsed.items():
            if isinstance(call, str):
                self.findings.shapeless[call] += self._counts[record]
            elif call:
                self.tally.add(call, self._counts[record])
        self._counts.clear()
        self._parsed.clear()
        self._held_bytes = 0

    def take(self, block: Block, flags: re.RegexFlag = re.NOFLAG) -> Block:
        """Count the records that match, and return the block without them."""
        pattern = re.compile(self.pattern_in(block.text), flags | re.ASCII)
        if not pattern.search(block.text):
            return block
        parts = pattern.split(self.simplified(block.text))
        self._counts.update(parts[1::2])
        damaged: dict[str, ValueError] = {}
        # A dictionary keeps its order, so the records that are new are the last ones.
        new = list(itertools.islice(reversed(self._counts), len(self._counts) - len(self._parsed)))
        for record in reversed(new):
            try:
                self._parsed[record] = self.parse(record, block.unterminated)
                self._held_bytes += len(record) + 500
            except ValueError as error:
                damaged[record] = error
                del self._counts[record]
        if damaged:
            line = block.first_line
            for index, part in enumerate(parts):
                if index % 2 and part in damaged:
                    self.findings.skip(line, damaged[part])
                line += part.count("\n")
        if self._held_bytes > _HELD_BYTES:
            RepeatedLines.finish(self)
        return Block("".join(parts[::2]), block.first_line, block.unterminated)
