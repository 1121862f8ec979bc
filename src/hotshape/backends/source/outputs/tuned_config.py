"""What a cache file says should run, on its way into a header."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hotshape.backends.source.definition import NAME, TYPE_NAME
from hotshape.backends.source.outputs.cache_files import CaseVerdict
from hotshape.records.space import Config


@dataclass(frozen=True)
class TunedConfig:
    """Raises ValueError for names that would not be names in C++."""

    path: Path
    algorithm: str
    arch: str
    verdict: CaseVerdict
    gpu: str | None = None
    times: Mapping[Config, float] = field(default_factory=dict)  # only where no winner was confirmed

    def __post_init__(self) -> None:
        verdict = self.verdict
        names = [
            self.algorithm,
            self.arch,
            self.gpu or "generic",
            *verdict.default,
            *(verdict.winner or ()),
        ]
        check_names(names, verdict.types)


def check_names(names: list[str], types: Mapping[str, str]) -> None:
    odd = [name for name in (*names, *types) if not NAME.fullmatch(name)]
    if odd := odd + [spelling for spelling in types.values() if not TYPE_NAME.fullmatch(spelling)]:
        raise ValueError(f"{odd[0]!r} is no name in C++")
