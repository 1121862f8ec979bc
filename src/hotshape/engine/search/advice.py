"""What other shapes or devices say about a space, extended to the configurations that they did not try."""

from collections.abc import Mapping

import numpy as np

from hotshape.engine.search.encoding import Encoding, Floats
from hotshape.engine.search.gaussian_process import Covariance
from hotshape.engine.search.grid import Grid
from hotshape.engine.search.key_set import Keys, locate
from hotshape.records.space import Config

_FASTEST, _OTHERS = 48, 80  # advised configurations that the model is fitted to
_TRUST = 0.9  # a donor's standard deviation counts for this much of ours
_MISMATCH = 0.1  # the variance that is put down to noise and to the donors' disagreement


class Advice:
    def __init__(
        self, keys: Keys, standings: Floats, grid: Grid, encoding: Encoding, rng: np.random.Generator
    ) -> None:
        by_standing, by_key = np.argsort(standings, kind="stable"), np.argsort(keys)
        self.fastest = grid.allowed(keys[by_standing])
        scores = _TRUST * (standings - standings.mean()) / max(float(standings.std()), 0.3)
        self._keys, self._scores = keys[by_key], scores[by_key]
        rows = np.concatenate([by_standing[:_FASTEST], rng.permutation(by_standing[_FASTEST:])[:_OTHERS]])
        self._points = encoding.points(keys[rows])
        self._kernel = Covariance(encoding.groups, encoding.weights)
        covariance = self._kernel(self._points, self._points) + _MISMATCH * np.eye(len(rows))
        # Searches dwell where it is fast, so what is far from all their trials is probably slow.
        self._elsewhere = float(scores.mean()) + 0.5
        self._alpha = np.linalg.solve(covariance, scores[rows] - self._elsewhere).astype(np.float32)

    @classmethod
    def of(
        cls, standings: Mapping[Config, float], grid: Grid, encoding: Encoding, rng: np.random.Generator
    ) -> "Advice | None":
        """None if no configuration has a place in the grid."""
        known = {key: value for config, value in standings.items() if (key := grid.key(config)) is not None}
        return cls(grid.array(known), np.array(list(known.values())), grid, encoding, rng) if known else None

    def scores(self, keys: Keys, points: Floats) -> Floats:
        """In about the units of standardised times: the lower, the faster."""
        places, found = locate(self._keys, keys)
        scores: Floats = self._scores[places]
        scores[~found] = self._elsewhere + self._kernel(points[~found], self._points) @ self._alpha
        return scores
