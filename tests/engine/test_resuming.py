"""What a later run makes of stored winners: a raised least gain, and a winner that turned out wrong."""

import math

import pytest
from msgspec.structs import replace

from hotshape.backends.replay.pool import VirtualPool
from hotshape.commands.verify import recheck, retire_wrong
from hotshape.records.result import Status
from hotshape.records.space import DEFAULT
from hotshape.records.trial import Outcome, Trial
from hotshape.store.database import Store
from hotshape.store.result_files import read_results, write_results
from tests.engine.ranges.support import FAST, Gpu, layer, spans, tune
from tests.support.simulation import SimulatedBackend, simulate, task


class Podium(SimulatedBackend):
    """x = 1, 2 and 3 beat the default, in that order. It notes which candidates it runs."""

    noise = 0.002

    def __init__(self):
        super().__init__()
        self.ran = set()

    def true_us(self, task, candidate, regime):
        self.ran.add(x := candidate.values.get("x"))
        return {None: 100, 1: 80, 2: 85, 3: 90}.get(x, 120)


def winner_of(folder, backend=None, **settings):
    (row,) = simulate([task("t")], folder, backend or Podium(), **settings).problems
    return row.winner and row.winner.candidate


def record(folder, *trials):
    with Store(folder) as store:
        store.append(Podium().device.key, trials)


def test_a_raised_least_gain_leaves_a_stored_winner_out_until_it_is_lowered(tmp_path):
    first, backend = winner_of(tmp_path), Podium()
    result = simulate([task("t")], tmp_path, backend, min_gain_percent=30)
    (row,) = result.problems
    assert (row.status, row.winner, result.speedup) == (Status.DEFAULT_KEPT, None, 1.0)
    assert "below the least gain of 30" in row.reason
    assert winner_of(tmp_path, backend, min_gain_percent=20) == first
    assert not backend.ran


def test_a_raised_least_gain_shrinks_a_token_range(tmp_path):
    tasks, gain = layer(range(257, 513)), lambda tokens: 0.8 if tokens <= 450 else 0.95
    assert [span.high for span in spans(tune(tasks, tmp_path, Gpu(gain)))] == [512]
    stricter = tune(tasks, tmp_path, Gpu(gain), min_gain_percent=10)
    assert [440 <= span.high <= 450 for span in spans(stricter)] == [True]
    assert min(row.speedup for row in stricter.problems if row.winner) >= 1.1


def test_each_wrong_winner_gives_way_to_the_next_and_never_runs_again(tmp_path):
    wrong = set()
    for expected in (1, 2, 3):
        winner = winner_of(tmp_path, backend := Podium())
        assert winner.values == {"x": expected}
        assert not backend.ran & wrong
        record(tmp_path, Trial("t", winner, Outcome.WRONG, reason="planted"))
        wrong.add(expected)
    (row,) = simulate([task("t")], tmp_path, Podium()).problems
    assert (row.status, row.failures) == (Status.DEFAULT_KEPT, {"wrong": 3})
    assert "planted" in row.reason


def test_a_later_timing_does_not_bring_a_wrong_winner_back(tmp_path):
    first = winner_of(tmp_path)
    record(tmp_path, Trial("t", first, Outcome.WRONG), Trial("t", first, Outcome.OK, 50.0, 100.0))
    assert winner_of(tmp_path).values == {"x": 2}
    assert winner_of(tmp_path, backend := Podium()).values == {"x": 2}
    assert not backend.ran


class TwoFast(Gpu):
    def true_us(self, task, candidate, regime):
        second = candidate != DEFAULT and candidate.values["x"] == FAST + 1
        return 0.9 * self.default_us(task) if second else super().true_us(task, candidate, regime)


@pytest.mark.parametrize("library", [{}, {"cublaslt": "another"}])
def test_verify_retires_a_range_that_is_wrong_on_an_equal_device_and_tune_replaces_it(tmp_path, library):
    tasks = layer(range(129, 257))
    write_results(tmp_path, result := tune(tasks, tmp_path, TwoFast()))
    gpu = TwoFast(wrong=[256])
    gpu.device = replace(gpu.device, versions=library)
    found = retire_wrong(tmp_path, result, recheck(tmp_path, result, VirtualPool([gpu]), (), math.inf, False))
    assert not found.holds
    assert read_results(tmp_path).count(Status.IMPROVED) == (len(tasks) if library else 0)
    again = tune(tasks, tmp_path, TwoFast())
    assert {row.winner.params["x"] for row in again.problems} == {FAST if library else FAST + 1}
