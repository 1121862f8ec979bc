"""The schedule for given candidates on given tasks: time the defaults, then the checks in their order."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from hotshape.engine.measure.statistics import refusal
from hotshape.engine.schedule.campaign import MOST_ERRORS
from hotshape.engine.schedule.effort import affordable_effort
from hotshape.records.device import Device
from hotshape.records.job import BaselineJob, Check, CheckJob, Done, Finding, Job, Timing
from hotshape.records.space import DEFAULT, Candidate
from hotshape.records.task import Task
from hotshape.records.trial import Baseline, Outcome, Record, Trial, Verdict

_LARGEST_JOB = 32  # where a back end starts a process for each job; elsewhere a job is one check
_BASELINES_S = 5.0  # for one job of them
_MOST_ALLOWANCE_S = 30.0  # for one check's rounds; only calls of many milliseconds get fewer than the most

# A Trial says that the check failed; if its candidate is DEFAULT, the default is to blame.
Answer = Verdict | Timing | Trial
Answers = dict[tuple[str, Candidate], Answer]


class Checks:
    """`pattern` is a job without checks. Where its `rounds` is 0, each check gets as many as fit."""

    def __init__(self, device: Device, checks: Sequence[Check], pattern: CheckJob, phase: str) -> None:
        self.device = device
        self.phase = phase
        self.checks = {check.key: check for check in checks}
        self.answers: Answers = {}
        self._pattern = pattern
        self._waiting = dict(self.checks)
        self._baselines: dict[str, Baseline] = {}
        self._timing: set[str] = set()  # tasks whose default is out
        self._errors: Counter[str] = Counter()
        self._seeds = itertools.count(pattern.seed)

    @property
    def nothing_left(self) -> bool:
        return len(self.answers) == len(self.checks)

    def resume(self, stored: Iterable[Record]) -> None:
        """A default that failed gets another try, and a race needs samples of its own."""
        for record in stored:
            failed_default = isinstance(record, Baseline) and not record.us
            if isinstance(record, Verdict) and record.accepted and record.comparison:
                reason = refusal(record.comparison, self._pattern.min_gain)  # the least gain may have risen
                record = replace(record, accepted=not reason, reason=reason or "")
            if not failed_default and not (self._pattern.race and isinstance(record, Verdict)):
                self.record(record)

    def record(self, record: Finding) -> None:
        if isinstance(record, Baseline):
            self._baselines[record.task] = record
        elif isinstance(record, Answer) and (key := (record.task, record.candidate)) in self.checks:
            # A plain timing answers nothing, and no verdict outweighs a wrong result.
            earlier, timed = self.answers.get(key), isinstance(record, Trial) and record.outcome is Outcome.OK
            if not timed and not (isinstance(earlier, Trial) and earlier.outcome is Outcome.WRONG):
                if isinstance(record, Verdict) and record.candidate == DEFAULT:
                    baseline = self._baselines.get(record.task)
                    record = replace(record, default_us=baseline.us if baseline else None)
                self.answers[key] = record
                self._waiting.pop(key, None)

    def next_job(self, remaining_s: float, devices: int, queued: bool = False) -> Job | None:
        if queued:
            return None
        most = min(_LARGEST_JOB, -(-len(self._waiting) // devices))
        chosen: list[Check] = []
        spent_s, rounds = 0.0, 0
        for check in list(itertools.islice(self._waiting.values(), 2 * _LARGEST_JOB * devices)):
            if (baseline := self._baselines.get(check.task.key)) is None:
                if chosen or check.task.key in self._timing:
                    continue
                return self._baseline_job(most, remaining_s)
            if baseline.outcome is not Outcome.OK:
                self._fail(check, baseline.outcome, baseline.reason)
                continue
            rounds = rounds or self._rounds(baseline, remaining_s * devices / len(self._waiting))
            spent_s += 2 * rounds * baseline.sample_s
            # A job that is cut off is lost whole, so none plans on more than half of the time left.
            if chosen and (len(chosen) == most or not self.device.startup_s or 2 * spent_s > remaining_s):
                break
            chosen.append(self._waiting.pop(check.key))
        if chosen:
            return replace(self._pattern, checks=tuple(chosen), rounds=rounds, seed=next(self._seeds))
        return self.next_job(remaining_s, devices) if self._waiting and not self._timing else None

    def job_done(self, job: Job, done: Done) -> None:
        if isinstance(job, BaselineJob):
            self._timing -= {task.key for task in job.tasks}
            untimed = [task.key for task in job.tasks if task.key not in self._baselines]
            if done.error and untimed and self._gives_up(untimed[0]):
                self._baselines[untimed[0]] = Baseline(untimed[0], Outcome.CRASHED, reason=done.error)
        elif isinstance(job, CheckJob):
            left = {check.key: check for check in job.checks if check.key not in self.answers}
            self._waiting = left | self._waiting
            if done.error and (first := next(iter(left.values()), None)) and self._gives_up(first.task.key):
                self._fail(first, Outcome.CRASHED, done.error)

    def forgive(self, keys: Iterable[str]) -> None:
        """These tasks failed on a device that turned out to be at fault itself."""
        forgiven = set(keys)
        for key in forgiven:
            del self._errors[key]
            if key in self._baselines and not self._baselines[key].us:
                del self._baselines[key]
        for name, answer in list(self.answers.items()):
            if answer.task in forgiven and isinstance(answer, Trial) and answer.candidate == DEFAULT:
                del self.answers[name]
                self._waiting[name] = self.checks[name]

    def lightest_working_task(self) -> Task | None:
        times = {key: baseline.us for key, baseline in self._baselines.items() if baseline.us}
        timed = (check.task for check in self.checks.values() if check.task.key in times)
        return min(timed, key=lambda task: times[task.key], default=None)

    def _baseline_job(self, count: int, remaining_s: float) -> BaselineJob:
        untimed = (c.task for c in self._waiting.values() if c.task.key not in self._baselines)
        free = (task for task in untimed if task.key not in self._timing)
        # Where jobs are cheap, one at a time lets the same device run the check, on buffers that it has.
        tasks = {task.key: task for task in itertools.islice(free, count if self.device.startup_s else 1)}
        self._timing |= tasks.keys()
        return BaselineJob(tuple(tasks.values()), min(remaining_s, _BASELINES_S + self.device.startup_s))

    def _rounds(self, baseline: Baseline, allowance_s: float) -> int:
        effort = affordable_effort(baseline, min(allowance_s, _MOST_ALLOWANCE_S))
        return self._pattern.rounds or effort.confirm_rounds

    def _gives_up(self, key: str) -> bool:
        self._errors[key] += 1
        return self._errors[key] >= MOST_ERRORS

    def _fail(self, check: Check, outcome: Outcome, reason: str) -> None:
        self.answers[check.key] = Trial(check.task.key, DEFAULT, outcome, reason=reason)
        del self._waiting[check.key]
