"""What is promised for a program of which one GEMM takes half, and whose winner is twice as fast."""

import pytest
from msgspec.structs import replace

from hotshape.deploy.forecast import forecast
from hotshape.engine.measure.backend import EAGER, HEATED, SUSTAINED
from hotshape.records.profile import KernelTime, ProblemTime, Profile
from hotshape.records.subject import Gemm
from hotshape.store.result_files import read_results
from tests.backends.cuda.grouped.support import grouped
from tests.backends.cuda.test_run import PLAN, problem, winners


@pytest.fixture
def expected(tmp_path):
    def made(regimes=None, scratch=0, time=(), **fields):
        timing = {"default_us": 50.0, "tuned_us": 25.0, "speedup": 2.0, "other_regimes": regimes}
        folder = winners(
            tmp_path, [problem(), problem(n=9)], plan=PLAN | {"scratch_bytes": scratch}, **timing
        )
        times = {Gemm(problem()).call_key: ProblemTime(**{"calls": 10, "total_us": 500.0, **dict(time)})}
        profile = Profile(
            **{"problems": times, "other": (KernelTime("add", 1, 500.0),), "idle_us": 0, **fields}
        )
        return forecast(replace(read_results(folder), profile=profile))

    return made


@pytest.mark.parametrize(
    ("options", "before_us", "saved_us"),
    [
        ({}, 1000, 250),
        ({"idle_us": 1000}, 2000, 250),
        ({"time": {"hidden_us": 400.0}}, 1000, 50),
        ({"regimes": {SUSTAINED: 1.25}, "at_power_limit": False}, 1000, 250),
        ({"regimes": {SUSTAINED: 1.25}, "at_power_limit": True}, 1000, 100),
        ({"regimes": {SUSTAINED: 1.25}}, 1000, 100),
        ({"regimes": {SUSTAINED: 1.25}, "at_power_limit": False, "other": ()}, 500, 100),
        ({"regimes": {SUSTAINED: 1.25}, "at_power_limit": False, "other": (), "idle_us": 300}, 800, 250),
        ({"regimes": {HEATED: 1.25}, "at_power_limit": False, "other": ()}, 500, 250),
        ({"regimes": {EAGER: 0.9}}, 1000, 0),
        ({"regimes": {EAGER: 0.9}, "time": {"graph_us": 200.0}}, 1000, 100),
        ({"scratch": 2**28, "time": {"graphs": 9}, "free_bytes": 2**34}, 1000, 250),
        ({"scratch": 2**28, "time": {"graphs": 9}, "free_bytes": 2**31}, 1000, 0),
    ],
    ids=str,
)
def test_only_the_saving_that_can_arrive_is_forecast(expected, options, before_us, saved_us):
    found = expected(**options)
    assert found.speedup == pytest.approx(before_us / (before_us - saved_us))
    assert found.interval[0] < found.speedup < found.interval[1]


def test_a_call_that_mostly_waits_in_the_program_gains_little_more_than_the_timer_saw(expected):
    assert 1500 - 1500 / expected(time={"total_us": 1000.0}).speedup < 300


def test_the_interval_holds_both_a_cool_and_a_hot_card(expected):
    low, high = expected(regimes={SUSTAINED: 1.25}, at_power_limit=False).interval
    assert low < 1000 / 900 and high > 1000 / 750


def test_less_is_promised_for_a_grouped_gemm_than_for_a_plain_one(tmp_path):
    table = read_results(winners(tmp_path, [problem()], default_us=50.0, tuned_us=25.0, speedup=2.0))

    def least_saved_us(subject):
        times = {subject.call_key: ProblemTime(calls=10, total_us=500.0)}
        profile = Profile(problems=times, other=(KernelTime("add", 1, 500.0),), idle_us=0)
        rows = (replace(table.problems[0], subject=subject),)
        return 1000 - 1000 / forecast(replace(table, problems=rows, profile=profile)).interval[0]

    assert least_saved_us(Gemm(problem())) == pytest.approx(0.65 * 250, abs=3)
    assert least_saved_us(grouped("forward", 8, 64, 64, 4)) == pytest.approx(0.5 * 250, abs=3)


def test_a_log_gives_no_forecast(tuned):
    assert forecast(read_results(tuned)) is None
