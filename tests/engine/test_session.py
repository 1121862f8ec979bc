"""A session's passes: why each stops, given candidates, and a last race on many devices."""

import signal
from collections import Counter

import pytest
from msgspec.structs import replace

from hotshape.backends.replay.pool import VirtualPool
from hotshape.engine import session as engine
from hotshape.engine.session import Session, Stop
from hotshape.records.job import Check, CheckJob, FinishJob, Lost, ScreenJob
from hotshape.records.result import Status
from hotshape.records.settings import Settings
from hotshape.records.space import DEFAULT, Candidate
from hotshape.records.trial import CandidateError, Outcome
from hotshape.store.database import Store
from tests.support.simulation import SimulatedBackend, task


def x(value):
    return Candidate.of("line", {"x": value})


class Slope(SimulatedBackend):
    """x = 0 is the fastest, up to 14 beat the default, and the `wrong` fail verification."""

    noise, wrong = 0.002, ()

    def true_us(self, task, candidate, regime):
        return 100 if candidate == DEFAULT else 55 + 3.1 * candidate.values["x"]

    def is_correct(self, task, candidate):
        return candidate.values["x"] not in self.wrong


class Recording(VirtualPool):
    def __init__(self, backends):
        super().__init__(backends)
        self.jobs = []

    def submit(self, device, job):
        self.jobs.append((device, job))
        super().submit(device, job)


@pytest.fixture
def session_of(tmp_path):
    with Store(tmp_path) as store:
        yield lambda pool, **settings: Session(
            pool, store, Settings(strategy="random_sample", **settings), started=0.0
        )


def test_each_pass_says_why_it_stopped(session_of):
    backend = Slope()
    backend.size = 2000
    with session_of(VirtualPool([backend]), budget_s=1000) as session:
        assert session.search([task("a")], 1.0).stop is Stop.OUT_OF_BUDGET
        assert session.elapsed_s <= 1.0
        assert session.search([task("a")]).stop is Stop.FINISHED
        signal.raise_signal(signal.SIGINT)
        (table,), stop = session.search([task("a"), task("b")])
    assert stop is Stop.INTERRUPTED
    assert [row.status for row in table.problems] == [Status.IMPROVED, Status.OUT_OF_BUDGET]


def test_a_pass_says_when_its_devices_are_lost(session_of):
    class Failing(VirtualPool):
        def submit(self, device, job):
            self._post(device, Lost("It fell off the bus."))

    with session_of(Failing([Slope()])) as session:
        assert session.confirm([Check(task("a"), x(0))], *session.await_device()) == ({}, Stop.DEVICES_LOST)
        assert session.left_s == 0


def test_given_candidates_are_judged_once(session_of):
    backend, checks = Slope(), [Check(task("a"), each) for each in (x(0), x(1), x(20), DEFAULT)]
    backend.wrong = {1}
    with session_of(pool := Recording([backend])) as session:
        answers, stop = session.confirm(checks, *session.await_device(), rounds=6)
        jobs = len(pool.jobs)
        assert session.confirm(checks, *session.devices) == (answers, stop)
    fast, wrong, slow, default = (answers[check.key] for check in checks)
    assert (stop, len(pool.jobs)) == (Stop.FINISHED, jobs)
    assert (fast.accepted, len(fast.comparison.rounds)) == (True, 6)
    assert (wrong.outcome, slow.accepted, default.verification.passed) == (Outcome.WRONG, False, True)
    assert slow.comparison.speedup == pytest.approx(100 / 117, rel=0.01)


def test_a_back_end_that_starts_a_process_for_each_call_gets_many_checks_at_once(session_of):
    class Batched(Slope):
        calls = 0

        def verify_each(self, pairs, watch):
            self.calls += 1
            return [self.verify(*pair, watch) for pair in pairs]

        def sample_each(self, requests, watch):
            self.calls += 1
            refused = CandidateError(Outcome.UNSUPPORTED, "not here")
            return [
                refused if t.key == "3" else self.sample(t, rounds, "cold", watch) for t, rounds in requests
            ]

    backend, checks = Batched(), [Check(task(str(n)), x(0)) for n in range(20)]
    backend.device = replace(backend.device, startup_s=1.0)
    with session_of(VirtualPool([backend])) as session:
        timings = session.race(checks, *session.await_device(), rounds=3).answers
        verdicts = session.confirm(checks, *session.devices).answers
    assert timings.pop(checks[3].key).outcome is verdicts.pop(checks[3].key).outcome is Outcome.UNSUPPORTED
    assert [each.speedup for each in timings.values()] == pytest.approx([100 / 55] * 19, rel=0.02)
    assert [each.accepted for each in verdicts.values()] == [True] * 19
    assert backend.calls == 3


def test_a_job_that_outlasts_its_pass_is_kept_and_disturbs_no_later_one(session_of):
    class SlowSurvey(Slope):
        def families(self, task):
            self.now_s += 10
            return super().families(task)

    with session_of(VirtualPool([SlowSurvey()])) as session:
        assert session.search([task("a")], 2.0).stop is Stop.OUT_OF_BUDGET
        assert session.elapsed_s <= 3.0
        (verdict,) = session.confirm([Check(task("b"), x(0))], *session.devices).answers.values()
    assert verdict.accepted


def sixteen(wrong=()):
    backends = [Slope(f"sim:{n}", seed=n) for n in range(16)]
    for backend in backends:
        backend.wrong = wrong
    return backends


@pytest.mark.parametrize("wrong", [(), (0, 1, 2)])
def test_idle_devices_share_the_last_race_and_the_winner_is_proved_on_other_samples(session_of, wrong):
    with session_of(pool := Recording(sixteen(wrong))) as session:
        (row,) = session.tune([task("a")]).problems
    heats = Counter(device for device, job in pool.jobs if isinstance(job, CheckJob))
    (finish,) = (job for _, job in pool.jobs if isinstance(job, FinishJob))
    assert (len(heats), max(heats.values()), len(finish.raced)) == (12, 1, 12)
    screened_on = [
        d for d, job in pool.jobs if isinstance(job, ScreenJob) and x(0) in job.batches[0].candidates
    ]
    raced_on = [d for d, job in pool.jobs if isinstance(job, CheckJob) and job.checks[0].candidate == x(0)]
    assert screened_on == raced_on == [row.winner.device]
    assert (row.winner.params, row.winner.rounds) == ({"x": len(wrong)}, finish.confirm_rounds)
    assert row.speedup not in [timing.speedup for timing in finish.raced]


def test_a_finalist_whose_device_is_lost_in_the_race_still_gets_one(session_of):
    class LosesTheBest(VirtualPool):
        def submit(self, device, job):
            if isinstance(job, CheckJob) and job.checks[0].candidate == x(0):
                self._post(device, Lost("It fell off the bus."))
            else:
                super().submit(device, job)

    with session_of(LosesTheBest(sixteen())) as session:
        assert session.tune([task("a")]).problems[0].winner.params == {"x": 0}


@pytest.mark.parametrize("spent_s", [11, 30])
def test_writing_a_huge_result_never_takes_all_the_time_from_measuring(session_of, monkeypatch, spent_s):
    """The rows are as dear as 100,000 real ones, and reading the workload has taken `spent_s`."""
    monkeypatch.setattr(engine, "_ROW_S", 100 * engine._ROW_S)
    pool, tasks = VirtualPool([Slope()]), [task(str(n), calls=n + 1) for n in range(1000)]
    pool._now_s = spent_s
    with session_of(pool, budget_s=40) as session:
        result = session.tune(tasks)
    assert result.problems[-1].status is Status.IMPROVED
    assert 0.4 * (40 - spent_s) < result.elapsed_s - spent_s < 0.7 * (40 - spent_s)
