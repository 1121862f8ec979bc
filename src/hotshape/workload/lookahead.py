"""Refuse a log with too many distinct problems before its records are parsed.

Parsing a record takes over 100 µs, and finding its sizes about one. Distinct sizes are distinct problems.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from hotshape.workload import limits
from hotshape.workload.source import Block

# As the libraries write them. What is spelled otherwise meets the limit when it is parsed.
_SIZES = (
    re.compile(r" -m \d++ -n \d++ -k \d++"),
    re.compile(r"M: ?\d++, N: ?\d++, K: ?\d++"),
    re.compile(r",[NT],(?:\d++,){3,5}"),
    re.compile(r"rows=(\d++ cols=\d++)[^][]{0,99}\] B=\w++ Bdesc=\[\S++ rows=(\d++ cols=\d++)"),
    re.compile(r" m: type=[\w ]++; val=(\d++)\ni! +n: .{0,40}=(\d++)\ni! +k: .{0,40}=(\d++)"),
)
_BLOCKS_AHEAD = 128
_MANY = 200  # new sizes in one block
_SAMPLE_EVERY = 16  # blocks, while they bring few


def with_sizes_counted(blocks: Iterable[Block]) -> Iterator[Block]:
    """The same blocks, held back for as long as each brings many new sizes."""
    found: list[set[object]] = [set() for _ in _SIZES]
    ahead: deque[Block] = deque()
    for number, block in enumerate(blocks):
        before = sum(map(len, found))
        if ahead or number % _SAMPLE_EVERY == 0:
            for pattern, sizes in zip(_SIZES, found, strict=True):
                sizes.update(pattern.findall(block.text))
                if len(sizes) > limits.PROBLEMS:
                    raise limits.too_many_problems()
        ahead.append(block)
        held = _BLOCKS_AHEAD if sum(map(len, found)) - before >= _MANY else 0
        while len(ahead) > held:
            yield ahead.popleft()
    while ahead:
        yield ahead.popleft()
