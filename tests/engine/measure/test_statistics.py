import numpy as np
import pytest
from scipy import stats

from hotshape.engine.measure.statistics import compare, refusal, t_quantile


def test_t_quantile_agrees_with_scipy():
    for degrees in (*range(1, 101), 1000):
        assert t_quantile(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=3e-4)


def test_the_interval_is_that_of_a_paired_t_test_on_the_logs():
    rounds = np.random.default_rng(0).lognormal([4.0, 3.9], 0.05, (12, 2))
    expected = stats.ttest_rel(*np.log(rounds).T).confidence_interval()
    assert compare(rounds.tolist()).speedup_ci == pytest.approx(np.exp(expected), rel=1e-5)


def test_a_gain_just_short_of_the_least_is_not_shown_as_reaching_it():
    comparison = compare([(1.0098, 1.0), (1.0099, 1.0)] * 4)
    assert refusal(comparison, 0.01) == "its speed-up, 1.009, is below the least gain of 1.0%"
