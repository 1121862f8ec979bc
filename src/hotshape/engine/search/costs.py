"""What trying a configuration is likely to cost."""

import statistics

import numpy as np

from hotshape.engine.search.encoding import Floats
from hotshape.engine.search.grid import Grid
from hotshape.engine.search.key_set import Keys
from hotshape.records.space import Space

_WEIGHT = 0.5  # below 1, or a search would never leave the cheapest corner
_LEAST_S = 1e-4


class Costs:
    def __init__(self, space: Space, grid: Grid) -> None:
        self._grid = grid
        self._compiled = np.array([name in space.compiled for name in space.names], bool)
        self._run_s: dict[int, float] = {}
        self._first_s: dict[int, float] = {}  # for each build, its dearest trial

    def add(self, key: int, cost_s: float) -> None:
        self._run_s[key] = cost_s = max(cost_s, _LEAST_S)
        if self._compiled.any():
            build = int(self._builds(self._grid.array([key]))[0])
            if build not in self._first_s:
                del self._run_s[key]
            self._first_s[build] = max(cost_s, self._first_s.get(build, 0.0))

    def cheapness(self, keys: Keys, points: Floats, known: Keys, known_points: Floats) -> Floats:
        """A bonus on a log scale for being cheap."""
        logs = np.log([self._run_s.get(key, np.nan) for key in known.tolist()])
        measured = np.sort(logs[~np.isnan(logs)])
        usual = measured[len(measured) // 4] if len(measured) else np.log(_LEAST_S)
        # Failing is quick, but that is no reason to seek it.
        excess = np.nan_to_num(logs - usual).clip(0)
        estimate = np.full(len(keys), usual)
        if excess.max() > 1:
            # A ridge regression of its own, since what makes a trial dear may not matter to the time.
            centre = known_points.mean(axis=0)
            inputs = known_points - centre
            slopes = np.linalg.solve(inputs.T @ inputs + np.eye(len(centre)), inputs.T @ excess)
            estimate += (excess.mean() + (points - centre) @ slopes).clip(0, excess.max())
        if self._first_s and len(measured):
            unbuilt = np.array([build not in self._first_s for build in self._builds(keys).tolist()])
            build = np.log(statistics.median(self._first_s.values()))
            estimate[unbuilt] = np.maximum(estimate[unbuilt], build)
        return np.asarray(-_WEIGHT * estimate)

    def _builds(self, keys: Keys) -> Keys:
        return self._grid.keys(self._grid.positions(keys) * self._compiled)
