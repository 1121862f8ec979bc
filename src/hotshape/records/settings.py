"""The choices that steer a run, whatever it tunes."""

import math
import re

import msgspec

from hotshape.errors import InputError

_SECONDS = {"ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_BYTES = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}
_NUMBER = r"(\d++\.?\d*+|\.\d++)"
_LONGEST_S = 1e8
_LARGEST_BYTES = 2**50


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    budget_s: float = 120.0
    min_share_percent: float = 0.1
    min_gain_percent: float = 1.0
    seed: int = 0
    strategy: str | None = None  # None: the default one
    warm_start: tuple[str, ...] = ()  # result folders whose trials serve as hints
    max_trials: int | None = None  # for each task, earlier runs included
    # The share of the workload's time that a further second must be expected to save. None: any will do.
    min_payoff: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.budget_s < math.inf:
            raise InputError("The budget must be longer than zero; give one such as 90s, 2m or 1h.")
        for flag, percent in (("--min-share", self.min_share_percent), ("--min-gain", self.min_gain_percent)):
            if not 0 <= percent <= 100:
                raise InputError(f"{flag} is {percent:g}, but it is a percentage from 0 to 100.")
        if self.min_payoff is not None and not 0 <= self.min_payoff <= 1:
            raise InputError(f"min_payoff is {self.min_payoff:g}, but it is a share from 0 to 1.")
        if self.seed < 0:
            raise InputError(f"--seed is {self.seed}, but a seed cannot be negative.")


def leeway_s(budget_s: float) -> float:
    """Half of what a run may pass its budget by. The engine gets one half, and the report the other."""
    return max(2.0, 0.1 * budget_s) / 2


def parse_duration(text: str | float) -> float:
    """Seconds in `90`, `90s`, `2m` or `1h30m`."""
    if not isinstance(text, str):
        return float(text)
    compact = text.lower().replace(" ", "")
    if re.fullmatch(_NUMBER, compact):
        compact += "s"
    part = rf"{_NUMBER}(ms|min|sec|s|m|h)"
    if not re.fullmatch(f"(?:{part})+", compact):
        raise InputError(f"{text!r} is not a duration; give one such as 90s, 2m or 1h30m.")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, compact))
    if seconds > _LONGEST_S:
        raise InputError(
            f"{text[:40]!r} is longer than three years; give a duration such as 90s, 2m or 1h30m."
        )
    return seconds


def parse_size(text: str | int) -> int:
    """Bytes in `4096`, `32M` or `1GiB`; the units are powers of 1024."""
    match = re.fullmatch(rf"{_NUMBER}(?:([kmg])i?)?b?", str(text).lower().replace(" ", ""))
    if not match:
        raise InputError(f"{text!r} is not a size; give one such as 4096, 32MiB or 1GiB.")
    size_bytes = float(match[1]) * _BYTES[match[2] or ""]
    if size_bytes > _LARGEST_BYTES:
        raise InputError(f"{match[0][:40]!r} is more than 1 PiB; give a size such as 4096, 32MiB or 1GiB.")
    return int(size_bytes)
