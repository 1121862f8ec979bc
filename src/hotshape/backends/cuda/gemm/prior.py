"""Which of cuBLASLt's configurations to try first: small networks that scripts/learn_prior.py trains.

Their inputs say how a configuration fits the problem and the GPU, so they carry over to other shapes.
"""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from hotshape.errors import InputError
from hotshape.records.problem import Problem
from hotshape.support.files import write_whole

Columns = Mapping[str, NDArray[np.integer]]
Floats = NDArray[np.floating[Any]]

SHIPPED = Path(__file__).with_name("prior.json")
VERSION = 1  # of the file, and of the meaning of `Fit.features`
_KERNELS_JUDGED, _SHORTLIST = 12_000, 16_000  # the rows that the networks judge, in their two rounds
_REPEAT_PENALTY = 0.1
_UNJUDGED_SLOWNESS = 10  # log2, which puts a kernel behind all that were judged
_KNOWN_ALGORITHM, _KNOWN_OPTIONS = 66, 8  # each algorithm gives its custom options its own meaning

# An H100's rates for each SM. Only their ratios matter, and the networks correct them.
_FLOPS_PER_US = 12e6  # for one-byte inputs
_MEMORY_BYTES_PER_US = 23e3
_CACHE_BYTES_PER_US = 60e3
_LAUNCH_US = 2.0


class Fit:
    """How configurations divide a problem among the SMs, and a rough time for each."""

    def __init__(self, problem: Problem, sm_count: int, columns: Columns) -> None:
        self._problem, self._columns = problem, columns
        m, n, k, batch = (float(size) for size in (problem.m, problem.n, problem.k, problem.batch))
        self._sms = max(1, min(sm_count, problem.sm_count_target or sm_count))
        self._tile_m, self._tile_n, self._tile_k = (self._size(f"tile_{axis}", 32) for axis in "mnk")
        self._cluster_m, self._cluster_n = self._size("cluster_m", 1), self._size("cluster_n", 1)
        self._splits = self._size("split_k", 1)
        self._tiles_m, self._tiles_n = np.ceil(m / self._tile_m), np.ceil(n / self._tile_n)
        self._grid_m = np.ceil(self._tiles_m / self._cluster_m) * self._cluster_m
        self._grid_n = np.ceil(self._tiles_n / self._cluster_n) * self._cluster_n
        self._blocks = self._grid_m * self._grid_n * self._splits * batch
        cluster = self._cluster_m * self._cluster_n
        self._waves = np.ceil(self._blocks / (np.maximum(np.floor(self._sms / cluster), 1) * cluster))
        self._steps = np.ceil(k / (self._splits * self._tile_k))

        element_bytes = problem.a.extent_bytes / problem.a.extent
        depth = self._waves * self._steps * self._tile_k
        self._multiply_us = depth * self._tile_m * self._tile_n * (2 * element_bytes / _FLOPS_PER_US)
        edges = np.minimum(self._tile_m, m) + np.minimum(self._tile_n, n)
        self._load_us = depth * edges * (element_bytes / _CACHE_BYTES_PER_US)
        memory_rate = _MEMORY_BYTES_PER_US * self._sms
        self._reduce_us = (self._splits > 1) * (_LAUNCH_US + self._splits * (4 * m * n * batch / memory_rate))
        self._memory_us = problem.data_bytes / memory_rate
        self._arithmetic_us = problem.flops * element_bytes / (_FLOPS_PER_US * self._sms)
        self._floor_us = max(self._memory_us, self._arithmetic_us) + _LAUNCH_US
        self._aligned = all(x.ld * element_bytes % 16 == 0 for x in (problem.a, problem.b, problem.d))

    def rough_slowness(self) -> Floats:
        """log2 of the estimated time over the roofline's."""
        busy_us = np.maximum(np.maximum(self._multiply_us, self._load_us), self._memory_us)
        return np.asarray(np.log2((busy_us + self._reduce_us + _LAUNCH_US) / self._floor_us))

    def features(self) -> Floats:
        """A row for each feature. NaN stands for what is not known."""
        problem, columns = self._problem, self._columns
        tiles = self._tiles_m * self._tiles_n * self._splits * float(problem.batch)
        known = (columns["id"] == _KNOWN_ALGORITHM) & (columns["custom"] < _KNOWN_OPTIONS)
        scales = [
            *(self._tile_m, self._tile_n, self._tile_k, self._tile_m * self._tile_n),
            *(self._cluster_m, self._cluster_n, self._cluster_m * self._cluster_n, self._splits),
            *(self._blocks / self._sms, self._waves, self._steps),
            *(self._tiles_m * self._tile_m / problem.m, self._tiles_n * self._tile_n / problem.n),
            *(self._grid_m / self._tiles_m, self._grid_n / self._tiles_n),
            *(self._multiply_us / self._floor_us, self._load_us / self._floor_us),
            *(1 + self._reduce_us / self._floor_us, self._arithmetic_us / self._memory_us, self._floor_us),
        ]
        plain = [
            self.rough_slowness(),
            *(self._blocks / (self._waves * self._sms), tiles / (self._waves * self._sms)),
            *(columns[name] % size == 0 for name in ("tile_m", "tile_n") for size in (16, 64, 128)),
            *(np.where(known, (columns["custom"] >> bit) & 1, np.nan) for bit in range(3)),
            *(self._splits > 1, self._waves > 1, columns["cluster_m"] > 0, columns["tile_m"] > 0),
            *(problem.trans_a == "T", self._aligned),
        ]
        features = np.empty((len(scales) + len(plain), len(tiles)), np.float32)
        for row, values in zip(features, [*scales, *plain], strict=True):
            row[:] = values
        np.log2(features[: len(scales)], out=features[: len(scales)])
        return features

    def _size(self, name: str, undefined: int) -> Floats:
        values = self._columns[name].astype(np.float32)
        return np.where(values > 0, values, np.float32(undefined))


class Layer(msgspec.Struct, frozen=True):
    weights: list[list[float]]  # a row for each output
    biases: list[float]


class Prior(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    learned_from: list[str]
    # For each feature: the range seen in learning, beyond which nothing is extrapolated, and its scale.
    low: list[float]
    high: list[float]
    mean: list[float]
    deviation: list[float]
    networks: list[list[Layer]]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Prior":
        try:
            prior = msgspec.json.decode(Path(path).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"Cannot read the prior {path}: {error}. Learn it again.") from error
        if prior.version != VERSION:
            raise InputError(f"{path} has format {prior.version}, not {VERSION}; learn it again.")
        return prior

    def save(self, path: Path) -> None:
        write_whole(path, msgspec.json.encode(self) + b"\n")

    def promise(self, problem: Problem, sm_count: int, columns: Columns) -> Floats:
        """A score for each configuration, the highest first to be tried.

        `columns` has an array for each parameter of `Algorithm.candidate`, of up to a few 100,000 rows.
        """
        if not len(columns["id"]):
            return np.zeros(0, np.float32)

        def judge(rows: NDArray[np.intp]) -> Floats:
            chosen = {name: values[rows].astype(np.int64) for name, values in columns.items()}
            # Some algorithms have over a hundred custom options, which would crowd the others out.
            obscure = chosen["custom"] >= _KNOWN_OPTIONS
            return self._predict(Fit(problem, sm_count, chosen).features()) + np.float32(0.3) * obscure

        # Judging every row would take too long, so judge one variant of each kernel, and correct the
        # rough estimates of its other variants by as much.
        rough = Fit(problem, sm_count, columns).rough_slowness()
        rough += np.float32(0.1) * (columns["custom"] >= _KNOWN_OPTIONS)
        rough += np.float32(0.005) * columns["cluster_m"] * columns["cluster_n"].astype(np.float32)
        kernels = _kernels(columns) * 2 + (columns["custom"] & 1)
        order, places = _by_kernel(kernels, rough)
        firsts = order[places == 0]
        best_firsts = _least(rough[firsts], _KERNELS_JUDGED)
        by_kernel = rough[firsts] - rough.min() + np.float32(_UNJUDGED_SLOWNESS)
        by_kernel[best_firsts] = judge(firsts[best_firsts])
        slowness = np.empty_like(rough)
        slowness[order] = (by_kernel - rough[firsts])[np.cumsum(places == 0) - 1] + rough[order]
        rows = _least(slowness, _SHORTLIST)
        judged = judge(rows)
        # Each further variant of a kernel is held back, so that the first trials are not all of one kernel.
        order, places = _by_kernel(kernels[rows] // 2, judged)
        judged[order] += _REPEAT_PENALTY * np.log2(1 + places)
        slowness += judged.max() + 1 - slowness.min()
        slowness[rows] = judged
        return -slowness

    def scaled(self, features: Floats) -> Floats:
        low, high, mean, deviation = np.array(
            [self.low, self.high, self.mean, self.deviation], np.float32
        ).reshape(4, -1, 1)
        scaled: Floats = (np.clip(features, low, high) - mean) / deviation
        scaled[np.isnan(scaled)] = 0
        return scaled

    def _predict(self, features: Floats) -> Floats:
        scaled = self.scaled(features)
        total = np.zeros(features.shape[1], np.float32)
        for layers in self.networks:
            signal = scaled
            for layer in layers:
                signal = np.array(layer.weights, np.float32) @ signal
                signal += np.array(layer.biases, np.float32)[:, None]
                if layer is not layers[-1]:
                    np.maximum(signal, 0, out=signal)
            total += signal[0]
        return total / len(self.networks)


def promise(problem: Problem, sm_count: int, columns: Columns) -> Floats:
    """`Prior.promise` of the prior that ships."""
    return _shipped().promise(problem, sm_count, columns)


@functools.cache
def _shipped() -> Prior:
    return Prior.load(SHIPPED)


def _least(values: Floats, count: int) -> NDArray[np.intp]:
    return np.argpartition(values, count)[:count] if len(values) > count else np.arange(len(values))


def _kernels(columns: Columns) -> NDArray[np.int64]:
    """A number that rows share if they differ only in lesser attributes."""
    numbers = np.zeros(len(columns["id"]), np.int64)
    for name in ("id", "tile_m", "tile_n", "split_k"):
        numbers *= int(columns[name].max()) + 1
        numbers += columns[name].astype(np.int64, copy=False)
    return numbers


def _by_kernel(kernels: NDArray[np.int64], slowness: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows ordered by kernel and then by slowness, and the place of each within its kernel."""
    steps = ((slowness - slowness.min()) * 256).clip(0, 4095).astype(np.int64)
    order = np.argsort(kernels * 4096 + steps)
    positions, starts = np.arange(len(order)), np.diff(kernels[order], prepend=-1) != 0
    return order, positions - np.maximum.accumulate(positions * starts)
