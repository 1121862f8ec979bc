"""A result's CUDA winners as the table that the preloaded runtime reads (runtime/preload/table.c)."""

import struct
from collections.abc import Iterator

from hotshape.backends.cuda.gemm.algorithm import ALL_REDUCTIONS, USUAL_WORKSPACE_BYTES
from hotshape.backends.cuda.gemm.encoding import GEMM_WORDS, gemm_words, on_device
from hotshape.backends.cuda.gemm.migration import migrated
from hotshape.backends.cuda.gemm.plans import (
    Plan,
    loses_precision,
    plan_bytes,
    rounds_partial_sums,
    with_binaries,
)
from hotshape.engine.measure.backend import EAGER
from hotshape.engine.measure.probes import random_probe
from hotshape.records.device import Device
from hotshape.records.problem import Origin, Problem
from hotshape.records.result import Result, TaskResult
from hotshape.records.scratch import scratch_limit
from hotshape.workload.token_groups import with_tokens

_FORMAT = 3
_EAGER_TOO, _ROUNDS_PARTIAL_SUMS, _ROUNDING_ALLOWED, _SAME_BITS = 1, 2, 4, 8


def plan_table(result: Result) -> bytes:
    """Raises LookupError, TypeError or ValueError for a winner that was tampered with."""
    models = [table.devices[0] for table in result.tables]
    winners = [
        (number, row) for number, table in enumerate(result.tables) for row in table.gemm_rows if row.winner
    ]
    plans = with_binaries([row.winner.plan for _, row in winners if row.winner])
    records = dict.fromkeys(
        record
        for (number, row), plan in zip(winners, plans, strict=True)
        for record in _records(number, models[number], row, plan)
    )
    # The runtime takes the first record that fits, so exact ones go before ranges.
    ordered = [record for _, record in sorted(records, key=lambda pair: not pair[0])]
    body = struct.pack("3q", len(models), len(ordered), max(map(scratch_limit, result.tables)))
    for model in models:
        versions = (int(model.versions[name]) for name in ("sm_count", "cublaslt"))
        body += struct.pack("256sqq", model.model.encode()[:255], *versions)
    body += b"".join(ordered)
    return struct.pack("8sqQ", b"hotshape", _FORMAT, _checksum(body)) + body


def _records(number: int, model: Device, row: TaskResult, plan: Plan) -> Iterator[tuple[bool, bytes]]:
    """Each record, and whether it is for one exact problem."""
    assert row.winner
    problem = on_device(row.gemm, int(model.versions["sm_count"]))
    rounds = rounds_partial_sums(plan)
    flags = _EAGER_TOO * (row.winner.other_regimes.get(EAGER, 1.0) >= 1)
    flags |= _ROUNDS_PARTIAL_SUMS * loses_precision(plan, problem)
    flags |= _ROUNDING_ALLOWED * (model.versions.get("reduced_precision") == "true")
    flags |= _SAME_BITS * model.limits.same_bits
    caller = _caller(row.gemm.origin)
    saving = row.before_us - row.after_us
    words = plan_bytes(migrated(plan, problem))

    def record(base: list[int], slope: list[int], axis: str, low: int, high: int, deepest: Problem) -> bytes:
        alignments = (problem.align_a, problem.align_b, problem.align_c, problem.align_d)
        head = (number, *base, *slope, axis == "k", low, high, *alignments, flags, *caller)
        return (
            struct.pack(f"{len(head)}qddq", *head, _tolerance(deepest, rounds), saving, len(words) // 8)
            + words
        )

    if not row.interpolated:
        yield True, record(gemm_words(problem), [0] * GEMM_WORDS, "n", problem.n, problem.n, problem)
    if (span := row.token_range) and span.low < span.high:
        # Whatever follows from the token count is proportional to it.
        first, second = (gemm_words(with_tokens(problem, tokens)) for tokens in (span.low, span.low + 1))
        slope = [after - before for before, after in zip(first, second, strict=True)]
        base = [word - step * span.low for word, step in zip(first, slope, strict=True)]
        yield False, record(base, slope, span.axis, span.low, span.high, with_tokens(problem, span.high))


def _caller(origin: Origin) -> tuple[int, int, int]:
    """As the runtime knows the call that was replayed as the default."""
    is_classic = origin.api == "classic"
    usual_bytes = -1 if is_classic else USUAL_WORKSPACE_BYTES
    excluded = 0 if origin.reductions is None else ALL_REDUCTIONS & ~origin.reductions
    return is_classic, usual_bytes if origin.workspace_bytes is None else origin.workspace_bytes, excluded


def _tolerance(problem: Problem, rounds: bool) -> float:
    """For `run --check`, where both sides have rounding errors of their own."""
    tolerance = random_probe(problem, rounds).tolerance
    return 2 * (tolerance.relative + tolerance.of_terms)


def _checksum(body: bytes) -> int:
    value = 0xCBF29CE484222325
    for (word,) in struct.iter_unpack("Q", body):
        value = (value ^ word) * 0x100000001B3 % 2**64
    return value
