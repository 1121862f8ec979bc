"""A large set of keys that takes little memory while its task is not being searched."""

import functools
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[Any]  # int64, or Python's own integers for a space that outgrows it
_PACKED_FROM = 16_384


class KeySet:
    def __init__(self, keys: Keys) -> None:
        ordered = distinct(keys)
        self._size = len(ordered)
        # The gaps between the keys of a real space repeat, so they pack to a few per cent.
        packs = self._size >= _PACKED_FROM and ordered.dtype != object
        self._content = zlib.compress(np.diff(ordered, prepend=0).tobytes(), 1) if packs else ordered

    def __len__(self) -> int:
        return self._size

    @property
    def ordered(self) -> Keys:
        return _unpacked(self._content) if isinstance(self._content, bytes) else self._content


def distinct(keys: Keys) -> Keys:
    """As np.unique, which takes many times as long."""
    ordered = np.sort(keys)
    return ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])] if len(keys) else ordered


def locate(ordered: Keys, keys: Keys) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Each key's place in `ordered`, and whether it is really there."""
    if not len(ordered):
        return np.zeros(len(keys), np.intp), np.zeros(len(keys), bool)
    places = np.minimum(np.searchsorted(ordered, keys), len(ordered) - 1)
    return places, np.asarray(ordered[places] == keys, bool)


@functools.lru_cache(maxsize=24)
def _unpacked(packed: bytes) -> Keys:
    return np.cumsum(np.frombuffer(zlib.decompress(packed), np.int64))
