"""Rows for several kinds of GPU describe one program on each, so they are not added up."""

import re
from collections.abc import Sequence

from hotshape.support.tables import squeezed
from hotshape.workload import limits
from hotshape.workload.tally import Call, Findings, Tally

_COMPUTE_UNITS = re.compile(r"cunum|cus|numcus?|computeunits")
_MODEL = re.compile(
    r"(gpu|device|gfx|gcn|hw|hardware|accelerator|card|chip|platform|sku|(?=arch))"
    r"(arch|architecture)?(name|model|type)?"
)
_NUMBERED_GPU = re.compile(r"(?i)(cuda|gpu|hip)?\W?\d\d?")
_AMD_GPU = re.compile(r"gfx[0-9a-f]{3,4}(:(sramecc|xnack)[-+])*(/\d{1,4})?")  # with its compute units


def gpu_columns(header: Sequence[str], sample: Sequence[Sequence[str]] = ()) -> list[int]:
    """Those that name a kind of GPU. Numbered ones, such as `3` or `cuda:3`, share one program's calls."""

    def is_numbered(at: int) -> bool:
        return any(_NUMBERED_GPU.fullmatch(cells[at]) for cells in sample if at < len(cells))

    return [
        at
        for at, name in enumerate(map(squeezed, header))
        if _COMPUTE_UNITS.fullmatch(name) or (_MODEL.fullmatch(name) and not is_numbered(at))
    ]


def gpu_in(cells: Sequence[str], columns: Sequence[int]) -> str:
    return "/".join(cells[at] for at in columns if at < len(cells))


class CallsByGpu:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._tallies: dict[str, Tally] = {}
        self._first_lines: dict[str, int] = {}
        self._fastest: dict[tuple[str, object], Call] = {}

    def add(self, call: Call, gpu: str, line: int, is_kernel: bool = False) -> None:
        """Of the kernels that were tried on one problem, only the fastest counts."""
        self._first_lines.setdefault(gpu, line)
        if not is_kernel:
            self._tally(gpu).add(call)
            return
        best = self._fastest.setdefault((gpu, call.problem), call)
        if call.measured_us and not (best.measured_us and best.measured_us <= call.measured_us):
            self._fastest[gpu, call.problem] = call
        if len(self._fastest) > limits.PROBLEMS:
            raise limits.too_many_problems(limits.PROBLEMS)

    def merged(self) -> Tally:
        """The calls on the GPU with the most times or else shapes, and the others' shapes without times."""
        for (gpu, _), call in self._fastest.items():
            self._tally(gpu).add(call)
        chosen, *others = sorted(self._tallies or [""], key=self._rank, reverse=True)
        tally = self._tally(chosen)
        for gpu in others:
            for entry in self._tallies[gpu].entries():
                if entry.problem not in tally.origins:
                    tally.add(Call(entry.problem, entry.origin, entry.calls))
        if others:
            # Notes reach files, so they repeat no free text from a cell.
            name = chosen if _AMD_GPU.fullmatch(chosen) else f"the GPU of line {self._first_lines[chosen]}"
            self._findings.note(
                f"{self._findings.file} has rows for {len(others) + 1} GPUs. Each shape is counted for one "
                f"of them, and only the times on {name}, which has the most, are used; to "
                "choose another, keep only its rows."
            )
        return tally

    def _rank(self, gpu: str) -> tuple[int, int, str]:
        tally = self._tally(gpu)
        return tally.timed_problems, len(tally.origins), gpu

    def _tally(self, gpu: str) -> Tally:
        if gpu not in self._tallies:
            self._tallies[gpu] = Tally(self._findings.screen)
        return self._tallies[gpu]
