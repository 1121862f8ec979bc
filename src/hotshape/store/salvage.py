"""Read what is left of a damaged SQLite file, page by page, without its header or its trees."""

import contextlib
import mmap
from collections.abc import Iterator
from pathlib import Path

PAGE_BYTES = 4096
_TABLE_LEAF = 13
_NUMBER_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)  # by SQLite's type code
_LARGEST_LOCAL, _SMALLEST_LOCAL = PAGE_BYTES - 35, (PAGE_BYTES - 12) * 32 // 255 - 23


def surviving_rows(path: Path) -> Iterator[tuple[int, list[bytes]]]:
    """The id and the raw columns of each row of any table. The caller has to tell sense from rubbish."""
    if not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for start in range(PAGE_BYTES, len(data), PAGE_BYTES):
            page = data[start : start + PAGE_BYTES]
            cells = min(int.from_bytes(page[3:5]), PAGE_BYTES // 2) if page[0] == _TABLE_LEAF else 0
            for pointer in range(8, 8 + 2 * cells, 2):
                with contextlib.suppress(IndexError):
                    yield _row(data, page, int.from_bytes(page[pointer : pointer + 2]))


def _row(data: mmap.mmap, page: bytes, at: int) -> tuple[int, list[bytes]]:
    size, at = _number(page, at)
    row_id, at = _number(page, at)
    local = size if size <= _LARGEST_LOCAL else _SMALLEST_LOCAL + (size - _SMALLEST_LOCAL) % (PAGE_BYTES - 4)
    local = _SMALLEST_LOCAL if local > _LARGEST_LOCAL else local
    payload, link, seen = bytearray(page[at : at + local]), page[at + local : at + local + 4], {0}
    while len(payload) < size and (number := int.from_bytes(link)) not in seen:
        seen.add(number)
        overflow = data[(number - 1) * PAGE_BYTES : number * PAGE_BYTES]
        link = overflow[:4]
        payload += overflow[4:]
    content, columns = bytes(payload), []
    header_bytes, at = _number(content, 0)
    start = header_bytes
    while at < header_bytes:
        code, at = _number(content, at)
        length = (code - 12) // 2 if code >= 12 else _NUMBER_BYTES[code]
        columns.append(content[start : start + length])
        start += length
    return row_id, columns


def _number(data: bytes, at: int) -> tuple[int, int]:
    """A variable-length integer, and where it ends."""
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 127
        if data[end] < 128:
            return value, end + 1
    raise IndexError("no number of ours is that large")
