"""The default strategy: model the times, and try what promises the most improvement for its cost."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from hotshape.engine.search.advice import Advice
from hotshape.engine.search.costs import Costs
from hotshape.engine.search.encoding import Encoding, Floats
from hotshape.engine.search.gaussian_process import Covariance, Posterior
from hotshape.engine.search.grid_strategy import GridStrategy
from hotshape.engine.search.key_set import Keys, distinct
from hotshape.records.space import Config, Space

_OPENING = 8  # evaluations before there is a model
_EXPLORING_SHARE = 0.08
_AMBITION = 0.1  # deviations by which a candidate has to beat the best to count as an improvement
_RANK_TREND = 0.4  # deviations for each factor of e in the rank
# These bound the work of a plan, whatever the size of the space and however much has been told.
_FASTEST, _LATEST, _OTHERS = 72, 48, 40  # of the evaluations, for the model
_POOL_PART = 320  # candidates from each source
_SHORTLIST = 160
_LONGEST_PLAN = 64


class Surrogate(GridStrategy):
    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._encoding = Encoding(space, self.grid, self.rng)
        self._kernel = Covariance(self._encoding.groups, self._encoding.weights)
        self._costs = Costs(space, self.grid)
        self._advice: Advice | None = None
        self._planned: deque[int] = deque()
        self._runners_up = self.grid.array([])
        self._adapted_at = 0

    def learn(self, key: int, cost_s: float) -> None:
        self._costs.add(key, cost_s)

    def advise(self, standings: Mapping[Config, float]) -> None:
        with _blas().limit(limits=1):
            self._advice = Advice.of(standings, self.grid, self._encoding, self.rng)
        self.advised = self._advice.fastest.tolist() if self._advice else []

    def propose(self, count: int) -> Iterator[int]:
        guided = bool(self._advice or len(self.grid.leading))
        if len(self.times) < (1 if guided else _OPENING) or min(self.times.values()) == math.inf:
            yield from self.opening(count)
            return
        for missing in range(count, 0, -1):
            if self.rng.random() < _EXPLORING_SHARE:
                yield from itertools.islice((key for key in self._detours() if key not in self.seen), 1)
                continue
            while self._planned and self._planned[0] in self.seen:
                self._planned.popleft()
            if not self._planned:
                # One more answer changes the model less and less, so plans can grow longer.
                length = min(max(missing, 1 + len(self.times) // 30), _LONGEST_PLAN)
                with _blas().limit(limits=1):
                    self._planned.extend(self._plan(length))
            if not self._planned:
                return
            yield self._planned.popleft()

    def _detours(self) -> Iterator[int]:
        """Keys chosen without the model, which may be confidently wrong."""
        if len(self.grid.leading):
            # Every order of magnitude in the ranking gets the same attention.
            ranks = len(self.grid.leading) ** self.rng.random(8) - 1
            yield from self.grid.leading[ranks.astype(np.intp)].tolist()
        yield from self.random_keys(1)

    def _plan(self, length: int) -> list[int]:
        told, times = self.grid.array(self.times), np.array(list(self.times.values()))
        order = np.argsort(times, kind="stable")
        pool = self._pool(told[order[:16]])
        if not len(pool):
            return []
        rows = self._to_learn_from(order)
        known, values = told[rows], _scores(times[rows])
        points = self._encoding.points(known)
        trends = self._trends(known, points)
        centre = trends.mean(axis=0)
        trends -= centre
        if len(told) >= 1.15 * self._adapted_at and len(told) >= _OPENING:
            self._kernel.adapt(points, trends, values, steps=4)
            self._adapted_at = len(told)
        posterior = Posterior(self._kernel, points, trends, values)
        target = float(posterior.predict(points, trends)[0].min()) - _AMBITION

        waiting = self.grid.array(sorted(self.seen - self.times.keys())[:_LONGEST_PLAN])
        keys = np.concatenate([waiting, pool])
        key_points = self._encoding.points(keys)
        key_trends = self._trends(keys, key_points) - centre
        mean, variance, factors = posterior.predict(key_points, key_trends)
        gain = (target - mean) / math.sqrt(posterior.amplitude)
        cheapness = self._costs.cheapness(keys, key_points, known, points)
        worth = _log_improvement(gain, variance) + cheapness
        worth[: len(waiting)] = math.inf
        best = np.argsort(-worth, kind="stable")[: len(waiting) + _SHORTLIST]
        self._runners_up = keys[best]
        if length == 1 and not len(waiting):
            return [int(keys[best[0]])]
        covariance = posterior.covariance(key_points[best], key_trends[best], factors[best])
        picks = _spread_out(gain[best], cheapness[best], covariance, self._kernel.noise, len(waiting), length)
        return [int(key) for key in keys[best[picks]]]

    def _to_learn_from(self, order: NDArray[np.intp]) -> NDArray[np.intp]:
        if len(order) <= _FASTEST + _LATEST + _OTHERS:
            return order
        latest = np.arange(len(order) - _LATEST, len(order))
        others = self.rng.choice(order[_FASTEST:], _OTHERS, replace=False)
        return distinct(np.concatenate([order[:_FASTEST], latest, others]))

    def _pool(self, fastest: Keys) -> Keys:
        """The unseen candidates that are worth scoring."""
        grid = self.grid
        if grid.size <= 3 * _POOL_PART:
            return self._unseen(np.concatenate([fastest[:0], *grid.walk()]))
        # Some parameters can only change together, so single steps are not enough.
        parents = grid.positions(fastest)[self.rng.integers(len(fastest), size=(2, 2 * _POOL_PART))]
        strangers = grid.sample(2 * _POOL_PART, self.rng)
        if len(strangers):
            parents[1, ::2] = grid.positions(self.rng.choice(strangers, _POOL_PART))
        children = np.where(self.rng.random(parents[0].shape) < 0.7, parents[0], parents[1])
        near = grid.neighbours(np.concatenate([fastest[:4], self._runners_up[:4]]))
        reach = len(self.seen) + _POOL_PART
        sources = [
            self._runners_up,
            self.rng.permutation(near),
            grid.allowed(grid.keys(children)),
            grid.leading[:reach],
            grid.array(self.advised[:reach]),
            strangers[: _POOL_PART // 4 if len(grid.leading) else _POOL_PART],
        ]
        return distinct(np.concatenate([self._unseen(source)[:_POOL_PART] for source in sources]))

    def _unseen(self, keys: Keys) -> Keys:
        return self.grid.array(itertools.filterfalse(self.seen.__contains__, keys.tolist()))

    def _trends(self, keys: Keys, points: Floats) -> Floats:
        columns = [self._advice.scores(keys, points)] if self._advice else []
        if len(self.grid.leading):
            columns.append(_RANK_TREND * np.log(4.0 + self.grid.ranks(keys)))
        # The ranking and the advice overlap, so with both each counts for less.
        trends = np.reshape(columns, (len(columns), len(keys))).T / math.sqrt(max(1, len(columns)))
        return np.asarray(trends, np.float32)


@functools.cache
def _blas() -> ThreadpoolController:
    """Its threads gain nothing on matrices this small, and would disturb what is being timed."""
    return ThreadpoolController()


def _scores(times: Floats) -> Floats:
    """Standardised, with differences among the fast stretched. A failure counts as one of the slowest."""
    works = np.isfinite(times)
    gaps = np.log(times / times.min())
    ordered = np.sort(gaps[works])
    gaps[~works] = max(ordered[int(0.9 * len(ordered))], 0.1)
    scores = np.log(gaps + max(0.5 * ordered[len(ordered) // 4], 0.02))
    return np.asarray((scores - scores.mean()) / max(scores.std(), 0.1))


def _log_improvement(gain: Floats, variance: Floats) -> Floats:
    """The expected improvement, by a closed form whose tail is a little heavier than a normal one's."""
    deviation = np.sqrt(np.maximum(variance, 1e-6))
    z = (gain / deviation).astype(float)
    tail = -0.919 - 1.253 * np.abs(z) - 0.33 * z**2
    return np.asarray(np.log(deviation) + np.logaddexp(tail, np.log(np.maximum(z, 1e-300)) - 1e9 * (z <= 0)))


def _spread_out(
    gain: Floats, cheapness: Floats, covariance: Floats, noise: float, waiting: int, count: int
) -> list[int]:
    """Pick `count` rows beyond the first `waiting`. Each pick lessens the doubt about those like it."""
    total = min(waiting + count, len(gain))
    variance, factors = covariance.diagonal().copy(), np.zeros((total, len(gain)), np.float32)
    picks: list[int] = []
    for step in range(total):
        pick = step
        if step >= waiting:
            worth = _log_improvement(gain, variance) + cheapness
            worth[picks] = -math.inf
            pick = int(worth.argmax())
        picks.append(pick)
        column = covariance[pick] - factors[:step, pick] @ factors[:step]
        factors[step] = column / math.sqrt(max(variance[pick], 0) + noise)
        variance -= factors[step] ** 2
    return picks[waiting:]
