"""Choose instances that show every value of every axis, and otherwise lie evenly and far apart."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Instance = Mapping[str, Any]
Rows = NDArray[np.intp]
_COVER_TRIES = 8
_SOLVER_NODES = 500  # a count and not a time, so that every machine gives the same answer
_MOST_SWAPS = 1000
_CHUNK = 2**22  # distances held at once


class Sample(NamedTuple):
    positions: list[int]  # ascending
    method: str
    uncovered: list[str]  # the values that no chosen instance has, as axis=value


class _Axes:
    """The parameters that vary, with each instance's values numbered and placed on [0, 1]."""

    def __init__(self, instances: Sequence[Instance]) -> None:
        self.labels: list[str] = []  # of all axes' values, in one list
        codes, places = [], []
        for name in sorted({name for instance in instances for name in instance}):
            column: list[Any] = [
                json.dumps(v, sort_keys=True) if isinstance(v, list | dict) else v
                for v in (i.get(name) for i in instances)
            ]
            if len(distinct := set(column)) < 2:
                continue
            numeric = all(type(v) in (int, float) and abs(v) < 1e300 for v in distinct)
            values: list[Any] = sorted(distinct, key=lambda v: v if numeric else (str(v), repr(v)))
            numbers = {value: number for number, value in enumerate(values)}
            code = np.array([numbers[value] for value in column])
            line = np.array(values if numeric else range(len(values)), dtype=float)
            places.append(((line - line[0]) / (np.ptp(line) or 1))[code])
            codes.append(code + len(self.labels))
            self.labels += [f"{name}={value}" for value in values]
        self.codes: Rows = np.array(codes, dtype=np.intp).reshape(-1, len(instances)).T
        self.places: NDArray[np.float64] = np.array(places).reshape(-1, len(instances)).T.copy()

    def counts(self, rows: Sequence[int] | Rows) -> Rows:
        return np.bincount(self.codes[rows].ravel(), minlength=len(self.labels))


def sample(instances: Sequence[Instance], budget: int, seed: int) -> Sample:
    """`instances` are distinct. The same arguments give the same sample."""
    if budget >= len(instances):
        return Sample(list(range(len(instances))), "full", [])
    axes, rng = _Axes(instances), np.random.default_rng(seed)
    chosen = _cover(axes, budget, rng)
    if (wanted := budget - len(chosen)) and axes.labels:
        from scipy.stats import qmc  # slow to import, and a set that is taken whole needs none of SciPy

        points = qmc.Sobol(axes.codes.shape[1], seed=rng).random_base2(math.ceil(math.log2(wanted)))[:wanted]
        free = np.setdiff1d(np.arange(len(instances)), chosen)
        chosen += _nearest_by_axis(axes.codes, free, points)
    if budget:
        chosen = _spread(axes, chosen or [0], budget, rng)
    uncovered = [axes.labels[value] for value in np.flatnonzero(axes.counts(chosen) == 0)]
    return Sample(sorted(chosen), "sobol+cover+maximin", uncovered)


def _cover(axes: _Axes, budget: int, rng: np.random.Generator) -> list[int]:
    """At most `budget` instances that have every value between them, or else as many values as were found."""
    # A rare value is worth a little more, since fewer instances can bring it later.
    worth = 1 + 0.5 / axes.counts(np.arange(len(axes.codes)))
    tries = []
    for _ in range(_COVER_TRIES):
        order, missing, chosen = rng.permutation(len(axes.codes)), worth.copy(), list[int]()
        shuffled = axes.codes[order]
        while missing.any() and len(chosen) < budget:
            chosen.append(int(order[np.argmax(missing[shuffled].sum(axis=1))]))
            missing[axes.codes[chosen[-1]]] = 0
        tries.append((np.count_nonzero(missing), chosen))
        if not missing.any():
            return chosen
        worth = 1 + 0.5 * rng.random(len(worth))
    return _exact_cover(axes, budget) or min(tries)[1]


def _exact_cover(axes: _Axes, budget: int) -> list[int] | None:
    """Greedy choices can miss a cover that exists."""
    from scipy import optimize, sparse

    count, width = axes.codes.shape
    if budget <= np.ptp(axes.codes, axis=0).max():  # fewer instances than one axis has values
        return None
    has = sparse.csr_matrix((np.ones(count * width), (axes.codes.ravel(), np.arange(count).repeat(width))))
    found = optimize.milp(
        np.zeros(count),
        constraints=[
            optimize.LinearConstraint(has, lb=1),
            optimize.LinearConstraint(np.ones(count), ub=budget),
        ],
        integrality=np.ones(count),
        bounds=optimize.Bounds(0, 1),
        options={"node_limit": _SOLVER_NODES, "presolve": False},
    )
    return None if found.x is None else np.flatnonzero(found.x > 0.5).tolist()


def _nearest_by_axis(codes: Rows, rows: Rows, points: NDArray[np.float64]) -> list[int]:
    """Each coordinate picks among the values that the ones before it leave feasible. Points may coincide."""
    reached, branches = [], [(0, rows, points)]
    while branches:
        axis, rows, points = branches.pop()
        if len(rows) <= len(points) or axis == codes.shape[1]:
            reached += rows[: len(points)].tolist()
            continue
        column = codes[rows, axis]
        values = np.unique(column)
        picks = (points[:, axis] * len(values)).astype(int)
        branches += [(axis + 1, rows[column == values[p]], points[picks == p]) for p in np.unique(picks)]
    return reached


def _spread(axes: _Axes, start: list[int], budget: int, rng: np.random.Generator) -> list[int]:
    """Fill up with the farthest instances, then swap crowded ones for farther, keeping every value."""
    from scipy.spatial.distance import cdist

    others = np.setdiff1d(np.arange(len(axes.codes)), start)
    pool = np.concatenate([start, rng.permutation(others)[: 2 * budget + 2000]]).astype(np.intp)
    places, chosen, counts = axes.places[pool], np.arange(len(pool)) < len(start), axes.counts(start)
    # For each of the pool: the nearest other instance that is chosen, and how far it is.
    nearest, gap = np.zeros(len(pool), dtype=np.intp), np.zeros(len(pool))

    def measure(members: Rows) -> None:
        taken = np.flatnonzero(chosen)
        for part in np.array_split(members, len(members) * len(taken) // _CHUNK + 1):
            distances = cdist(places[part], places[taken], "cityblock")
            distances[part[:, None] == taken] = np.inf
            nearest[part], gap[part] = taken[distances.argmin(axis=1)], distances.min(axis=1)

    def add(member: int) -> None:
        chosen[member] = True
        counts[axes.codes[pool[member]]] += 1
        distances = cdist(places[[member]], places, "cityblock")[0]
        distances[member] = np.inf
        nearest[distances < gap] = member
        np.minimum(gap, distances, out=gap)

    def farthest() -> int:
        return int(np.where(chosen, -1, gap).argmax())

    measure(np.arange(len(pool)))
    for _ in range(budget - len(start)):
        add(farthest())
    for _ in range(min(budget, _MOST_SWAPS)):
        spare = np.flatnonzero(chosen)
        spare = spare[(counts[axes.codes[pool[spare]]] > 1).all(axis=1)]
        if not len(spare) or gap[better := farthest()] <= gap[crowded := spare[gap[spare].argmin()]] + 1e-9:
            break
        add(better)
        chosen[crowded] = False
        counts[axes.codes[pool[crowded]]] -= 1
        measure(np.flatnonzero(nearest == crowded))
    return [int(row) for row in pool[chosen]]
