"""A Gaussian process for a few hundred points. It is NumPy alone: importing more would cost a second."""

import numpy as np
from numpy.typing import NDArray

from hotshape.engine.search.encoding import Floats

_WEIGHT_SPREAD = 1.2  # of a log weight about its starting value
_NOISE = 0.03  # as a share of the variance, to start with
_STEP = 0.3
_TREND_SPREAD = 0.5  # of a trend's coefficient about 1


class Covariance:
    """Matérn 3/2, with a weight for each group of coordinates."""

    def __init__(self, groups: NDArray[np.intp], weights: Floats) -> None:
        self._groups = groups
        self._start = np.log([*weights, _NOISE])
        self._logs = self._start.copy()

    @property
    def noise(self) -> float:
        return float(np.exp(self._logs[-1])) + 1e-3

    def __call__(self, a: Floats, b: Floats) -> Floats:
        distance = self._distance(a, b)
        decay = np.exp(-distance)
        distance += 1
        distance *= decay
        return distance

    def adapt(self, points: Floats, trends: Floats, values: Floats, steps: int) -> None:
        """Move the weights and the noise towards those that make `values` likeliest."""
        residuals, fixed = values - trends.sum(axis=1), trend_covariance(trends, trends)
        for _ in range(steps):
            distance = self._distance(points, points)
            decay = np.exp(-distance)
            inverse = np.linalg.inv((1 + distance) * decay + fixed + self.noise * np.eye(len(points)))
            alpha = inverse @ residuals
            slope = (np.outer(alpha, alpha) / _amplitude(residuals, alpha) - inverse) / 2
            pull = slope * decay
            by_coordinate = -3 * (pull.sum(axis=1) @ points**2 - (points * (pull @ points)).sum(axis=0))
            by_group = np.bincount(self._groups, by_coordinate, len(self._logs) - 1)
            gradient = np.append(by_group, np.trace(slope)) * np.exp(self._logs)
            gradient -= (self._logs - self._start) / _WEIGHT_SPREAD**2
            self._logs += _STEP * np.tanh(gradient)

    def _distance(self, a: Floats, b: Floats) -> Floats:
        scale = np.sqrt(3 * np.exp(self._logs[self._groups])).astype(np.float32)
        a, b = a * scale, b * scale
        squares: Floats = a @ (-2 * b).T
        squares += np.einsum("ij,ij->i", a, a)[:, None]
        squares += np.einsum("ij,ij->i", b, b)
        return np.sqrt(np.abs(squares, out=squares), out=squares)


class Posterior:
    """`trends` has a column for each outside opinion of the values; the data decide its weight."""

    def __init__(self, kernel: Covariance, points: Floats, trends: Floats, values: Floats) -> None:
        self._kernel, self._points, self._trends = kernel, points, trends
        covariance = self._covariance(points, trends, points, trends) + kernel.noise * np.eye(len(points))
        try:
            lower = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:  # rounding can outweigh the noise where points almost coincide
            lower = np.linalg.cholesky(
                covariance - 2 * np.linalg.eigvalsh(covariance)[0] * np.eye(len(points))
            )
        root = np.linalg.inv(lower)
        residuals = values - trends.sum(axis=1)
        self._root, self._whitened = root.astype(np.float32), root @ residuals
        self.amplitude = _amplitude(self._whitened, self._whitened)

    def predict(self, points: Floats, trends: Floats) -> tuple[Floats, Floats, Floats]:
        """Means, variances in units of `amplitude`, and the factors that `covariance` takes."""
        factors = self._covariance(points, trends, self._points, self._trends) @ self._root.T
        mean = trends.sum(axis=1) + factors @ self._whitened.astype(np.float32)
        prior = 2 + _TREND_SPREAD**2 * (trends**2).sum(axis=1)
        return mean, prior - np.einsum("ij,ij->i", factors, factors), factors

    def covariance(self, points: Floats, trends: Floats, factors: Floats) -> Floats:
        return self._covariance(points, trends, points, trends) - factors @ factors.T

    def _covariance(self, a: Floats, trends_a: Floats, b: Floats, trends_b: Floats) -> Floats:
        covariance = self._kernel(a, b)
        covariance += trend_covariance(trends_a, trends_b)
        return covariance


def trend_covariance(a: Floats, b: Floats) -> Floats | float:
    """Of an unknown constant, and of unknown multiples of the trends."""
    return 1 + (_TREND_SPREAD**2 * a) @ b.T if a.shape[1] else 1.0


def _amplitude(residuals: Floats, alpha: Floats) -> float:
    """The likeliest variance, drawn towards 1 while there are few values."""
    return float(residuals @ alpha + 3) / (len(residuals) + 3)
