"""A space as strategies walk it. A configuration's key has its positions in the value lists as digits."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotshape.engine.search.expression import Columns, Expression
from hotshape.engine.search.key_set import Keys, KeySet, distinct, locate
from hotshape.records.space import Config, Space, Value

Positions = NDArray[np.intp]  # a row for each configuration, and a column for each parameter

_LISTED_UP_TO = 2**17  # raw combinations
_RANKS_KEPT = 8192  # further down, a ranking says little
_CHUNK = 2**16


class Grid:
    """Raises InputError for a restriction that cannot be worked out."""

    def __init__(self, space: Space) -> None:
        self.parameters = space.parameters
        self.lengths = np.array([len(parameter.values) for parameter in space.parameters], np.intp)
        lengths = self.lengths.tolist()
        self._dtype = np.dtype(np.int64 if math.prod(lengths) < 2**62 else object)
        self._strides = self.array(math.prod(lengths[axis + 1 :]) for axis in range(len(lengths)))
        self._places = [{value: i for i, value in enumerate(p.values)} for p in space.parameters]
        self._columns = [_column(parameter.values) for parameter in space.parameters]
        self._restrictions = [Expression(text, space.names) for text in space.restrictions]
        self._steps = self._plan_steps(space.names)

        self._listed: KeySet | None = None
        self.leading = self.array([])  # the most promising keys in order, if the space is ranked
        if space.listed is not None and lengths:
            rows = np.frombuffer(space.listed, "<u2").reshape(-1, len(lengths))
            keys = self.keys(rows[self._satisfy(rows, self._restrictions)] if self._restrictions else rows)
            self._listed = KeySet(keys)
            self.leading = keys[: _RANKS_KEPT if space.ranked else 0].copy()
        elif math.prod(lengths) <= _LISTED_UP_TO:
            self._listed = KeySet(np.concatenate([self.array([]), *self.walk()]))
        self._ranks = np.argsort(self.leading, kind="stable").astype(np.uint16)

    @property
    def size(self) -> float:
        """The number of allowed configurations; infinite if they are too many to list."""
        return math.inf if self._listed is None else len(self._listed)

    def array(self, keys: Iterable[int]) -> Keys:
        return np.array(list(keys), self._dtype)

    def key(self, config: Config) -> int | None:
        """None if a value is not in its parameter's list."""
        key = 0
        for value, places, parameter in zip(config, self._places, self.parameters, strict=True):
            if value not in places:
                return None
            key = key * len(parameter.values) + places[value]
        return key

    def configs(self, keys: Keys) -> list[Config]:
        rows = self.positions(keys).tolist()
        return [tuple(p.values[i] for p, i in zip(self.parameters, row, strict=True)) for row in rows]

    def keys(self, positions: NDArray[np.integer]) -> Keys:
        return np.asarray(np.einsum("ij,j->i", positions, self._strides), self._dtype)

    def positions(self, keys: Keys) -> Positions:
        return np.asarray(keys[:, None] // self._strides % self.lengths, np.intp)

    def columns(self, positions: NDArray[np.integer], names: set[str]) -> Columns:
        return {
            parameter.name: self._columns[axis][positions[:, axis]]
            for axis, parameter in enumerate(self.parameters)
            if parameter.name in names
        }

    def allowed(self, keys: Keys) -> Keys:
        """Those of `keys` that are in the space, in their order."""
        if self._listed is None:
            return keys[self._satisfy(self.positions(keys), self._restrictions)]
        return keys[locate(self._listed.ordered, keys)[1]]

    def ranks(self, keys: Keys) -> NDArray[np.integer]:
        places, found = locate(self.leading[self._ranks], keys)
        return np.where(found, self._ranks[places], 2 * _RANKS_KEPT)

    def neighbours(self, keys: Keys) -> Keys:
        """The allowed configurations that differ from one of `keys` in at most one parameter."""
        axes = np.repeat(np.arange(len(self.lengths)), self.lengths)
        places = np.arange(len(axes)) - np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)
        moved = keys[:, None] + (places - self.positions(keys)[:, axes]) * self._strides[axes]
        return self.allowed(distinct(moved.ravel()))

    def sample(self, count: int, rng: np.random.Generator) -> Keys:
        """Up to `count` allowed keys, perhaps with repeats; none does not prove that there are none."""
        if self._listed is not None:
            return self._listed.ordered[rng.integers(len(self._listed) or 1, size=count * bool(self._listed))]
        # Rows that a restriction removes are replaced by copies of the others, so tight ones do no harm.
        width = max(4 * count, 2048)
        rows = np.zeros((width, len(self.lengths)), np.intp)
        for axis, due in self._steps:
            if not len(rows) or not self.lengths[axis]:
                return self.array([])
            if len(rows) < width:
                rows = rows[rng.integers(len(rows), size=width)]
            rows[:, axis] = rng.integers(self.lengths[axis], size=width)
            rows = rows[self._satisfy(rows, due)]
        return self.keys(rows[:count])

    def walk(self) -> Iterator[Keys]:
        """Every allowed key once, a chunk at a time."""
        if self._listed is None:
            yield from self._complete(np.zeros((1, len(self.lengths)), np.uint32), 0)
        else:
            for start in range(0, len(self._listed), 1024):
                yield self._listed.ordered[start : start + 1024].copy()

    def _complete(self, rows: NDArray[np.integer], depth: int) -> Iterator[Keys]:
        if depth == len(self._steps):
            yield self.keys(rows)
            return
        axis, due = self._steps[depth]
        length = int(self.lengths[axis])
        step = max(1, _CHUNK // max(1, length) // len(self.lengths))
        for start in range(0, len(rows), step):
            longer = np.repeat(rows[start : start + step], length, axis=0)
            longer[:, axis] = np.arange(len(longer)) % max(1, length)
            yield from self._complete(longer[self._satisfy(longer, due)], depth + 1)

    def _satisfy(self, rows: NDArray[np.integer], restrictions: list[Expression]) -> NDArray[np.bool_]:
        holds = np.ones(len(rows), bool)
        for restriction in restrictions:
            holds &= np.abs(restriction(self.columns(rows, restriction.names), len(rows))) > 0
        return holds

    def _plan_steps(self, names: tuple[str, ...]) -> list[tuple[int, list[Expression]]]:
        """An order in which to choose values, and the restrictions that can be checked after each choice."""
        smallest_first = sorted(self._restrictions, key=lambda restriction: len(restriction.names))
        order = list(dict.fromkeys([*(n for r in smallest_first for n in names if n in r.names), *names]))
        steps: list[tuple[int, list[Expression]]] = [(names.index(name), []) for name in order]
        for restriction in self._restrictions if steps else ():
            steps[max(map(order.index, restriction.names), default=0)][1].append(restriction)
        return steps


def _column(values: tuple[Value, ...]) -> NDArray[Any]:
    return np.array(values, object if any(isinstance(value, str) for value in values) else float)
