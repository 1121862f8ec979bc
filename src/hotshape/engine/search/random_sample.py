"""Uniform draws without repeats: the baseline that every other strategy has to beat."""

from collections.abc import Iterable

from hotshape.engine.search.grid_strategy import GridStrategy


class RandomSample(GridStrategy):
    def propose(self, count: int) -> Iterable[int]:
        return self.random_keys(count)
