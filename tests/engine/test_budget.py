"""How a short budget is spent when judging a winner under load takes seconds, and when a search stops."""

import pytest
from msgspec.structs import replace

from hotshape.engine.session import Session, Stop
from hotshape.errors import InputError
from hotshape.records.result import Status
from hotshape.records.settings import Settings
from hotshape.records.space import DEFAULT
from tests.engine.ranges.support import tune
from tests.support.simulation import SimulatedBackend, SimulatedBench, simulate, task

LOAD_S = 4.7


class PowerLimited(SimulatedBackend):
    """One candidate in eight saves a task's `gain`. The rest equal the default, and noise makes finalists."""

    size, noise = 500, 0.003

    def __init__(self, device="sim:0"):
        super().__init__(device)
        self.judged_under_load = []

    def open(self, task, watch):
        return _Bench(self, task)

    def true_us(self, task, candidate, regime):
        if regime == "sustained":
            self.now_s += LOAD_S / 4
            self.judged_under_load += [task.key] * (task.key not in self.judged_under_load)
        fast = candidate != DEFAULT and candidate.values["x"] % 8 == 0
        return 100 * (1 - task.subject.fields.get("gain", 0) * fast)

    def regimes(self, task, candidate):
        return {"sustained": 2} if task.subject.fields.get("hot") else {}


class _Bench(SimulatedBench):
    def other_regimes_s(self):
        return LOAD_S if self.task.subject.fields.get("hot") else 0.0


def hot(name, calls, gain=0.0):
    return task(name, calls=calls, gain=gain, hot=True)


def at_roofline(task):
    return replace(task, data_bytes=98)


def improved(result):
    return {row.key for row in result.problems if row.winner}


def test_every_heavy_problem_gets_trials_and_only_a_gain_is_judged_under_load(tmp_path):
    tasks = [hot("a", 32), hot("b", 25), hot("c", 20), hot("d", 15, gain=0.05), task("e", calls=8, gain=0.2)]
    result = simulate(tasks, tmp_path, backend := PowerLimited(), budget_s=15)
    assert min(row.trials for row in result.problems) >= 32
    assert (improved(result), backend.judged_under_load) == ({"d", "e"}, ["d"])
    assert result.count(Status.DEFAULT_KEPT) == 3
    assert result.elapsed_s <= 15


@pytest.mark.parametrize("devices", [1, 2])
def test_the_largest_savings_are_judged_under_load_and_the_rest_in_the_next_run(tmp_path, devices):
    gains = {"a": 0.02, "b": 0.1, "c": 0.03, "d": 0.3, "e": 0.2, "f": 0.15}
    tasks = [hot(name, 20 - place, gain) for place, (name, gain) in enumerate(gains.items())]
    backends = [PowerLimited(f"sim:{n}") for n in range(devices)]
    result = simulate(tasks, tmp_path, *backends, budget_s=15)
    assert improved(result) == set("defb"[: 2 * devices])
    assert 13.5 <= result.elapsed_s <= 15
    row = result.problems[0]
    assert row.status is Status.OUT_OF_BUDGET
    assert "4.7 s" in row.reason
    assert improved(simulate(tasks, tmp_path, PowerLimited(), budget_s=40)) == set(gains)


def test_lucky_trials_hold_no_time_back_from_the_search(tmp_path):
    backend = PowerLimited()
    backend.noise = 0.006
    result = simulate([hot(f"t{n}", 10) for n in range(6)], tmp_path, backend, budget_s=15)
    assert sum(row.trials for row in result.problems) > 1500
    assert result.elapsed_s > 15 - 1.2 * LOAD_S


@pytest.mark.parametrize("budget_s", [0.25, 3, 60])
def test_a_problem_at_its_roofline_is_told_so_whatever_the_budget(tmp_path, budget_s):
    result = simulate([at_roofline(hot("t", 1))], tmp_path, PowerLimited(), budget_s=budget_s)
    (row,) = result.problems
    assert row.status is Status.DEFAULT_KEPT
    assert "at its roofline" in row.reason


def test_a_gain_at_the_roofline_is_not_denied(tmp_path):
    (row,) = simulate([at_roofline(hot("t", 1, gain=0.03))], tmp_path, PowerLimited(), budget_s=3).problems
    assert row.status is Status.OUT_OF_BUDGET


def test_with_a_least_payoff_the_search_finishes_early_and_skips_what_does_not_pay(tmp_path):
    tasks = [hot("a", 60, gain=0.1), task("b", calls=38, gain=0.2), hot("c", 1, gain=0.015)]
    tasks.append(replace(task("d", calls=0.11, gain=0.1), data_bytes=89))
    backend, stops = PowerLimited(), []

    def search(session: Session, tasks):
        tables, stop = session.search(tasks)
        stops.append(stop)
        return tables[0]

    result = tune(tasks, tmp_path / "a", backend, budget_s=600, policy=search, min_payoff=6e-4)
    assert (stops, improved(result), backend.judged_under_load) == ([Stop.FINISHED], {"a", "b"}, ["a"])
    skipped, unsearched = result.problems[2:]
    assert skipped.status is unsearched.status is Status.BELOW_THRESHOLD
    assert "4.7 s" in skipped.reason
    assert (unsearched.trials, "too little" in unsearched.reason) == (0, True)
    whole = simulate(tasks, tmp_path / "b", PowerLimited(), budget_s=600)
    assert len(improved(whole)) == 4
    assert result.elapsed_s < whole.elapsed_s / 2


@pytest.mark.parametrize("payoff", [-0.1, 2, float("nan")])
def test_a_least_payoff_is_a_share(payoff):
    with pytest.raises(InputError, match="min_payoff"):
        Settings(min_payoff=payoff)
