import math
import random

import pytest
from msgspec.structs import replace

from hotshape.engine.measure.statistics import PairedRounds
from hotshape.records.result import Result, Status, TaskResult, Winner
from hotshape.records.subject import Opaque
from hotshape.records.totals import total_speedup, totalled

WINNER = Winner(family="f", params={}, plan={}, device="d", rounds=8)


def row(**fields):
    return TaskResult(
        **{"subject": Opaque(), "key": "", "label": "", "calls": 1, "status": Status.IMPROVED} | fields
    )


def won(speedup, spread=1.1):
    interval = (speedup / spread, speedup * spread)
    return row(default_us=100, speedup=speedup, speedup_ci=interval, winner=WINNER)


def test_a_problem_that_was_not_timed_counts_at_its_scaled_roofline():
    rows = (replace(won(2), floor_us=25), row(floor_us=25, calls=3), row())
    table = totalled(Result(devices=(), elapsed_s=0, budget_s=0, speedup=1, speedup_ci=(1, 1), problems=rows))
    assert [each.share for each in table.problems] == [0.25, 0.75, None]
    assert table.speedup == pytest.approx(400 / 350)


def test_errors_average_out_only_between_separate_measurements():
    assert total_speedup([won(2)] * 4)[1] == pytest.approx((2 / 1.1, 2 * 1.1))
    speedup, (_, high) = total_speedup([won(2 + n * 1e-9) for n in range(4)])
    assert high / speedup == pytest.approx(math.sqrt(1.1))


def test_paired_rounds_cancel_a_bias_against_whichever_side_goes_first():
    rounds = PairedRounds(100, 80, 12, random.Random(0))
    assert sum(first == 100 for first, _ in rounds.orders) == 6
    assert rounds.compare((1.5 * a, b) for a, b in rounds.orders).speedup == pytest.approx(1.25)
