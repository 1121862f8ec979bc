"""Read the counters that the preloaded runtime keeps for each host and user (runtime/preload/counts.c)."""

import struct
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from hotshape.backends.cuda.gemm.algorithm import ALL_REDUCTIONS, Algorithm
from hotshape.backends.cuda.gemm.encoding import GEMM_WORDS, problem_from_words
from hotshape.backends.usage import Proof, Usage
from hotshape.records.problem import Origin, Problem
from hotshape.records.subject import Gemm, as_gemm

_FORMAT = 2
_HEADER = struct.Struct("8sqqQQ")
# By `hs_event`.
HIT, MISS = 0, 1
GUARANTEES = {  # under which no winner runs
    9: "the program asks for batch invariance",
    10: "the caller rules split-K out",
    11: "the caller uses only a part of the GPU",
}
FALLBACKS = {
    2: "pointers aligned otherwise than when tuned",
    3: "it wins only inside CUDA graphs",
    4: "the caller forbids rounded partial sums",
    5: "no scratch memory",
    6: "the plan, cuBLASLt or the driver refused the call",
    7: "the plan failed or disagreed earlier",
    8: "the plan failed",
    **GUARANTEES,
}
_CHECKED, _DISAGREED, _CAPTURED, _GRAPHS, _EVENTS = range(12, 17)
# By `hs_obstacle`.
_OBSTACLES = (
    "its types or sizes are of a kind that hotshape does not tune",
    "it goes to a second copy of cuBLAS, or to one that is linked statically",
    "the caller chose an algorithm of the classic API",
    "its math mode or compute type is one that no winner is verified for",
    "its alpha or beta is a vector, or of another type",
    "its alpha is zero",
    "it is empty",
    "its layout is tiled or triangular, or its matrices do not fit each other",
    "it takes arrays of pointers",
    "its bias varies over the batch, has no stated type, or goes with a row-major output",
    "it has microscaling blocks, or block scales on its output or with a row-major one",
    "its epilogue has further outputs or inputs, such as amax or a gradient",
    "its descriptors cannot be read",
)
_COUNTER = struct.Struct(f"QQ{_EVENTS}QdQ{GEMM_WORDS + 7}q9qq40s")


class CallCounts(NamedTuple):
    """One counter: of a problem, or of the calls of one function that are passed on for one reason."""

    usage: Usage | None
    calls: int
    passed_on: str = ""
    captured: int = 0  # of the calls, those that went into a graph; only under `capture`
    graphs: int = 0

    @property
    def gemm(self) -> Gemm | None:
        return as_gemm(self.usage.subject) if self.usage else None

    @property
    def problem(self) -> Problem | None:
        return gemm.problem if (gemm := self.gemm) else None


class CountsFile(NamedTuple):
    counters: dict[int, CallCounts]  # by the number that the profiler's tags hold
    processes: int = 0
    uncounted_hits: int = 0  # for lack of room
    uncounted_others: int = 0


def read_counts(folder: Path) -> Proof:
    files = read_counts_files(folder).values()
    counters = [counter for file in files for counter in file.counters.values() if counter.calls]
    passed_on = Counter[str]()
    for counter in counters:
        if not counter.usage:
            passed_on[counter.passed_on] += counter.calls
    proof = Proof.of(
        [counter.usage for counter in counters if counter.usage],
        sum(file.uncounted_hits for file in files),
        sum(file.uncounted_others for file in files) + passed_on.total(),
    )
    return replace(proof, processes=sum(file.processes for file in files), passed_on=dict(passed_on))


def read_counts_files(folder: Path) -> dict[str, CountsFile]:
    return {path.stem: _read(memoryview(path.read_bytes())) for path in sorted(folder.glob("*.counts"))}


def _read(content: memoryview) -> CountsFile:
    if len(content) <= _HEADER.size or (len(content) - _HEADER.size) % _COUNTER.size:
        return CountsFile({})  # the disk had no room for it, or the process was killed while it made it
    magic, version, *totals = _HEADER.unpack_from(content)
    if (magic, version) != (b"hotshape", _FORMAT):
        return CountsFile({})
    rows = enumerate(_COUNTER.iter_unpack(content[_HEADER.size :]), start=1)
    return CountsFile({number: _counter(*row[2:]) for number, row in rows if row[0] and row[1]}, *totals)


def _counter(*fields: int) -> CallCounts:
    events, worst_error = fields[:_EVENTS], fields[_EVENTS]
    *identity, obstacle, function = fields[_EVENTS + 2 :]
    gemm, (*alignments, api, workspace_bytes, excluded) = identity[:GEMM_WORDS], identity[GEMM_WORDS:-9]
    calls, aligned = (
        sum(events[:_CHECKED]),
        {f"align_{x}": a for x, a in zip("abcd", alignments, strict=True)},
    )
    try:
        problem = None if obstacle else problem_from_words(gemm, **aligned)
    except (KeyError, ValueError):
        problem = None
    if problem is None:
        name = bytes(function).rstrip(b"\0").decode("ascii", "replace") or (
            "cuBLAS" if api else "cublasLtMatmul"
        )
        return CallCounts(None, calls, f"{name}: {_OBSTACLES[obstacle % len(_OBSTACLES)]}")
    algorithm = Algorithm(*identity[-9:])
    origin = Origin(
        api="classic" if api else "lt",
        workspace_bytes=None if workspace_bytes < 0 else workspace_bytes,
        algorithm=() if algorithm.id < 0 else algorithm.log_words(),
        reductions=ALL_REDUCTIONS & ~excluded if excluded else None,
    )
    usage = Usage(
        Gemm(problem, origin),
        0,
        events[HIT],
        events[MISS],
        {reason: events[event] for event, reason in FALLBACKS.items() if events[event]},
        events[_CHECKED],
        events[_DISAGREED],
        worst_error,
    )
    return CallCounts(usage, calls, "", events[_CAPTURED], events[_GRAPHS])
