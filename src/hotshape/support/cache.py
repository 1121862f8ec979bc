"""Compiled code in the user's cache. A file that is damaged counts as missing, and so is built again.

Each ends in a checksum, which loaders ignore: one that maps a library that is cut short dies of SIGBUS.
"""

import hashlib
from pathlib import Path

_CHECKSUM_BYTES = 32


def with_checksum(binary: bytes) -> bytes:
    return binary + hashlib.sha256(binary).digest()


def cached(path: Path) -> bytes | None:
    """What `with_checksum` was given, if the file still holds exactly that."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    binary = content[:-_CHECKSUM_BYTES]
    return binary if with_checksum(binary) == content else None
