"""Carry out one job on a back end."""

import importlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from hotshape.engine.measure.backend import Backend
from hotshape.engine.measure.bench import BenchBackend
from hotshape.engine.measure.device_lock import DeviceLock
from hotshape.engine.measure.finishing import finish, run_checks
from hotshape.engine.measure.watch import Watch
from hotshape.records.job import (
    BaselineJob,
    CheckJob,
    Done,
    Event,
    Job,
    ScreenJob,
    Started,
    SurveyJob,
    WorkerSpec,
)
from hotshape.records.space import DEFAULT
from hotshape.records.trial import Baseline, CandidateError, Outcome, Trial


def named(target: str) -> Any:
    """What "module:name" stands for."""
    module, _, name = target.partition(":")
    return getattr(importlib.import_module(module), name)


def open_backend(spec: WorkerSpec) -> Backend:
    backend: Backend = named(spec.factory)(spec.device, **spec.options)
    return backend


def execute(
    backend: Backend,
    job: Job,
    send: Callable[[Event], None],
    clock: Callable[[], float] = time.monotonic,
    lock: DeviceLock | None = None,
) -> None:
    """Send the job's events, and `Done` last."""
    started = clock()
    watch = Watch(send, job.limit_s if isinstance(job, BaselineJob | ScreenJob) else math.inf, clock)
    try:
        # A bench takes turns only to measure. Other back ends build nothing, so the whole job is one turn.
        with watch.turn(None if isinstance(backend, BenchBackend) else lock):
            for event in _events(backend, job, watch):
                send(event)
    except Exception as error:
        known = isinstance(error, CandidateError)
        outcome = error.outcome if isinstance(error, CandidateError) else Outcome.CRASHED
        reason = str(error) if known else f"{type(error).__name__}: {error}"
        for event in blame(job, watch.suspect, outcome, reason, clock() - started):
            send(event)
    else:
        send(Done(clock() - started))


def blame(job: Job, suspect: Started | None, outcome: Outcome, reason: str, cost_s: float) -> Iterator[Event]:
    """The closing events of a job that was cut short."""
    error = ""
    if suspect and isinstance(job, BaselineJob):
        yield Baseline(suspect.task, outcome, reason=reason)
    elif suspect and suspect.candidate != DEFAULT:
        yield Trial(suspect.task, suspect.candidate, outcome, reason=reason)
    else:
        error = reason
    yield Done(cost_s, error, poisoned=outcome in (Outcome.CRASHED, Outcome.TIMED_OUT))


def _events(backend: Backend, job: Job, watch: Watch) -> Iterator[Event]:
    if isinstance(job, BaselineJob):
        yield from backend.baselines(job.tasks, watch)
    elif isinstance(job, SurveyJob):
        yield backend.survey(job.task, watch)
    elif isinstance(job, ScreenJob):
        yield from backend.screen(job.batches, watch)
    elif isinstance(job, CheckJob):
        yield from run_checks(backend, job, watch)
    else:
        yield from finish(backend, job, watch)
