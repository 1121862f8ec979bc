"""From finalists to a verdict. Choosing and proving use different samples, so the gain is unbiased."""

import math
import random
import statistics
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from hotshape.engine.measure.backend import COLD, EAGER, Backend, Batching
from hotshape.engine.measure.statistics import PairedRounds, refusal
from hotshape.engine.measure.watch import Watch
from hotshape.records.job import Check, CheckJob, FinishJob, Timing
from hotshape.records.space import DEFAULT, Candidate
from hotshape.records.trial import CandidateError, Comparison, Outcome, Trial, Verdict, Verification


def sample_count(finalists: int, race_rounds: int, confirm_rounds: int) -> int:
    """About how many samples `finish` takes: halving the field costs two races over all of it."""
    return race_rounds * (2 * finalists + 3) + 2 * confirm_rounds if finalists else 0


def finish(backend: Backend, job: FinishJob, watch: Watch) -> Iterator[Trial | Verdict]:
    """At most one candidate is confirmed. A finalist that turns out wrong gives way to the next."""
    rng = random.Random(job.seed)
    field = [*job.finalists, *([job.incumbent] if job.incumbent else [])]
    raced = [timing for timing in job.raced if timing.candidate in field]
    ranked = raced or _race(backend, job, field, rng, watch)
    for timing in ranked:
        # Half the least gain: a race is noisy, and confirming a candidate costs little.
        if timing.candidate == job.incumbent or timing.speedup < 1 + job.min_gain / 2:
            break
        check = Check(job.task, timing.candidate)
        (answer,) = _confirm(backend, [check], job.confirm_rounds, job.min_gain, rng, watch)
        if isinstance(answer, Trial):
            yield answer
        elif answer.accepted:
            yield answer
            return
        else:
            yield replace(answer, plan=None, reason=f"the best candidate was refused: {answer.reason}")
            break
    # The default is checked too, which shows up a faulty library or a faulty check.
    default_us = statistics.median(timing.default_us for timing in ranked) if ranked else None
    verdict = _on_default(backend, Check(job.task, DEFAULT), backend.verify(job.task, DEFAULT, watch))
    yield replace(verdict, default_us=default_us)


def run_checks(backend: Backend, job: CheckJob, watch: Watch) -> Iterator[Trial | Verdict | Timing]:
    """One answer for each check; a Trial says that it failed."""
    rng = random.Random(job.seed)
    for check in job.checks:
        if check.plan:
            backend.adopt(check.task, check.candidate, check.plan, watch)
    if not job.race:
        yield from _confirm(backend, job.checks, job.rounds, job.min_gain, rng, watch)
        return
    for check, found in zip(job.checks, _compare(backend, job.checks, job.rounds, rng, watch), strict=True):
        if isinstance(found, CandidateError):
            yield Trial(*check.key, found.outcome, reason=str(found))
        else:
            yield _timing(check, found.rounds)


def _race(
    backend: Backend, job: FinishJob, field: Sequence[Candidate], rng: random.Random, watch: Watch
) -> list[Timing]:
    """Best first. Each stage halves the field."""
    pairs: dict[Candidate, list[tuple[float, float]]] = {candidate: [] for candidate in field}
    running, ranked = list(field), list[Timing]()
    while running:
        rounds = [rng.sample([DEFAULT, *running], len(running) + 1) for _ in range(job.race_rounds)]
        for order, times in zip(rounds, backend.sample(job.task, rounds, COLD, watch), strict=True):
            us = dict(zip(order, times, strict=True))
            for candidate in running:
                pairs[candidate].append((us[DEFAULT], us[candidate]))
        stage = [_timing(Check(job.task, candidate), pairs[candidate]) for candidate in running]
        stage.sort(key=lambda timing: -timing.speedup)
        keep = 0 if len(stage) <= 2 else (len(stage) + 1) // 2
        running, ranked = [timing.candidate for timing in stage[:keep]], stage[keep:] + ranked
    return ranked


def _timing(check: Check, pairs: Sequence[tuple[float, float]]) -> Timing:
    speedup = math.exp(statistics.median(math.log(default / tuned) for default, tuned in pairs))
    return Timing(*check.key, speedup, statistics.median(default for default, _ in pairs))


def _confirm(
    backend: Backend, checks: Sequence[Check], rounds: int, min_gain: float, rng: random.Random, watch: Watch
) -> Iterator[Trial | Verdict]:
    """Verify, and judge what is correct on samples of its own."""
    correct: list[tuple[Check, Verification]] = []
    for check, verification in zip(checks, _verify(backend, checks, watch), strict=True):
        if isinstance(verification, CandidateError) and check.candidate == DEFAULT:
            yield _on_default(backend, check, Verification(passed=False, reason=str(verification)))
        elif isinstance(verification, CandidateError):
            yield Trial(*check.key, verification.outcome, reason=str(verification))
        elif check.candidate == DEFAULT:
            yield _on_default(backend, check, verification)
        elif verification.passed:
            correct.append((check, verification))
        else:
            yield Trial(*check.key, Outcome.WRONG, reason=verification.reason)
    comparisons = _compare(backend, [check for check, _ in correct], rounds, rng, watch)
    for (check, verification), comparison in zip(correct, comparisons, strict=True):
        if isinstance(comparison, CandidateError):
            yield Trial(*check.key, comparison.outcome, reason=str(comparison))
            continue
        reason, others = refusal(comparison, min_gain), dict[str, Comparison]()
        for regime, count in backend.other_regimes(check.task, check.candidate).items():
            if reason is None:
                paired = PairedRounds(DEFAULT, check.candidate, count, rng)
                other = others[regime] = paired.compare(
                    backend.sample(check.task, paired.orders, regime, watch)
                )
                if other.speedup < 1 and regime != EAGER:
                    reason = f"it loses in the {regime} regime, at {other.speedup:.3f} times the speed"
        yield Verdict(
            *check.key,
            accepted=reason is None,
            verification=verification,
            reason=reason or "",
            comparison=comparison,
            other_regimes=others,
            plan=backend.plan(check.task, check.candidate),
            device=backend.device.id,
            conditions=backend.conditions(),
        )


def _on_default(backend: Backend, check: Check, verification: Verification) -> Verdict:
    return Verdict(*check.key, accepted=False, verification=verification, device=backend.device.id)


def _verify(
    backend: Backend, checks: Sequence[Check], watch: Watch
) -> Sequence[Verification | CandidateError]:
    if isinstance(backend, Batching):
        return backend.verify_each([(check.task, check.candidate) for check in checks], watch)
    return [backend.verify(check.task, check.candidate, watch) for check in checks]


def _compare(
    backend: Backend, checks: Sequence[Check], count: int, rng: random.Random, watch: Watch
) -> list[Comparison | CandidateError]:
    paired = [PairedRounds(DEFAULT, check.candidate, count, rng) for check in checks]
    requests = [(check.task, each.orders) for check, each in zip(checks, paired, strict=True)]
    if requests and isinstance(backend, Batching):
        sampled = backend.sample_each(requests, watch)
    else:
        sampled = [backend.sample(task, orders, COLD, watch) for task, orders in requests]
    return [
        times if isinstance(times, CandidateError) else each.compare(times)
        for each, times in zip(paired, sampled, strict=True)
    ]
