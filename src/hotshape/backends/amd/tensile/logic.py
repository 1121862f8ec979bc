"""Library logic: the YAML files that say which kernel serves which size, one for each problem type."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from hotshape.errors import InputError

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
# A file is a list with these at fixed places or, in the newest versions, a map.
_PLACES = {"ArchitectureName": 2, "ProblemType": 4, "Solutions": 5, "ExactLogic": 7}
_SOLUTIONS_START = re.compile(r"^- - \w+:", re.MULTILINE)
_DERIVED = "BetaOnlyUseBias"  # shipped files disagree on it, and TensileLite works it out again
# A switch that an older file does not have is off.
_SWITCH = re.compile(r"Use|Swizzle|Sparse|Gradient|Grouped|OutputAmaxD|MXBlock|Stochastic")
_OPERATION = ("TransposeA", "TransposeB", "DataType", "DestDataType", "ComputeDataType", "F32XdlMathOp")


class Logic(NamedTuple):
    path: Path
    document: Any

    @classmethod
    def read(cls, path: Path, *, whole: bool = True) -> "Logic":
        """Raises InputError. Short of `whole`, only the problem type is sure to be there."""
        try:
            text = path.read_text(encoding="utf-8")
            if not whole and (start := _SOLUTIONS_START.search(text)):  # they are megabytes
                text = text[: start.start()]
            logic = cls(path, yaml.load(text, _Loader))
            if not isinstance(logic.part("ProblemType"), dict):
                raise ValueError("it has no problem type")
            if whole:
                logic.sizes()
        except (OSError, LookupError, TypeError, ValueError, yaml.YAMLError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"{path} is not library logic ({cause}); mend it or move it away.") from None
        return logic

    def part(self, name: str) -> Any:
        return self.document[name if isinstance(self.document, dict) else _PLACES[name]]

    def sizes(self) -> set[tuple[int, ...]]:
        """Each as (M, N, batch, K). Some files add the leading dimensions, which merging drops."""
        return {tuple(size[:4]) for size, _ in self.part("ExactLogic") or ()}

    def has_type_of(self, other: "Logic") -> bool:
        """File names do not tell: they have changed between versions, and some were given by hand."""
        ours, theirs = self.part("ProblemType"), other.part("ProblemType")
        compared = (ours.keys() & theirs.keys()) | set(filter(_SWITCH.match, [*ours, *theirs]))
        return all((ours.get(name) or 0) == (theirs.get(name) or 0) for name in compared - {_DERIVED})

    def has_operation_of(self, other: "Logic") -> bool:
        """Whether both can serve a plain call, though their epilogues may differ."""
        ours, theirs = self.part("ProblemType"), other.part("ProblemType")
        return all((ours.get(name) or 0) == (theirs.get(name) or 0) for name in _OPERATION)

    def agree_with(self, other: "Logic") -> None:
        """Remove the one difference in problem types that means nothing, yet stops the merge tool."""
        theirs = other.part("ProblemType")
        for fields in (self.part("ProblemType"), *(s.get("ProblemType", {}) for s in self.part("Solutions"))):
            if _DERIVED in fields and _DERIVED in theirs:
                fields[_DERIVED] = theirs[_DERIVED]

    def limit_to(self, target: str, compute_units: int) -> None:
        """Without this, a new file's kernels would also serve the parts that they were not tuned on."""
        if isinstance(self.document, dict):
            self.document["CUCount"] = compute_units
        else:
            self.document[_PLACES["ArchitectureName"]] = {"Architecture": target, "CUCount": compute_units}

    def write(self, path: Path) -> None:
        text = yaml.dump(self.document, Dumper=_Dumper, default_flow_style=None, sort_keys=False)
        path.write_text(text, encoding="utf-8")


def counterpart(new: Logic, shipped: Iterable[Logic]) -> Logic | None:
    """The file that `new` joins. Of several, the one that has its sizes, or else the most sizes."""
    alike = [logic for logic in shipped if logic.has_type_of(new)]
    return max(alike, key=lambda logic: (len(logic.sizes() & new.sizes()), len(logic.sizes())), default=None)
