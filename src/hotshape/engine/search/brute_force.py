"""Every configuration in turn, starting with the head of the ranking where there is one."""

import itertools
from collections.abc import Iterable

from hotshape.engine.search.grid_strategy import GridStrategy
from hotshape.records.space import Space


class BruteForce(GridStrategy):
    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._order = itertools.chain(map(int, self.grid.leading), self.every_key)

    def propose(self, count: int) -> Iterable[int]:
        return self._order
