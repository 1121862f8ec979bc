"""Keys by content."""

import hashlib
from typing import Any

import msgspec


def digest(content: Any) -> str:
    """A short key for any serialisable content, the same on every machine."""
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:24]
