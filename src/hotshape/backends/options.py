"""What the coordinator knows of a back end before any worker has started."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from hotshape.errors import InputError
from hotshape.problem import Library


class BackendOptions(msgspec.Struct, frozen=True, kw_only=True):
    """Each back end takes the ones that concern it."""

    cublas: str | None = None
    recorded_library: Library | None = None  # the one that the application loaded
    workspace_bytes: int = 256 * 2**20
    allow_reduced_precision: bool = False


class Presence(NamedTuple):
    """What a back end found on this machine."""

    devices: dict[str, str]  # id to model; empty without the hardware
    software: dict[str, str]  # what it would use
    missing: list[str]  # a sentence for each thing to install or mend


def choose_devices(backend: str, wanted: str | None, available: Sequence[str]) -> list[str]:
    """Ids for `--devices`, which is `all`, or numbers with or without the back end's name."""
    if wanted is None:
        return list(available[:1])
    if wanted.strip().lower() == "all":
        return list(available)
    chosen = []
    for word in wanted.split(","):
        match = re.fullmatch(rf"(?:{backend}:)?(\d{{1,6}})", word.strip().lower())
        if not match or (device := f"{backend}:{int(match[1])}") not in available:
            listing = ", ".join(available[:8]) + (", …" if len(available) > 8 else "")
            raise InputError(f"There is no device {word.strip()!r}; this machine has {listing}.")
        chosen.append(device)
    return list(dict.fromkeys(chosen))
