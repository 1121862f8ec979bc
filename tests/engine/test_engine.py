"""The whole loop on simulated devices: what it accepts, how it spends the budget, and how it resumes."""

import math

import pytest

from hotshape.engine.measure.bench import Bench
from hotshape.records.result import Status
from hotshape.records.space import DEFAULT
from tests.support.simulation import SimulatedBackend, simulate, task


class OneFastCandidate(SimulatedBackend):
    """x = 7 takes `fast` times the default's time, and every other candidate is slower than the default."""

    fast = 0.8

    def true_us(self, task, candidate, regime):
        factor = 1.0 if candidate == DEFAULT else self.fast if candidate.values["x"] == 7 else 1.1
        return task.subject.fields["us"] * factor


class Unsteady(SimulatedBackend):
    """Heavy-tailed noise, a slow swing, sudden shifts, and a bias against the first use of each buffer."""

    size = 12
    level = 1.0
    last_slot = None

    def disturbance(self, slot):
        first, self.last_slot = slot != self.last_slot, slot
        if self.rng.random() < 0.002:
            self.level = self.rng.uniform(1, 2)
        spike = 1.3 if self.rng.random() < 0.02 else 1.0
        swing = 1 + 0.1 * math.sin(self.now_s * 5)
        return math.exp(self.rng.gauss(0, 0.03)) * spike * swing * self.level * (1.04 if first else 1.0)


def statuses(result):
    return [problem.status for problem in result.problems]


def test_identical_candidates_are_seldom_reported_as_improved(tmp_path):
    tasks = [task(f"t{index}") for index in range(1000)]
    result = simulate(tasks, tmp_path, Unsteady(), budget_s=5000, min_share_percent=0)
    assert result.count(Status.IMPROVED) + result.count(Status.DEFAULT_KEPT) == 1000
    assert all(problem.trials == 12 for problem in result.problems)
    assert result.count(Status.IMPROVED) <= 50


def test_a_real_gain_is_found_on_the_same_unsteady_device(tmp_path):
    class Both(OneFastCandidate, Unsteady):
        fast = 0.9

    result = simulate([task(f"t{index}") for index in range(50)], tmp_path, Both(), budget_s=500)
    winners = [problem for problem in result.problems if problem.winner]
    assert len(winners) >= 47
    assert sum(low <= 1 / 0.9 <= high for low, high in (p.speedup_ci for p in winners)) >= 0.85 * len(winners)


def test_a_gain_below_the_least_is_refused(tmp_path):
    backend = OneFastCandidate()
    backend.fast, backend.noise = 0.97, 0.001
    assert statuses(simulate([task("t")], tmp_path / "a", backend, min_gain_percent=5)) == [
        Status.DEFAULT_KEPT
    ]
    assert statuses(simulate([task("t")], tmp_path / "b", backend, min_gain_percent=2)) == [Status.IMPROVED]


def test_a_wrong_finalist_gives_way_to_the_next(tmp_path):
    class FastestIsWrong(SimulatedBackend):
        def true_us(self, task, candidate, regime):
            return {3: 50, 4: 80}.get(candidate.values.get("x"), 100 if candidate == DEFAULT else 120)

        def is_correct(self, task, candidate):
            return candidate.values["x"] != 3

    (problem,) = simulate([task("t")], tmp_path, FastestIsWrong()).problems
    assert problem.winner.params == {"x": 4}
    assert problem.failures == {"wrong": 1}


def test_a_winner_that_loses_under_sustained_load_is_refused(tmp_path):
    class Overheats(OneFastCandidate):
        def true_us(self, task, candidate, regime):
            hot = regime == "sustained" and candidate != DEFAULT
            return super().true_us(task, candidate, regime) * (1.4 if hot else 1)

        def regimes(self, task, candidate):
            return {"sustained": 4}

    (problem,) = simulate([task("t")], tmp_path, Overheats()).problems
    assert problem.status is Status.DEFAULT_KEPT
    assert "sustained" in problem.reason


def test_a_raced_problem_is_weighed_by_its_time_in_the_race_even_without_a_winner(tmp_path):
    class SlowsDown(SimulatedBackend):
        noise = 1e-4

        def true_us(self, task, candidate, regime):
            if regime == "later":
                return 115
            return 100 if candidate == DEFAULT else 99

        def sample(self, task, rounds, regime, watch):
            return super().sample(task, rounds, "later", watch)

    (problem,) = simulate([task("t")], tmp_path, SlowsDown()).problems
    assert (problem.winner, problem.default_us) == (None, pytest.approx(115, rel=1e-3))


def test_a_problem_whose_confirmation_could_not_fit_asks_for_more_time(tmp_path, monkeypatch):
    monkeypatch.setattr(Bench, "other_regimes_s", lambda self: 30.0)
    (problem,) = simulate([task("t")], tmp_path, OneFastCandidate(), budget_s=20).problems
    assert (problem.status, problem.trials) == (Status.OUT_OF_BUDGET, 32)
    assert "raise --budget" in problem.reason


def test_a_default_is_not_called_kept_before_anything_was_tried(tmp_path):
    class SlowSurvey(OneFastCandidate):
        def families(self, task):
            self.now_s += 1.7
            return super().families(task)

    (problem,) = simulate([task("t")], tmp_path, SlowSurvey(), budget_s=2).problems
    assert (problem.trials, problem.status) == (0, Status.OUT_OF_BUDGET)


def test_totals_count_untuned_problems_at_one(tmp_path):
    tasks = [task("big", 1000), task("small", 100)]
    result = simulate(tasks, tmp_path, OneFastCandidate(), min_share_percent=15)
    assert statuses(result) == [Status.IMPROVED, Status.BELOW_THRESHOLD]
    assert result.speedup == pytest.approx(1100 / 900, rel=0.01)
    assert [problem.share for problem in result.problems] == pytest.approx([10 / 11, 1 / 11], rel=0.03)


def test_a_problem_too_long_for_the_budget_is_not_started_but_still_counts(tmp_path):
    result = simulate([task("huge", 5e6), task("small", 100)], tmp_path, OneFastCandidate(), budget_s=10)
    assert statuses(result) == [Status.OUT_OF_BUDGET, Status.IMPROVED]
    assert result.problems[0].default_us is None
    assert result.speedup < 1.001


def test_thousands_of_small_problems_are_tuned_from_the_top(tmp_path):
    tasks = [task(f"t{index}", 100 + index / 50) for index in range(3000)]
    backend = OneFastCandidate()
    backend.size = 8
    result = simulate(tasks, tmp_path, backend, budget_s=30)
    improved = [index for index, problem in enumerate(result.problems) if problem.winner]
    assert len(improved) >= 20
    assert min(improved) > 2000
    assert result.elapsed_s <= 33


@pytest.mark.parametrize("budget_s", [3, 10, 40])
def test_time_is_reserved_to_confirm_winners(tmp_path, budget_s):
    class Endless(SimulatedBackend):
        size = 60_000

        def true_us(self, task, candidate, regime):
            return task.subject.fields["us"] * (
                1.0 if candidate == DEFAULT else 0.7 + candidate.values["x"] % 5 / 10
            )

    result = simulate([task(f"t{index}", 500) for index in range(4)], tmp_path, Endless(), budget_s=budget_s)
    assert statuses(result) == [Status.IMPROVED] * 4
    assert result.elapsed_s <= budget_s


def test_a_second_run_measures_nothing_again(tmp_path):
    first = simulate([task("t")], tmp_path, OneFastCandidate())
    backend = OneFastCandidate(seed=1)
    second = simulate([task("t", calls=5)], tmp_path, backend)
    assert backend.now_s == 0
    assert (second.problems[0].tuned_us, second.problems[0].calls) == (first.problems[0].tuned_us, 5)


def test_a_refused_winner_gets_no_second_try(tmp_path):
    backend = OneFastCandidate()
    backend.fast = 0.96
    assert statuses(simulate([task("t")], tmp_path, backend, min_gain_percent=6)) == [Status.DEFAULT_KEPT]
    assert statuses(simulate([task("t")], tmp_path, OneFastCandidate())) == [Status.DEFAULT_KEPT]


def test_other_versions_never_reuse_a_timing(tmp_path):
    simulate([task("t")], tmp_path, OneFastCandidate())
    upgraded = SimulatedBackend()
    upgraded.device.versions["library"] = "2"
    assert statuses(simulate([task("t")], tmp_path, upgraded)) == [Status.DEFAULT_KEPT]


def test_trials_measured_while_the_device_shifted_are_measured_again(tmp_path):
    class SlowsDown(OneFastCandidate):
        size = 8
        shifted = False

        def true_us(self, task, candidate, regime):
            self.shifted |= candidate.values.get("x") == 7
            return super().true_us(task, candidate, regime) * (3 if self.shifted else 1)

    result = simulate([task("t")], tmp_path, SlowsDown())
    assert result.drift
    assert result.problems[0].speedup == pytest.approx(1.25, rel=0.02)
