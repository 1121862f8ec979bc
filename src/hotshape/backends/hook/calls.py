"""Read what the hook counted in each process (inside/counting.py)."""

import array
import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from hotshape.backends.registry import subject_plugin
from hotshape.backends.usage import Proof, Usage
from hotshape.records.subject import Subject

HIT = "hit"
_FIELDS = {HIT: "hits", "miss": "misses", "kept": "kept"}  # of a usage, by outcome


class _Line(msgspec.Struct):
    """The process, a counter, or one thing about the counter that `of` names."""

    host: str = ""
    pid: int = 0
    python: str | None = None
    of: int = -1
    tag: str = ""
    call: dict[str, Any] = {}
    why: str = ""
    cell: int = 0
    outcome: str = ""
    note: Any = None
    error: float | None = None


class Cell(NamedTuple):
    """One process's calls of one subject with one outcome."""

    subject: Subject | None
    passed_on: str  # without a subject
    outcome: str
    calls: int


class HookedProcess(NamedTuple):
    host: str
    pid: int
    python: str
    cells: dict[int, Cell]  # by the number that the profiler's tags hold
    errors: list[tuple[Subject, float]]  # of the hits that were computed both ways
    uncounted: int  # for lack of room


def read_processes(folder: Path) -> list[HookedProcess]:
    """Equal calls of all processes share one subject, made with all their notes."""
    files = {path: lines for path in sorted(folder.glob("*.calls")) if (lines := list(_lines(path)))}
    counters = {(path, line.of): line for path, lines in files.items() for line in lines if line.tag}
    names = {at: msgspec.json.encode([c.tag, c.call, c.why], order="sorted") for at, c in counters.items()}
    notes = defaultdict(list)
    for path, lines in files.items():
        for line in lines:
            if line.note is not None and (path, line.of) in names:
                notes[names[path, line.of]].append(line.note)
    distinct = {names[at]: counter for at, counter in counters.items()}
    meanings = {name: _meaning(counter, notes[name]) for name, counter in distinct.items()}
    processes = []
    for path, (head, *lines) in files.items():
        counts, cells, errors = _counts(path.with_suffix(".cells")), {}, []
        for line in (line for line in lines if (path, line.of) in names):
            subject, why = meanings[names[path, line.of]]
            if line.cell:
                cells[line.cell] = Cell(subject, why, line.outcome, counts.get(line.cell, 0))
            elif subject and line.error is not None:
                errors.append((subject, line.error))
        python = head.python or ""
        processes.append(HookedProcess(head.host, head.pid, python, cells, errors, counts.get(0, 0)))
    return processes


def read_asides(folder: Path, host: str, pid: str) -> list[tuple[int, int]]:
    """The spans of the wall clock in which that process worked for hotshape. The last may not have ended."""
    with contextlib.suppress(OSError, ValueError):
        lines = (folder / f"{host}@{pid}.asides").read_bytes().split(b"\n")[:-1]
        return sorted({int(start): int(end) for start, end in map(bytes.split, lines)}.items())
    return []


def proof_of(processes: list[HookedProcess]) -> Proof:
    usages, passed_on = [], Counter[str]()
    for number, process in enumerate(processes):
        for subject, why, outcome, calls in process.cells.values():
            if subject is None:  # its count is 0 where every call raised
                passed_on[why] += calls
            elif outcome in _FIELDS:
                usages.append(msgspec.structs.replace(Usage(subject, number), **{_FIELDS[outcome]: calls}))
            else:
                usages.append(Usage(subject, number, fallbacks={outcome: calls}))
        usages += [
            Usage(subject, number, checked=1, disagreed=int(error > 1), worst_error=error)
            for subject, error in process.errors
        ]
    others = passed_on.total() + sum(process.uncounted for process in processes)
    return msgspec.structs.replace(Proof.of(usages, 0, others), passed_on=dict(+passed_on))


def _lines(path: Path) -> Iterator[_Line]:
    """A process that runs, or was killed, may have written half of the last."""
    with contextlib.suppress(OSError, msgspec.DecodeError):
        for text in path.read_bytes().splitlines():
            yield msgspec.json.decode(text, type=_Line)


def _counts(path: Path) -> dict[int, int]:
    with contextlib.suppress(OSError, ValueError):
        return {cell: count for cell, count in enumerate(array.array("Q", path.read_bytes())) if count}
    return {}


def _meaning(counter: _Line, notes: list[Any]) -> tuple[Subject | None, str]:
    if counter.why:
        return None, counter.why
    if not (plugin := subject_plugin(counter.tag)):
        return None, f"{counter.tag}: another release of hotshape counted it"
    try:
        return plugin.subject(counter.call, notes), ""
    except ValueError as error:
        return None, f"{counter.tag}: {error}"
