"""What every strategy in the registry must do."""

import itertools
import math

import numpy as np
import pytest

from hotshape.engine.search.strategy import STRATEGIES, make_strategy
from hotshape.records.space import Parameter, Space

pytestmark = pytest.mark.parametrize("name", STRATEGIES)

SMALL = Space(
    (Parameter("x", (1, 2, 4, 8, 16)), Parameter("mode", ("a", "b", "c")), Parameter("on", (False, True))),
    restrictions=("x <= 8 or mode == 'a'",),
    features=("log2(x) / on",),
)
SMALL_CONFIGS = {
    c for c in itertools.product(*(p.values for p in SMALL.parameters)) if c[0] <= 8 or c[1] == "a"
}


def digits(count, *restrictions):
    return Space(tuple(Parameter(f"p{i}", tuple(range(1, 11))) for i in range(count)), restrictions)


def bumpy(config):
    """A time for any configuration, and a failure for some."""
    total = sum((place + 1) * sum(map(ord, str(value))) for place, value in enumerate(config))
    return None if total % 7 == 0 else 1 + total % 13


def run(strategy, evaluations, batch=4, time=bumpy):
    """With one batch always out, as in a real run."""
    tried, out = [], []
    while len(tried) < evaluations and (asked := strategy.ask(batch)):
        assert len(asked) <= batch
        for config in out:
            strategy.tell(config, time(config), 0.01)
        tried, out = tried + asked, asked
    return tried


@pytest.mark.parametrize("time", [bumpy, lambda _: None, lambda _: 1.0], ids=["bumpy", "failing", "flat"])
def test_every_allowed_configuration_comes_exactly_once(name, time):
    tried = run(make_strategy(name, SMALL, 0), math.inf, time=time)
    assert len(tried) == len(SMALL_CONFIGS)
    assert set(tried) == SMALL_CONFIGS


def test_odd_values_and_parameters_without_effect_do_no_harm(name):
    odd = Parameter("odd", (-math.inf, -1.5, 0, 2**70, math.inf))
    space = Space((odd, *digits(3).parameters), features=("1 / odd", "log2(odd)"))
    assert len(set(run(make_strategy(name, space, 0), 320, batch=16, time=lambda c: 10.0 ** c[1]))) == 320


def test_the_same_seed_gives_the_same_run(name):
    first, again, other = (run(make_strategy(name, digits(4), seed), 40) for seed in (1, 1, 2))
    assert first == again
    assert first != other or name == "brute_force"


def test_what_was_told_without_asking_is_not_proposed(name):
    strategy, told = make_strategy(name, SMALL, 0), sorted(SMALL_CONFIGS)[::2]
    for config in [*told, (3, "unknown", True), (16, "b", True)]:
        strategy.tell(config, 2.0, 0.0)
    assert set(run(strategy, math.inf)) == SMALL_CONFIGS - set(told)


@pytest.mark.parametrize("ranked", [False, True])
def test_only_listed_rows_are_proposed_whatever_the_advice(name, ranked):
    rows = np.random.default_rng(0).integers(10, size=(20_000, 6)).astype("<u2")
    space = Space(digits(6).parameters, listed=rows.tobytes(), ranked=ranked)
    strategy = make_strategy(name, space, 0)
    strategy.advise({(i, 1, 1, 1, 1, j): i / j for i in range(1, 13) for j in range(1, 11)})
    tried = run(strategy, 96, batch=16)
    assert len(set(tried)) == 96
    assert set(tried) <= set(map(tuple, (rows + 1).tolist()))


@pytest.mark.parametrize("count", [9, 24])
def test_huge_spaces_with_tight_restrictions_work_unlisted(name, count):
    space = digits(count, "p0 * p8 == 12", "p1 == p2", "p3 + p4 + p5 == 6", "p6 % p7 == 0")
    tried = run(make_strategy(name, space, 0), 32, batch=8)
    assert len(set(tried)) == 32
    assert all(c[0] * c[8] == 12 and c[1] == c[2] and sum(c[3:6]) == 6 and c[6] % c[7] == 0 for c in tried)


def test_a_huge_space_with_few_allowed_configurations_is_spent(name):
    space = digits(9, *(f"p{i} == p{i + 1}" for i in range(8)))
    assert sorted(run(make_strategy(name, space, 0), math.inf)) == [(value,) * 9 for value in range(1, 11)]


@pytest.mark.parametrize(
    ("space", "configs"),
    [
        (Space(()), [()]),
        (Space((Parameter("x", (5,)),)), [(5,)]),
        (Space((Parameter("x", ()),)), []),
        (Space((Parameter("x", (1, 2)),), listed=b"", ranked=True), []),
        (digits(9, "p0 > 10"), []),
    ],
)
def test_degenerate_spaces(name, space, configs):
    assert run(make_strategy(name, space, 0), math.inf) == configs
