"""Several simulated devices: how work is shared, and which of them are set aside."""

import threading
from collections import Counter

import pytest
from msgspec.structs import replace

from hotshape.engine.measure.watch import Watch
from hotshape.engine.schedule import search_cache
from hotshape.engine.schedule.task_state import TaskState
from hotshape.records.job import Batch
from hotshape.records.result import Status
from hotshape.records.space import DEFAULT, Candidate
from hotshape.records.trial import CandidateError, Outcome, Trial
from hotshape.store.database import Store
from hotshape.store.result_files import read_results, write_results
from tests.support.simulation import SimulatedBackend, SimulatedBench, simulate, task


class Counting(SimulatedBackend):
    """The candidate `fast` takes 0.8 of the default's time, and every other 1.1."""

    size = 400

    def __init__(self, number, model="simulated", fast=7, slowness=1.0):
        super().__init__(f"sim:{number}", seed=number)
        self.device = replace(self.device, model=model)
        self.fast, self.slowness, self.tried = fast, slowness, []

    def true_us(self, task, candidate, regime):
        self.tried.append((task.key, candidate))
        factor = 1.0 if candidate == DEFAULT else 0.8 if candidate.values["x"] == self.fast else 1.1
        return task.subject.fields["us"] * factor * self.slowness


def tune(tasks, folder, *backends):
    return simulate(tasks, folder, *backends, strategy="brute_force", budget_s=600)


def test_one_dominant_problem_is_spread_over_all_devices(tmp_path):
    alone = tune([task("t")], tmp_path / "one", Counting(0))
    four = [Counting(number) for number in range(4)]
    together = tune([task("t")], tmp_path / "four", *four)
    assert together.problems[0].trials == 400
    assert all(len(set(backend.tried)) > 50 for backend in four)
    assert together.elapsed_s < alone.elapsed_s / 2
    assert [device.id for device in together.devices] == [f"sim:{number}" for number in range(4)]


def test_the_heaviest_problems_go_first(tmp_path):
    pair = [Counting(0), Counting(1)]
    tune([task(f"t{index}", calls=4**index) for index in range(5)], tmp_path, *pair)
    firsts = {next(key for key, candidate in each.tried if candidate != DEFAULT) for each in pair}
    assert firsts <= {"t4", "t3"}


def test_a_faster_device_does_not_flatter_the_candidates_that_it_measures(tmp_path):
    tasks = [task(f"t{index}") for index in range(6)]
    result = tune(tasks, tmp_path, Counting(0), Counting(1, slowness=0.6))
    assert {problem.winner.device for problem in result.problems} == {"sim:0", "sim:1"}
    assert [problem.speedup for problem in result.problems] == pytest.approx([1.25] * 6, rel=0.01)


def test_each_model_gets_a_table_of_its_own(tmp_path):
    result = tune([task("t")], tmp_path, Counting(2, "B", fast=9), Counting(0, "A"), Counting(1, "A"))
    write_results(tmp_path, result)
    result = read_results(tmp_path)
    assert [[device.id for device in table.devices] for table in result.tables] == [
        ["sim:0", "sim:1"],
        ["sim:2"],
    ]
    assert result.problems[0].winner.params == {"x": 7}
    assert result.for_model("B").problems[0].winner.params == {"x": 9}
    assert result.for_model("C") is None
    assert "x=9" in (tmp_path / "results.2.csv").read_text()
    write_results(tmp_path, result.tables[0])
    assert not (tmp_path / "results.2.csv").exists()


def test_a_resumed_winner_still_names_a_listed_device(tmp_path):
    tune([task("t")], tmp_path, Counting(3))
    result = tune([task("t")], tmp_path, Counting(0))
    assert result.problems[0].winner.device == "sim:3"
    assert [device.id for device in result.devices] == ["sim:0", "sim:3"]


class Drifting(Counting):
    def disturbance(self, slot):
        return 2.0 if slot // 14 % 2 else 1.0


class Failing(Counting):
    """Everything crashes after `good` samples."""

    good = 0

    def true_us(self, task, candidate, regime):
        if len(self.tried) >= self.good:
            raise CandidateError(Outcome.CRASHED, "the device has fallen off the bus")
        return super().true_us(task, candidate, regime)


def test_a_drifting_device_is_named_and_set_aside(tmp_path):
    steady, drifting = Counting(0), Drifting(1)
    result = tune([task(f"t{index}") for index in range(4)], tmp_path, steady, drifting)
    assert any(notice.startswith("sim:1 is set aside: it drifts") for notice in result.notices)
    assert len(drifting.tried) < len(steady.tried) / 2
    winners = [problem.winner for problem in result.problems if problem.winner]
    assert {(winner.device, winner.params["x"]) for winner in winners} == {("sim:0", 7)}


def test_a_device_that_has_calmed_down_is_used_again(tmp_path):
    class Calming(Drifting):
        def disturbance(self, slot):
            return super().disturbance(slot) if self.now_s < 200 else 1.0

    pair = [Counting(0), Calming(1)]
    for backend in pair:
        backend.overhead_s = 0.3
    tasks = [task(f"t{index}") for index in range(8)]
    result = simulate(tasks, tmp_path, *pair, strategy="brute_force", budget_s=3000)
    assert any("sim:1 is set aside" in notice for notice in result.notices)
    assert "sim:1" in {problem.winner.device for problem in result.problems if problem.winner}


def test_devices_that_drift_alike_are_all_kept(tmp_path):
    result = tune([task(f"t{index}") for index in range(4)], tmp_path, Drifting(0), Drifting(1))
    assert result.drift
    assert not any("set aside" in notice for notice in result.notices)


@pytest.mark.parametrize("good", [0, 40, 300])
def test_a_broken_device_is_set_aside_and_no_problem_fails_for_it(tmp_path, good):
    broken = Failing(0)
    broken.good = good
    result = tune([task(f"t{index}") for index in range(6)], tmp_path, broken, Counting(1))
    assert any(notice.startswith("sim:0 is set aside: it keeps failing") for notice in result.notices)
    assert [problem.trials for problem in result.problems] == [400] * 6
    assert result.count(Status.IMPROVED) >= 5  # the candidate that was running when it broke is blamed


def test_defaults_that_fail_everywhere_set_no_device_aside(tmp_path):
    class SomeCrash(Counting):
        def true_us(self, task, candidate, regime):
            if task.key != "good":
                raise CandidateError(Outcome.CRASHED, "planted")
            return super().true_us(task, candidate, regime)

    tasks = [task("good"), *(task(f"t{index}", 200) for index in range(12))]
    result = tune(tasks, tmp_path, SomeCrash(0), SomeCrash(1))
    assert Counter(problem.status for problem in result.problems) == {Status.IMPROVED: 1, Status.FAILED: 12}
    assert not any("set aside" in notice for notice in result.notices)


def test_the_next_candidate_compiles_while_this_one_is_measured():
    first, second = (Candidate.of("line", {"x": x}) for x in (0, 1))
    compiling, measured = threading.Event(), threading.Event()
    overlapped = []

    class Compiling(SimulatedBench):
        def compiles(self, candidate):
            return True

        def build_ahead(self, candidate):
            if candidate == second:
                compiling.set()
                overlapped.append(measured.wait(60))

        def time(self, candidate, *arguments):
            if candidate == first and compiling.wait(60):
                measured.set()
            return super().time(candidate, *arguments)

    backend = SimulatedBackend()
    backend.open = lambda task, watch: Compiling(backend, task)
    trials = backend.screen([Batch(task("t"), (first, second), 100.0)], Watch(lambda event: None))
    assert [trial.candidate for trial in trials] == [first, second]
    assert overlapped == [True]


def test_tasks_that_rest_for_want_of_memory_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(search_cache, "_MOST_BYTES", 4e5)
    result = tune([task(f"t{index}") for index in range(8)], tmp_path, Counting(0), Counting(1))
    assert [(problem.trials, problem.winner.params) for problem in result.problems] == [(400, {"x": 7})] * 8
    with Store(tmp_path) as store:
        assert sum(isinstance(record, Trial) for record in store.records(result.devices[0].key)) == 8 * 400


def test_tasks_do_not_push_each_other_out_of_memory_before_they_are_tried(tmp_path, monkeypatch):
    class Surveyed(Counting):
        surveys = 0

        def families(self, task):
            self.surveys += 1
            assert self.surveys < 1000
            return super().families(task)

    monkeypatch.setattr(search_cache, "_MOST_BYTES", 1e6)
    tasks, backend = [task(f"t{index}") for index in range(40)], Surveyed(0)
    result = simulate(tasks, tmp_path, backend, budget_s=600, max_trials=100)
    assert [problem.trials for problem in result.problems] == [100] * 40
    assert backend.surveys <= 40 * 4


def test_the_quick_reading_of_a_store_agrees_with_the_full_one(tmp_path):
    def known(state):
        figures = (len(state.trials), state.finalist_count, state.best_relative_time, state.spent_s)
        return *figures, state.failures, state.winner, state.verdicts, state.baseline

    result = tune([task("t")], tmp_path, Counting(0))
    later = [
        Trial("t", Candidate.of("line", {"x": 500}), Outcome.OK, 90.0, 100.0, 0.5),
        Trial("t", Candidate.of("line", {"x": 501}), Outcome.OK, 70.0, 100.0),
        Trial("t", Candidate.of("line", {"x": 501}), Outcome.WRONG),
        Trial("t", Candidate.of("line", {"x": 7}), Outcome.CRASHED),
    ]
    with Store(tmp_path) as store:
        key = result.devices[0].key
        for record in later:
            store.append(key, [record])
            quick, full = (TaskState(task("t"), 0.0, lambda: store.records(key, "t")) for _ in range(2))
            quick.resume(store.outlines(key, "t"))
            for each in store.records(key):
                full.add(each)
            assert known(quick) == known(full)
    assert (quick.winner, quick.finalist_count) == (None, 1)
