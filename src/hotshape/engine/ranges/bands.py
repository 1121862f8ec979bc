"""Which problems share a representative."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from hotshape.records.device import Device
from hotshape.records.problem import Origin, Problem
from hotshape.records.subject import Gemm
from hotshape.records.task import Task
from hotshape.workload.token_groups import group_key, with_tokens

_HANDFUL = 8  # up to this many token counts of a weight are each tuned by themselves
_FEWEST_MEMBERS = 4  # checking a range takes three counts, so a smaller band would save nothing
_SMALLEST_TILE = 8
_OWN_SHARE = 0.02  # of the workload's time, from which a count that stands out is a representative
_DOMINANT_SHARE = 0.25  # of a band's time

Group = dict[int, Task]  # by rising token count


class RangeRules(Protocol):
    """What a back end says about its winners."""

    token_ranges: bool

    def may_serve_a_range(self, plan: dict[str, Any], problem: Problem, device: Device) -> bool: ...

    def without_binaries(self, plan: dict[str, Any]) -> dict[str, Any]: ...


class Band(NamedTuple):
    """Neighbouring token counts of one weight. Bands of one group never interleave."""

    members: Group
    weights: dict[int, float]  # each member's estimated time in the workload
    representative: int

    @property
    def axis(self) -> str:
        return self.gemm.problem.token_axis

    @property
    def gemm(self) -> Gemm:
        return self.members[self.representative].gemm

    @property
    def weight(self) -> float:
        return sum(self.weights.values())

    def weighted_task(self) -> Task:
        """The representative, with as many calls as take the whole band's time."""
        task = self.members[self.representative]
        return replace(task, calls=task.calls * self.weight / self.weights[self.representative])

    def task_at(self, tokens: int) -> Task:
        """For a count that is not in the workload, the default is the library's own choice."""
        if tokens in self.members:
            return self.members[tokens]
        gemm = self.gemm
        return Task.of(Gemm(with_tokens(gemm.problem, tokens), replace(gemm.origin, algorithm=())), 0)


def crowded_groups(tasks: Iterable[Task]) -> list[Group]:
    """The groups with more than a handful of token counts.

    Where a weight is called in several ways, only the busiest is grouped: the defaults differ, and a
    second set of ranges would overlap the first.
    """
    ways: dict[Problem, dict[Origin, Group]] = defaultdict(lambda: defaultdict(dict))
    gemms = (task for task in tasks if task.calls > 0 and isinstance(task.subject, Gemm))
    for task in sorted(gemms, key=lambda task: -task.calls):
        gemm = task.gemm
        group = ways[group_key(gemm.problem)][replace(gemm.origin, algorithm=())]
        group.setdefault(gemm.problem.tokens, task)
    busiest = (
        max(groups.values(), key=lambda group: sum(task.calls * task.flops for task in group.values()))
        for groups in ways.values()
    )
    return [dict(sorted(group.items())) for group in busiest if len(group) > _HANDFUL]


def bands_of(groups: Iterable[Group], tasks: Sequence[Task], call_us: Callable[[Task], float]) -> list[Band]:
    """A band lies within an octave that ends on a power of two, as tiles and their best use do."""
    own_us = _OWN_SHARE * sum(task.calls * call_us(task) for task in tasks)
    bands = []
    for group in groups:
        for _, octave in itertools.groupby(group, lambda t: (max(t, _SMALLEST_TILE) - 1).bit_length()):
            weights = {t: group[t].calls * call_us(group[t]) for t in octave}
            for representative, counts in _shared_out(weights, own_us):
                if len(counts) >= _FEWEST_MEMBERS:
                    members = {t: group[t] for t in counts}
                    bands.append(Band(members, {t: weights[t] for t in counts}, representative))
    return bands


def weighted_median(weights: dict[int, float]) -> int:
    half = sum(weights.values()) / 2
    sums = itertools.accumulate(weights.values())
    return next(tokens for tokens, below in zip(weights, sums, strict=True) if below >= half)


def _shared_out(weights: dict[int, float], own_us: float) -> Iterator[tuple[int, list[int]]]:
    """Each representative with the counts that are nearest to it."""
    heavy = _DOMINANT_SHARE * sum(weights.values())
    chosen = [t for t, weight in weights.items() if weight >= own_us and _stands_out(t, weights)]
    if not chosen:
        heaviest = max(weights, key=weights.__getitem__)
        chosen = [heaviest if weights[heaviest] >= heavy else weighted_median(weights)]
    for representative, counts in itertools.groupby(weights, lambda t: min(chosen, key=lambda c: abs(c - t))):
        yield representative, list(counts)


def _stands_out(tokens: int, weights: dict[int, float]) -> bool:
    """Whether a count is isolated, or twice as heavy as is usual in its band.

    Close counts of like weight are better served by one range, which also covers those between them.
    """
    alone = not any(0 < abs(other - tokens) < _SMALLEST_TILE for other in weights)
    return alone or weights[tokens] >= 2 * statistics.median(weights.values())
