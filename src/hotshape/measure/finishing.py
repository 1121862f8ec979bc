"""From finalists to a verdict. Choosing and proving use different samples, so the gain is unbiased."""

import math
import random
import statistics
from collections.abc import Iterator, Sequence

from hotshape.job import FinishJob
from hotshape.measure.backend import COLD, EAGER, Backend
from hotshape.measure.statistics import compare, refusal
from hotshape.measure.watch import Watch
from hotshape.space import DEFAULT, Candidate
from hotshape.trial import Comparison, Outcome, Trial, Verdict, Verification


def sample_count(finalists: int, race_rounds: int, confirm_rounds: int) -> int:
    """About how many samples `finish` takes: halving the field costs two races over all of it."""
    return race_rounds * (2 * finalists + 3) + 2 * confirm_rounds if finalists else 0


def finish(backend: Backend, job: FinishJob, watch: Watch) -> Iterator[Trial | Verdict]:
    """At most one candidate is confirmed. A finalist that turns out wrong gives way to the next."""
    rng = random.Random(job.seed)
    field = [*job.finalists, *([job.incumbent] if job.incumbent else [])]
    ranked, default_us = [(candidate, math.inf) for candidate in field], None
    if job.race_rounds and field:
        ranked, default_us = _race(backend, job, field, rng, watch)
    for candidate, speedup in ranked:
        # Half the least gain: a race is noisy, and confirming a candidate costs little.
        if candidate == job.incumbent or speedup < 1 + job.min_gain / 2:
            break
        verification = backend.verify(job.task, candidate, watch)
        if verification.passed:
            verdict = _confirm(backend, job, candidate, verification, rng, watch)
            yield verdict
            if verdict.accepted:
                return
            break
        yield Trial(job.task.key, candidate, Outcome.WRONG, reason=verification.reason)
    # The default is checked too, which shows up a faulty library or a faulty check.
    verification = backend.verify(job.task, DEFAULT, watch)
    yield Verdict(
        job.task.key,
        DEFAULT,
        accepted=False,
        verification=verification,
        device=backend.device.id,
        default_us=default_us,
    )


def _race(
    backend: Backend, job: FinishJob, field: Sequence[Candidate], rng: random.Random, watch: Watch
) -> tuple[list[tuple[Candidate, float]], float]:
    """Every candidate with its speed-up, best first, and the default's time. Each stage halves the field."""
    default_us = []
    log_ratios: dict[Candidate, list[float]] = {candidate: [] for candidate in field}

    def speedup(candidate: Candidate) -> float:
        return math.exp(statistics.median(log_ratios[candidate]))

    running, dropped = list(field), list[Candidate]()
    while running:
        rounds = [rng.sample([DEFAULT, *running], len(running) + 1) for _ in range(job.race_rounds)]
        for order, times in zip(rounds, backend.sample(job.task, rounds, COLD, watch), strict=True):
            us = dict(zip(order, times, strict=True))
            default_us.append(us[DEFAULT])
            for candidate in running:
                log_ratios[candidate].append(math.log(us[DEFAULT] / us[candidate]))
        running.sort(key=speedup, reverse=True)
        keep = 0 if len(running) <= 2 else (len(running) + 1) // 2
        running, dropped = running[:keep], running[keep:] + dropped
    return [(candidate, speedup(candidate)) for candidate in dropped], statistics.median(default_us)


def paired_comparison(
    backend: Backend,
    job: FinishJob,
    candidate: Candidate,
    regime: str,
    count: int,
    rng: random.Random,
    watch: Watch,
) -> Comparison:
    """`count` rounds, fixed beforehand. Each side goes first equally often, at random places."""
    default_first = [index % 2 == 0 for index in range(count)]
    rng.shuffle(default_first)
    rounds = [[DEFAULT, candidate] if first else [candidate, DEFAULT] for first in default_first]
    times = backend.sample(job.task, rounds, regime, watch)
    return compare([(a, b) if first else (b, a) for first, (a, b) in zip(default_first, times, strict=True)])


def _confirm(
    backend: Backend,
    job: FinishJob,
    candidate: Candidate,
    verification: Verification,
    rng: random.Random,
    watch: Watch,
) -> Verdict:
    comparison = paired_comparison(backend, job, candidate, COLD, job.confirm_rounds, rng, watch)
    reason = refusal(comparison, job.min_gain)
    others: dict[str, Comparison] = {}
    for regime, count in backend.other_regimes(job.task, candidate).items():
        if reason is None:
            others[regime] = paired_comparison(backend, job, candidate, regime, count, rng, watch)
            if others[regime].speedup < 1 and regime != EAGER:
                reason = f"it loses in the {regime} regime, at {others[regime].speedup:.3f} times the speed"
    return Verdict(
        job.task.key,
        candidate,
        accepted=reason is None,
        verification=verification,
        reason=f"the best candidate was refused: {reason}" if reason else "",
        comparison=comparison,
        other_regimes=others,
        plan=None if reason else backend.plan(job.task, candidate),
        device=backend.device.id,
        conditions=backend.conditions(),
    )
