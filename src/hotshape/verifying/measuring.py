"""Put checks to one supervised worker, with the same jobs that tuning confirms a winner with."""

from collections.abc import Callable, Iterator, Sequence

from hotshape.device import Device
from hotshape.errors import UnavailableError
from hotshape.job import BaselineJob, Busy, Done, Event, FinishJob, Job, Lost, Notice, Ready
from hotshape.report.recheck import State
from hotshape.schedule.effort import affordable_effort
from hotshape.space import DEFAULT
from hotshape.trial import Baseline, Outcome, Trial, Verdict
from hotshape.verifying.checks import Answer, Check, DefaultTime, Failure
from hotshape.workers.pool import Pool

_POLL_S = 0.1
_ALLOWANCE_S = 30.0  # for one winner's rounds; only calls of many milliseconds get fewer than the most
_CHUNK = 16  # defaults a job, since a back end may start a process for each job


class Session:
    """`deadline` is on the pool's clock."""

    def __init__(self, pool: Pool, deadline: float, notice: Callable[[str], None]) -> None:
        self._pool, self._deadline, self._notice = pool, deadline, notice
        self._incoming = self._events()
        self._name = ""

    def open(self) -> Device:
        """Raises UnavailableError, or TimeoutError at the deadline."""
        self._name, greeting = next(self._incoming)
        assert isinstance(greeting, Ready)
        return greeting.device

    def answers(self, checks: Sequence[Check], seed: int) -> Iterator[tuple[Check, Answer]]:
        """Ends early if the device is lost. Raises TimeoutError at the deadline."""
        baselines: dict[str, Baseline | str] = {}
        try:
            for at, check in enumerate(checks):
                if check.task.key not in baselines:
                    self._time_defaults(checks[at : at + _CHUNK], baselines)
                yield check, self._answer(check, baselines[check.task.key], seed + at)
        except UnavailableError as error:
            self._notice(str(error))

    def _time_defaults(self, checks: Sequence[Check], baselines: dict[str, Baseline | str]) -> None:
        """The first gets a baseline or an error; a crash may cost the others their turn."""
        waiting = {check.task.key: check.task for check in checks if check.task.key not in baselines}
        while checks[0].task.key not in baselines:
            events, error = self._run(BaselineJob(tuple(waiting.values()), 5.0))
            timed = {event.task: event for event in events if isinstance(event, Baseline)}
            baselines |= timed
            if not timed:
                baselines[checks[0].task.key] = error
            waiting = {key: task for key, task in waiting.items() if key not in baselines}

    def _answer(self, check: Check, baseline: Baseline | str, seed: int) -> Answer:
        if isinstance(baseline, str) or baseline.outcome is not Outcome.OK:
            cause = baseline if isinstance(baseline, str) else baseline.reason
            return Failure(State.FAILED, f"the default cannot be timed: {cause}")
        job = FinishJob(
            task=check.task,
            finalists=() if check.candidate == DEFAULT else (check.candidate,),
            incumbent=None,
            race_rounds=0,
            confirm_rounds=affordable_effort(baseline, _ALLOWANCE_S).confirm_rounds,
            min_gain=0.0,
            seed=seed,
            plan=check.plan,
        )
        events, error = self._run(job)
        for event in events:
            if isinstance(event, Trial) and event.outcome is Outcome.WRONG:
                return Failure(State.WRONG, event.reason)
            if isinstance(event, Trial):
                return Failure(State.FAILED, f"{event.outcome.replace('_', ' ')}: {event.reason}")
            if isinstance(event, Verdict) and event.comparison:
                return event
            if isinstance(event, Verdict) and not event.verification.passed:
                return Failure(State.WRONG, f"the default fails verification: {event.verification.reason}")
            if isinstance(event, Verdict):
                return DefaultTime(baseline.us)
        return Failure(State.FAILED, error or "the worker ended without an answer")

    def _run(self, job: Job) -> tuple[list[Event], str]:
        """The job's events, and the error that no candidate is to blame for."""
        self._pool.submit(self._name, job)
        events: list[Event] = []
        while not isinstance(event := next(self._incoming)[1], Done):
            events.append(event)
        return events, event.error

    def _events(self) -> Iterator[tuple[str, Event]]:
        while (left_s := self._deadline - self._pool.now()) > 0:
            for name, event in self._pool.poll(min(_POLL_S, left_s)):
                if isinstance(event, Lost):
                    raise UnavailableError(event.reason)
                if isinstance(event, Notice):
                    self._notice(event.text)
                elif isinstance(event, Busy):
                    self._notice(f"{name} gives noisy timings, since other work is running on it.")
                else:
                    yield name, event
        raise TimeoutError
