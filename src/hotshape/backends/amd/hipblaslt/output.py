"""Read what hipblaslt-bench prints. Columns vary with the build, so cells are taken by name."""

import dataclasses
import math
import re
from typing import NamedTuple

_HEADER = re.compile(r"\[\d+\]:?\s*(.*\btransA\b.*)")
_DETAIL = re.compile(r"--(Solution index|Solution name|kernel name):\s*(.*)")
_COMMA = re.compile(r",(?![^(]*\))")  # a complex alpha prints as (1,0)


class Banner(NamedTuple):
    version: str
    revision: str
    device_count: int
    devices: dict[int, tuple[str, str]]  # marketing name and target, such as gfx942:sramecc+:xnack-


@dataclasses.dataclass
class ResultBlock:
    """One solution's result."""

    cells: dict[str, str]
    index: int | None = None
    solution_name: str = ""
    kernel_name: str = ""

    def number(self, column: str) -> float:
        """NaN for a cell that is missing or is no number."""
        try:
            return float(self.cells[column])
        except (KeyError, ValueError):
            return math.nan

    @property
    def us(self) -> float | None:
        """None where nothing was measured; subtracting the cost of flushing can also leave nothing."""
        return us if 0 < (us := self.number("us")) < math.inf else None


@dataclasses.dataclass
class Section:
    """One problem's results, without the repeat of the fastest. Skipped solutions leave no block."""

    returned: int
    blocks: list[ResultBlock] = dataclasses.field(default_factory=list)
    has_winner: bool = False


def read_banner(text: str) -> Banner:
    def first(pattern: str) -> str:
        return match[1].strip() if (match := re.search(pattern, text, re.MULTILINE)) else ""

    devices = re.findall(r"^Device ID (\d+) :(.*?)\b(gfx\S+)", text, re.MULTILINE)
    return Banner(
        version=first(r"^hipBLASLt version:(.*)"),
        revision=first(r"^hipBLASLt git version:(.*)"),
        device_count=int(first(r"there are (\d+) devices") or 0),
        devices={int(number): (name.strip(), target) for number, name, target in devices},
    )


def split_cells(line: str) -> list[str]:
    return [cell.strip() for cell in _COMMA.split(line)]


def read_sections(text: str) -> list[Section]:
    """A last line without its end is dropped: the bench died within it, perhaps within a number."""
    sections: list[Section] = []
    columns: list[str] = []
    block: ResultBlock | None = None
    for line in map(str.strip, text.split("\n")[:-1]):
        if match := re.match(r"Is supported \d+ / Total solutions: (\d+)", line):
            sections.append(Section(int(match[1])))
            columns, block = [], None
        elif not sections or sections[-1].has_winner:
            continue
        elif line.startswith("Winner:"):
            sections[-1].has_winner = True
        elif match := _HEADER.match(line):
            columns, block = split_cells(match[1]), None
        elif columns and len(values := split_cells(line)) == len(columns):
            block = ResultBlock(dict(zip(columns, values, strict=True)))
            sections[-1].blocks.append(block)
            columns = []
        elif block and (match := _DETAIL.match(line)):
            if match[1] == "Solution name":
                block.solution_name = match[2]
            elif match[1] == "kernel name":
                block.kernel_name = match[2]
            elif re.fullmatch(r"-?\d+", match[2]):
                block.index = int(match[2])
    return sections
