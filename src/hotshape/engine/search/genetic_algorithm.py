"""A steady-state genetic algorithm: the fastest so far breed, so it never waits for a whole generation."""

import heapq
from collections.abc import Iterator

import numpy as np

from hotshape.engine.search.grid_strategy import GridStrategy

_POPULATION = 12
_MUTATIONS = (0.5, 1.0, 2.0, 4.0)  # expected for a child; the next is used if every child was tried before


class GeneticAlgorithm(GridStrategy):
    def propose(self, count: int) -> Iterator[int]:
        if len(self.times) < _POPULATION:
            yield from self.opening(count)
            return
        fittest = heapq.nsmallest(_POPULATION, self.times, key=self.times.__getitem__)
        parents = self.grid.positions(self.grid.array(fittest))
        shape = (8 * count + 16, parents.shape[1])
        for mutations in _MUTATIONS:
            # Each parent wins a tournament of two.
            mothers, fathers = parents[self.rng.integers(len(parents), size=(2, 2, shape[0])).min(axis=0)]
            children = np.where(self.rng.random(shape) < 0.5, mothers, fathers)
            mutated = self.rng.random(shape) < mutations / max(1, int((self.grid.lengths > 1).sum()))
            children = np.where(mutated, self.rng.integers(self.grid.lengths, size=shape), children)
            yield from self.grid.allowed(self.grid.keys(children)).tolist()
