"""What the default strategy learns from: times, failures, costs, a ranking and advice."""

import itertools
import math
import statistics
import tracemalloc

import numpy as np
import pytest

from hotshape.engine.search.standings import pooled, standings
from hotshape.engine.search.strategy import make_strategy
from hotshape.records.space import Parameter, Space

PARAMETERS = tuple(Parameter(name, tuple(range(1, 11))) for name in "wxyz")
CONFIGS = list(itertools.product(range(1, 11), repeat=4))
SEEDS = range(4)


def bowl(config):
    return 1 + sum(abs(value - ideal) for value, ideal in zip(config, (3, 8, 6, 2), strict=True)) / 10


def search(evaluations, seed, time=bowl, cost_s=lambda _: 0.01, space=None, advice=None, name=None):
    strategy, tried = make_strategy(name, space or Space(PARAMETERS), seed), []
    strategy.advise(advice or {})
    for _ in range(evaluations):
        (config,) = strategy.ask(1)
        strategy.tell(config, time(config), cost_s(config))
        tried.append(config)
    return tried


def mean_best(evaluations, **options):
    return statistics.mean(min(map(bowl, search(evaluations, seed, **options))) for seed in SEEDS)


@pytest.mark.parametrize(
    ("name", "evaluations"), [("surrogate", 60), ("genetic_algorithm", 200), ("dual_annealing", 200)]
)
def test_strategies_that_learn_beat_random_search(name, evaluations):
    assert mean_best(evaluations, name=name) < 1.08 < mean_best(evaluations, name="random_sample")


def test_a_failing_region_is_avoided():
    def time(config):
        return 1.0 + config[1] % 3 / 100 if config[0] <= 4 else None

    later = [config for seed in SEEDS for config in search(60, seed, time)[20:]]
    assert sum(time(config) is None for config in later) < 0.25 * len(later)  # 0.6 of the space fails


def test_of_equally_good_candidates_the_cheap_ones_are_preferred():
    def dear_share(dear_s):
        options = {"time": lambda c: bowl((3, *c[1:])), "cost_s": lambda c: dear_s if c[0] > 5 else 0.01}
        return statistics.mean(c[0] > 5 for seed in SEEDS for c in search(60, seed, **options)[10:])

    assert dear_share(10.0) < 0.6 * dear_share(0.01)


def test_a_build_is_used_for_more_than_one_trial():
    def builds(compiled, seed):
        built = set()

        def cost_s(config):
            new = config[:2] not in built
            built.add(config[:2])
            return 1.0 if new else 0.001

        search(60, seed, cost_s=cost_s, space=Space(PARAMETERS, compiled=compiled))
        return len(built)

    assert sum(builds(("w", "x"), seed) for seed in SEEDS) < 0.8 * sum(builds((), seed) for seed in SEEDS)


def ranked_by(key):
    return Space(PARAMETERS, listed=(np.array(sorted(CONFIGS, key=key), "<u2") - 1).tobytes(), ranked=True)


def test_a_rough_ranking_shortens_the_search_and_a_wrong_one_is_overcome():
    rough = ranked_by(lambda c: bowl((c[0] - 1, c[1] + 1, *c[2:])))
    assert mean_best(15, space=rough) <= 1.1 < mean_best(15)
    assert mean_best(100, space=ranked_by(lambda c: -bowl(c))) <= 1.1


def test_rough_advice_shortens_the_search_and_wrong_advice_is_overcome():
    rough = {c: bowl((c[0] - 1, c[1] + 1, *c[2:])) for c in CONFIGS[::37]}
    assert mean_best(15, advice=standings(rough)) <= 1.15 < mean_best(15)
    assert mean_best(100, advice=standings({c: 1 / bowl(c) for c in CONFIGS})) <= 1.1


def test_each_donors_winner_leads_and_a_failure_comes_last():
    near = standings({"a": 1.0, "b": 1.01, "c": 3.0, "d": math.inf})
    far = standings({"c": 5.0, "b": 5.01, "a": 20.0})
    advice = pooled([(1.0, far), (2.0, near), (9.0, standings({"e": math.inf}))])
    assert sorted(advice, key=advice.get) == ["a", "c", "b", "d"]


def test_many_large_listed_spaces_stay_small_in_memory():
    rows = np.indices((20, 10, 10, 10, 10)).reshape(5, -1).T.astype("<u2")
    parameters = (Parameter("v", tuple(range(20))), *PARAMETERS)
    space = Space(parameters, listed=np.random.default_rng(0).permutation(rows).tobytes(), ranked=True)
    make_strategy(None, space, 0)
    tracemalloc.start()
    strategies = [make_strategy(None, space, seed) for seed in range(5)]
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held_bytes / len(strategies) < len(space.listed) / 10
