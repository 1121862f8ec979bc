"""Configurations as points, so that near ones are likely to take a similar time. Names play no part."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotshape.engine.search.expression import Expression
from hotshape.engine.search.grid import Grid, Positions
from hotshape.engine.search.key_set import Keys
from hotshape.records.space import Space, Value

Floats = NDArray[np.floating[Any]]

_CODE_LENGTH = 12
_MOST_PRODUCTS = 6
# How much each kind of difference is taken to matter before anything is learned.
_SCALE, _DERIVED, _CHOICE, _POWER_OF_TWO, _IDENTITY = 1.0, 0.5, 0.3, 0.15, 0.1


class Encoding:
    """Coordinates come in groups, and a model learns how much each group matters."""

    def __init__(self, space: Space, grid: Grid, rng: np.random.Generator) -> None:
        self._grid = grid
        self._tables: dict[int, Floats] = {}
        groups: list[tuple[int, float]] = []  # the width of each, and its weight before any learning
        sizes = []
        for axis, parameter in enumerate(space.parameters):
            if len(parameter.values) > 1:
                views = _views(parameter.values, rng)
                self._tables[axis] = np.hstack([view for view, _ in views]).astype(np.float32)
                groups += [(view.shape[1], weight) for view, weight in views]
                sizes += [axis] * _is_size(parameter.values)
        self._expressions = [Expression(text, space.names) for text in space.features]
        # If no features are given: threads, registers and memory usually go with products of two sizes.
        pairs = [] if space.features else list(itertools.combinations(sizes, 2))
        self._pairs = pairs if len(pairs) <= _MOST_PRODUCTS else []
        self._values = {axis: np.array(space.parameters[axis].values, float) for axis in sizes}
        derived = self._derived(grid.positions(np.concatenate([grid.leading[:256], grid.sample(256, rng)])))
        self._centre = derived.mean(axis=0) if len(derived) else 0.0
        self._range = 3.5 * derived.std(axis=0) + 1e-3 if len(derived) else 1.0
        groups += [(1, _DERIVED)] * derived.shape[1]
        self.groups = np.repeat(np.arange(len(groups)), [width for width, _ in groups])
        self.weights = np.array([weight for _, weight in groups])

    def points(self, keys: Keys) -> Floats:
        positions = self._grid.positions(keys)
        derived = ((self._derived(positions) - self._centre) / self._range).clip(-2, 2)
        plain = [table[positions[:, axis]] for axis, table in self._tables.items()]
        return np.concatenate([*plain, derived], axis=1, dtype=np.float32)

    def _derived(self, positions: Positions) -> Floats:
        rows = len(positions)
        columns = [each(self._grid.columns(positions, each.names), rows) for each in self._expressions]
        columns += [
            self._values[a][positions[:, a]] * self._values[b][positions[:, b]] for a, b in self._pairs
        ]
        values = np.array(columns).reshape(len(columns), rows).T
        # A logarithm that can take zero and less.
        return np.asarray(np.arcsinh(2 * np.where(np.isfinite(values), values, 0)))


def _is_size(values: tuple[Value, ...]) -> bool:
    return len(values) > 2 and all(isinstance(value, int) and 0 < value < 2**62 for value in values)


def _views(values: tuple[Value, ...], rng: np.random.Generator) -> list[tuple[Floats, float]]:
    """Ways in which two values can be alike, each with a row for every value, and with its weight."""
    count = len(values)
    if count == 2:
        return [(np.array([[0.0], [1.0]]), _CHOICE)]
    # Different values are about 1 apart, which a short random code achieves for a long list.
    code = rng.choice([-1, 1], (count, _CODE_LENGTH)) / _CODE_LENGTH**0.5
    identity = (np.eye(count) if count <= _CODE_LENGTH else code) / 2**0.5
    if any(isinstance(value, str) for value in values):
        return [(identity, _CHOICE)]
    numbers = np.nan_to_num(np.array(values, float)).clip(-1e30, 1e30)
    order = np.argsort(np.argsort(numbers)) / (count - 1)
    size = np.arcsinh(2 * numbers)
    scale = (order + (size - size.min()) / (np.ptp(size) or 1)) / 2
    views = [(scale[:, None], _SCALE), (identity, _IDENTITY)]
    if _is_size(values):
        powers_of_two = np.array([[int(value).bit_count() == 1] for value in values], float)
        views += [(powers_of_two, _POWER_OF_TWO)] * bool(np.ptp(powers_of_two))
    return views
