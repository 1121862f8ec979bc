"""The seam for search strategies, and their registry."""

import importlib
from collections.abc import Mapping
from typing import Protocol

from hotshape.errors import InputError
from hotshape.records.space import Config, Space

DEFAULT_STRATEGY = "surrogate"
# The name of a module in this package, and of the class in it.
STRATEGIES = {
    "brute_force": "BruteForce",
    "dual_annealing": "DualAnnealing",
    "genetic_algorithm": "GeneticAlgorithm",
    "random_sample": "RandomSample",
    "surrogate": "Surrogate",
}


class Strategy(Protocol):
    """Built from a space and a seed, which fixes all that it will propose given the same answers."""

    def ask(self, count: int) -> list[Config]:
        """Up to `count` configurations never asked or told before; none only if the space is spent.

        It may be called again before the answers are in.
        """

    def tell(self, config: Config, time: float | None, cost_s: float) -> None:
        """`time` is in any one unit, and None for a failure. The configuration need not have been asked."""

    def advise(self, standings: Mapping[Config, float]) -> None:
        """How configurations did elsewhere, the lowest best; the very best are tried next.

        It replaces earlier advice, may be wrong, and may name configurations outside the space.
        """


def check_strategy(name: str | None) -> None:
    if name is not None and name not in STRATEGIES:
        raise InputError(f"There is no strategy {name!r}; choose from {', '.join(STRATEGIES)}.")


def make_strategy(name: str | None, space: Space, seed: int) -> Strategy:
    check_strategy(name)
    name = name or DEFAULT_STRATEGY
    strategy: Strategy = getattr(importlib.import_module(f"{__package__}.{name}"), STRATEGIES[name])(
        space, seed
    )
    return strategy
