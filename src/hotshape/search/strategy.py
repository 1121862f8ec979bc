"""The seam for search strategies, and their registry."""

import importlib
from typing import Protocol

from hotshape.errors import InputError
from hotshape.space import Config, Space

DEFAULT_STRATEGY = "random_sample"
_STRATEGIES = {"random_sample": "hotshape.search.random_sample:RandomSample"}


class Strategy(Protocol):
    """Built from a space and a seed, which fixes all that it will propose given the same answers."""

    def ask(self, count: int) -> list[Config]:
        """Up to `count` configurations never asked or told before; none only if the space is spent.

        It may be called again before the answers are in.
        """

    def tell(self, config: Config, time: float | None, cost_s: float) -> None:
        """`time` is in any one unit, and None for a failure. The configuration need not have been asked."""


def check_strategy(name: str | None) -> None:
    if name is not None and name not in _STRATEGIES:
        raise InputError(f"There is no strategy {name!r}; choose from {', '.join(sorted(_STRATEGIES))}.")


def make_strategy(name: str | None, space: Space, seed: int) -> Strategy:
    check_strategy(name)
    module, _, factory = _STRATEGIES[name or DEFAULT_STRATEGY].partition(":")
    strategy: Strategy = getattr(importlib.import_module(module), factory)(space, seed)
    return strategy
