"""One grouped GEMM on the GPU: PyTorch's kernel, our candidates, and how each is timed."""

import functools
import itertools
import math
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from hotshape.backends.cuda.device import timer as timing
from hotshape.backends.cuda.device.binaries import Binaries
from hotshape.backends.cuda.device.timer import CudaTimer, TimedCall
from hotshape.backends.cuda.gemm.plans import kernel_fields
from hotshape.backends.cuda.grouped.check import has_same_bits, verify_grouped
from hotshape.backends.cuda.grouped.family import FEW_ROWS, NAME, GroupedFamily
from hotshape.backends.cuda.grouped.operands import GroupedOperands, pytorchs
from hotshape.backends.cuda.grouped.piece.calls import GroupedCall
from hotshape.backends.cuda.grouped.piece.launch import GroupedKernel
from hotshape.engine.measure.backend import COLD, EAGER, SUSTAINED
from hotshape.engine.measure.bench import Bench
from hotshape.records.device import Roofline
from hotshape.records.job import Survey
from hotshape.records.routing import EVEN_ROUTING, LOPSIDED_ROUTING, even_routing, lopsided_routing
from hotshape.records.space import DEFAULT, Candidate
from hotshape.records.subject import GroupedGemm
from hotshape.records.trial import CandidateError, Outcome, Verification

_OTHER_ROUTINGS = {EVEN_ROUTING: even_routing, LOPSIDED_ROUTING: lopsided_routing}
_ROUTING_ROUNDS = 6
_LEAST_EAGER_LAUNCHES = 8
_CLOSE = 0.02


class GroupedResources(NamedTuple):
    """What all benches of one worker share."""

    timer: CudaTimer
    binaries: Binaries
    operands: Callable[[GroupedGemm], GroupedOperands]
    roofline: Roofline
    sm_count: int
    same_bits: bool


class GroupedBench(Bench):
    def __init__(self, resources: GroupedResources, key: str, gemm: GroupedGemm) -> None:
        self._resources, self._key, self._gemm = resources, key, gemm
        self._family = GroupedFamily(gemm, resources.sm_count, resources.roofline)
        # Even a long call needs all its routings: with few groups, one of them can move the gain by a tenth.
        self._floor_us, self._routings = resources.roofline.floor_us(gemm), gemm.group_sizes
        self._default_us: dict[str, float] = {}  # on the other routings
        self._kernels: dict[Candidate, GroupedKernel] = {}
        self._us: dict[Candidate, float] = {}  # the latest time of each candidate that has run
        self._unscreened: set[Candidate] = set()
        if obstacle := self._any_call().obstacle():
            raise CandidateError(Outcome.UNSUPPORTED, obstacle)
        routing = "the captured routing" if gemm.routings else "an assumed uneven routing"
        self.description = f"torch.{'_scaled' * gemm.is_scaled}_grouped_mm, with {routing}"
        self.verify_s = 0.03 + 2e-4 * min(gemm.rows, gemm.groups) + 7 * gemm.flops / 3e13

    def survey(self) -> Survey:
        family, suggestions = self._family.offer()
        self._resources.binaries.prepare(self._family.recipe(_choice(each)) for each in suggestions)
        return Survey(self._key, (family,), suggestions)

    def build(self, candidate: Candidate) -> None:
        if candidate != DEFAULT and candidate not in self._kernels:
            self._unscreened.add(candidate)
            choice = _choice(candidate)
            step = self._family.step(choice)
            binary = self._resources.binaries.get(self._family.recipe(choice))
            self.adopt(candidate, {"steps": [{**step, **kernel_fields(binary)}]})

    def adopt(self, candidate: Candidate, plan: dict[str, Any]) -> None:
        self._kernels[candidate] = GroupedKernel(torch, plan["steps"][0], self._any_call())

    def compiles(self, candidate: Candidate) -> bool:
        binaries = self._resources.binaries
        return candidate.family == NAME and not binaries.is_ready(self._family.recipe(_choice(candidate)))

    def build_ahead(self, candidate: Candidate) -> None:
        self._resources.binaries.get(self._family.recipe(_choice(candidate)))

    def time(self, candidate: Candidate, launches: int, slot: int, regime: str) -> float:
        if candidate in self._unscreened:
            self._screen_on_other_routings(candidate)
        return self._time(candidate, launches, slot, regime)

    def _screen_on_other_routings(self, candidate: Candidate) -> None:
        """Only one finalist is confirmed, so one that would be refused must not push out one that holds.

        That happens where arithmetic counts, since even or large groups suit PyTorch's tiles best.
        """
        for regime in _OTHER_ROUTINGS if self._gemm.rows > FEW_ROWS else ():
            if self._relative_time(candidate, regime) > 1:
                raise CandidateError(Outcome.UNSUPPORTED, f"it loses on {regime}")
        self._unscreened.remove(candidate)

    def _relative_time(self, candidate: Candidate, regime: str) -> float:
        """A close call is timed in pairs with the default, since the clock moves by as much."""
        us = functools.partial(self._time, launches=1, regime=regime)
        if regime not in self._default_us:
            self._default_us[regime] = statistics.median(us(DEFAULT, slot=slot) for slot in range(3))
        ratio = us(candidate, slot=0) / self._default_us[regime]
        if ratio > 1 + _CLOSE:  # one slow sample may be chance
            ratio = us(candidate, slot=1) / self._default_us[regime]
        if abs(ratio - 1) > _CLOSE:
            return ratio
        return statistics.median(us(candidate, slot=slot) / us(DEFAULT, slot=slot) for slot in range(3))

    def _time(self, candidate: Candidate, launches: int, slot: int, regime: str) -> float:
        gemm, timer, other = self._gemm, self._resources.timer, _OTHER_ROUTINGS.get(regime)
        routings = (other(gemm.rows, gemm.groups),) if other else self._routings
        calls = self._resources.operands(gemm).rotation(routings)
        launches = max(launches, _LEAST_EAGER_LAUNCHES) if regime == EAGER else min(launches, len(calls))
        launches = math.ceil(launches / len(routings)) * len(routings)  # so that all samples do equal work
        function: Callable[[GroupedCall], Any] = self._kernels.get(candidate, pytorchs)
        if regime == EAGER and candidate != DEFAULT:
            function = _through_the_dispatcher(self._kernels[candidate])
        turns = itertools.cycle(calls[(start := slot * launches % len(calls)) :] + calls[:start])
        work = TimedCall.of_function(lambda: function(next(turns)), capturable=True)._replace(copies=launches)
        if candidate not in self._us:
            timer.once(work)  # which loads the kernel
            self._us[candidate] = timer.once(work)
            self._require_same_bits(candidate)
        if regime == EAGER:
            function(calls[-1])
            return timer.eager(work, launches, slot)
        if regime == SUSTAINED:
            return timer.sustained(work, self._us[candidate])
        us = timer.cold(work, launches, slot)
        if regime == COLD:
            self._us[candidate] = us
        if self._reaches_power_limit(us):
            timer.rest(1e-6 * us * launches)  # at half duty the card stays below its power limit
        return us

    def verify(self, candidate: Candidate) -> Verification:
        self._require_same_bits(candidate)
        return verify_grouped(self._resources.operands(self._gemm), self._kernels.get(candidate))

    def plan(self, candidate: Candidate) -> dict[str, Any]:
        return {"scratch_bytes": 0, "steps": [self._kernels[candidate].step]}

    def other_regimes(self, candidate: Candidate) -> dict[str, int]:
        regimes = dict.fromkeys(_OTHER_ROUTINGS, _ROUTING_ROUNDS) | {EAGER: timing.EAGER_ROUNDS}
        if self._reaches_power_limit(self._us.get(candidate, self._floor_us)):
            regimes[SUSTAINED] = timing.SUSTAINED_ROUNDS
        return regimes

    def other_regimes_s(self) -> float:
        us = self._us.get(DEFAULT, self._floor_us)
        return timing.sustained_rounds_s(us) if self._reaches_power_limit(self._floor_us) else 0.0

    def _reaches_power_limit(self, us: float) -> bool:
        return self._resources.roofline.reaches_power_limit(self._gemm, us)

    def _require_same_bits(self, candidate: Candidate) -> None:
        kernel = self._resources.same_bits and self._kernels.get(candidate)
        if kernel and not has_same_bits(self._resources.operands(self._gemm), kernel):
            raise CandidateError(Outcome.UNSUPPORTED, "its bits differ from the default's")

    def _any_call(self) -> GroupedCall:
        return self._resources.operands(self._gemm).rotation(self._routings)[0]


def _choice(candidate: Candidate) -> dict[str, int]:
    if candidate.family != NAME:
        raise CandidateError(Outcome.UNSUPPORTED, f"there is no family {candidate.family}")
    return {name: int(value) for name, value in candidate.params}


def _through_the_dispatcher(kernel: GroupedKernel) -> Callable[[GroupedCall], Any]:
    """An eager call also pays for the way back into Python, and for finding its winner."""
    operator, chosen = _operator()
    chosen[:] = [kernel]
    return lambda call: operator(*call[:5])


@functools.cache
def _operator() -> tuple[Any, list[GroupedKernel]]:
    chosen: list[GroupedKernel] = []

    def served(*tensors: Any) -> Any:
        call = GroupedCall(*tensors)
        hash((call.inputs.shape, call.weights.shape, call.weights.stride(), call.signature()))
        return chosen[0](call)

    schema = "(Tensor x, Tensor w, Tensor offsets, Tensor? x_scales, Tensor? w_scales) -> Tensor"
    torch.library.define("hotshape::grouped", schema)
    torch.library.impl("hotshape::grouped", "default", served)
    return torch.ops.hotshape.grouped.default, chosen
