"""Read the counters that the preloaded runtime keeps for each host and user (runtime/preload/counts.c)."""

import struct
from pathlib import Path

from msgspec.structs import replace

from hotshape.backends.cuda.gemm.encoding import GEMM_WORDS, problem_from_words
from hotshape.backends.usage import Proof, Usage
from hotshape.records.problem import Origin

_FORMAT = 2
_HEADER = struct.Struct("8sqqQQ")
_FALLBACKS = (
    "pointers aligned otherwise than when tuned",
    "it wins only inside CUDA graphs",
    "the caller forbids rounded partial sums",
    "no scratch memory",
    "cuBLASLt refused the plan",
    "the plan failed or disagreed earlier",
    "the plan failed",
    "the program asks for batch invariance",
    "the caller rules split-K out",
    "the caller uses only a part of the GPU",
)
_EVENTS = 2 + len(_FALLBACKS) + 2
_COUNTER = struct.Struct(f"QQ{_EVENTS}Qd{GEMM_WORDS + 6}q")


def read_counts(folder: Path) -> Proof:
    usages, processes, stray_hits, stray_others = [], 0, 0, 0
    for path in sorted(folder.glob("*.counts")):
        content = memoryview(path.read_bytes())
        if len(content) <= _HEADER.size or (len(content) - _HEADER.size) % _COUNTER.size:
            continue  # the process was killed while it made the file, before its first call
        magic, version, sharing, hits, others = _HEADER.unpack_from(content)
        if (magic, version) != (b"hotshape", _FORMAT):
            continue
        processes, stray_hits, stray_others = processes + sharing, stray_hits + hits, stray_others + others
        for key, ready, *fields in _COUNTER.iter_unpack(content[_HEADER.size :]):
            if key and ready:
                try:
                    usages.append(_usage(fields[:_EVENTS], fields[_EVENTS], fields[_EVENTS + 1 :]))
                except (KeyError, ValueError):
                    stray_others += sum(fields[1 : _EVENTS - 2])
    proof = Proof.of([usage for usage in usages if usage.calls], stray_hits, stray_others)
    return replace(proof, processes=processes)


def _usage(events: list[int], worst_error: float, identity: list[int]) -> Usage:
    hits, misses, *fallbacks, checked, disagreed = events
    *alignments, api, workspace_bytes = identity[GEMM_WORDS:]
    aligned = {f"align_{operand}": value for operand, value in zip("abcd", alignments, strict=True)}
    return Usage(
        problem_from_words(identity[:GEMM_WORDS], **aligned),
        0,
        hits,
        misses,
        {reason: count for reason, count in zip(_FALLBACKS, fallbacks, strict=True) if count},
        checked,
        disagreed,
        worst_error,
        Origin(
            api="classic" if api else "lt", workspace_bytes=None if workspace_bytes < 0 else workspace_bytes
        ),
    )
