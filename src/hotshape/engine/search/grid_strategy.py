"""What all strategies share: the space, the random generator, and never proposing anything twice."""

import abc
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from hotshape.engine.search.grid import Grid
from hotshape.records.space import Config, Space

_FAVOURITES = 3  # of the advice, tried before anything else


class GridStrategy(abc.ABC):
    def __init__(self, space: Space, seed: int) -> None:
        self.grid = Grid(space)
        self.rng = np.random.default_rng(seed)
        self.seen: set[int] = set()  # asked or told
        self.times: dict[int, float] = {}  # in the order told; infinite for a failure
        self.advised: list[int] = []  # allowed keys that were timed elsewhere, fastest first
        self.every_key: Iterator[int] = (key for chunk in self.grid.walk() for key in chunk.tolist())

    @abc.abstractmethod
    def propose(self, count: int) -> Iterable[int]:
        """Allowed keys, most wanted first. Seen ones are skipped, and random ones make up a shortfall."""

    def ask(self, count: int) -> list[Config]:
        chosen: list[int] = []
        if count > 0 and len(self.grid.lengths) == 0:
            return self.grid.configs(self.grid.array(self._take(self.every_key, 1)))
        for source in (
            lambda _: self.advised[:_FAVOURITES],
            self.propose,
            self.random_keys,
            lambda _: self.every_key,
        ):
            if (missing := count - len(chosen)) > 0:
                chosen += self._take(source(missing), missing)
        return self.grid.configs(self.grid.array(chosen))

    def tell(self, config: Config, time: float | None, cost_s: float) -> None:
        if (key := self.grid.key(config)) is not None:
            self.seen.add(key)
            self.times[key] = time if time is not None and 0 < time < math.inf else math.inf
            self.learn(key, cost_s)

    def learn(self, key: int, cost_s: float) -> None:  # noqa: B027 - `times` is enough for most
        """Called once `times` holds the answer for `key`."""

    def advise(self, standings: Mapping[Config, float]) -> None:
        keys = (self.grid.key(config) for config in sorted(standings, key=standings.__getitem__))
        self.advised = self.grid.allowed(self.grid.array(key for key in keys if key is not None)).tolist()

    def random_keys(self, count: int) -> Iterator[int]:
        for size in (2 * count + 8, 16 * count + 256):
            yield from self.grid.sample(size, self.rng).tolist()

    def opening(self, count: int) -> Iterator[int]:
        """Where to start: the best from elsewhere in turn with the space's own ranking, or else anywhere."""
        leading = self.grid.leading[: len(self.seen) + count].tolist()
        pairs = itertools.zip_longest(self.advised[: max(1, len(self.advised) // 4)], leading)
        yield from (key for pair in pairs for key in pair if key is not None)
        yield from self.random_keys(count)

    def _take(self, keys: Iterable[int], count: int) -> list[int]:
        taken = []
        for key in itertools.islice((key for key in keys if key not in self.seen), count):
            self.seen.add(key)
            taken.append(key)
        return taken
