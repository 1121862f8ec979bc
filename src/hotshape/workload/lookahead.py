"""Refuse a log, a trace or a list of sizes with too many distinct problems before its records are parsed.

Parsing a record takes over 100 µs, and finding its sizes a few. Distinct sizes are distinct problems.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from hotshape.workload import limits

# As the libraries write them. What is spelled otherwise meets the limit when it is parsed.
_SIZES = (
    re.compile(r" -m \d++ -n \d++ -k \d++(?: --ld\w \d++)*(?=\s)"),
    re.compile(r"M: ?\d++, N: ?\d++, K: ?\d++(?:, ld\w: \d++)*(?=\D)"),
    re.compile(r",[nt]{2}(_\d++_\d++_\d++)(?=\D)"),
    re.compile(r"- \[(\d++, ?\d++, ?\d++, ?\d++)\]"),
    re.compile(r",[NT],((?:\d++,){3,5}+)(?=\d*+\D)"),
    re.compile(r"rows=(\d++ cols=\d++ ld=\d++)[^][]{0,99}\] B=\w++ Bdesc=\[\S++ rows=(\d++ cols=\d++) "),
    re.compile(r" m: type=[\w ]++; val=(\d++)\ni! +n: .{0,40}=(\d++)\ni! +k: .{0,40}=(\d++)\n"),
    re.compile(r'"aten::(?:add|b)?mm"[^{}]{0,200}+\{[^{}]{0,600}?"Input Dims": ?(\[[][\d, ]{0,99}\]\])'),
)
_OVERLAP = 1000  # characters, so that sizes are found where a chunk ends inside them
_CHUNKS_AHEAD = 128
_MANY = 200  # new sizes in one chunk
_SAMPLE_EVERY = 16  # chunks, while they bring few


def with_sizes_counted(chunks: Iterable[str]) -> Iterator[str]:
    """The same chunks, held back for as long as each brings many new sizes."""
    found: list[set[object]] = [set() for _ in _SIZES]
    ahead: deque[str] = deque()
    for number, chunk in enumerate(chunks):
        before = sum(map(len, found))
        if ahead or number % _SAMPLE_EVERY == 0:
            text = ahead[-1][-_OVERLAP:] + chunk if ahead else chunk
            for pattern, sizes in zip(_SIZES, found, strict=True):
                sizes.update(pattern.findall(text))
                if len(sizes) > limits.PROBLEMS:
                    raise limits.too_many_problems(limits.PROBLEMS)
        ahead.append(chunk)
        held = _CHUNKS_AHEAD if sum(map(len, found)) - before >= _MANY else 0
        while len(ahead) > held:
            yield ahead.popleft()
    while ahead:
        yield ahead.popleft()
