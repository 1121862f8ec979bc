"""Uniform draws from a listed space, or its rows in order where they are ranked."""

import itertools

import numpy as np

from hotshape.space import Config, Space


class RandomSample:
    def __init__(self, space: Space, seed: int) -> None:
        assert space.listed is not None
        rows = np.frombuffer(space.listed, "<u2").reshape(-1, len(space.parameters))
        order = range(len(rows)) if space.ranked else np.random.default_rng(seed).permutation(len(rows))
        self._seen: set[Config] = set()
        configs = (
            tuple(p.values[i] for p, i in zip(space.parameters, rows[row], strict=True)) for row in order
        )
        self._unseen = (config for config in configs if config not in self._seen)

    def ask(self, count: int) -> list[Config]:
        return list(itertools.islice(self._unseen, count))

    def tell(self, config: Config, time: float | None, cost_s: float) -> None:
        self._seen.add(config)
