"""Annealing with heavy-tailed jumps, and a local search round each new best. Repeats cost nothing."""

import math
from collections.abc import Iterator

import numpy as np

from hotshape.engine.search.grid_strategy import GridStrategy
from hotshape.records.space import Space

_OPENING = 8
_CYCLE = 100  # evaluations from hot to cold, after which it is heated again
_HOTTEST = 0.3  # the loss in log time that is then accepted with a chance of 1/e
_LOCAL_SHARE = 0.6


class DualAnnealing(GridStrategy):
    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._current: int | None = None
        self._best: int | None = None

    @property
    def _heat(self) -> float:
        return 1 / (1 + len(self.times) % _CYCLE / 10)

    def learn(self, key: int, cost_s: float) -> None:
        time = self.times[key]
        if self._best is None or self._current is None or time < self.times[self._best]:
            self._best = self._current = key
        elif time < self.times[self._current] * math.exp(_HOTTEST * self._heat * self.rng.exponential()):
            self._current = key

    def propose(self, count: int) -> Iterator[int]:
        if len(self.times) < _OPENING or self._best is None or self._current is None:
            yield from self.opening(count)
            return
        local, jumps = self._local(self._best), self._jumps(self._current, 16 * count + 32)
        for _ in range(count):
            sources = (local, jumps) if self.rng.random() < _LOCAL_SHARE else (jumps, local)
            unseen = (key for source in sources for key in source if key not in self.seen)
            if (key := next(unseen, None)) is not None:
                yield key

    def _local(self, centre: int) -> Iterator[int]:
        """The neighbours, the nearer ones mostly first."""
        origin = self.grid.array([centre])
        keys = self.grid.neighbours(origin)
        distances = np.abs(self.grid.positions(keys) - self.grid.positions(origin)).sum(axis=1)
        yield from keys[np.argsort(distances * self.rng.exponential(size=len(keys)))].tolist()

    def _jumps(self, centre: int, count: int) -> Iterator[int]:
        lengths = self.grid.lengths
        steps = self.rng.standard_cauchy((count, len(lengths))) * lengths * self._heat / 3
        positions = (self.grid.positions(self.grid.array([centre])) + np.rint(steps)) % lengths
        yield from self.grid.allowed(self.grid.keys(positions.astype(np.intp))).tolist()
