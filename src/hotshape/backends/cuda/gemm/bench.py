"""One GEMM on the GPU: its default, its candidates, and how each is timed and verified."""

import functools
import itertools
import secrets
from ctypes import c_void_p
from typing import NamedTuple

from hotshape.backends.cuda.device.binaries import Binaries
from hotshape.backends.cuda.device.timer import (
    EAGER_ROUNDS,
    HEATED_ROUNDS,
    SUSTAINED_ROUNDS,
    CudaTimer,
    heated_rounds_s,
    sustained_rounds_s,
)
from hotshape.backends.cuda.gemm import plans
from hotshape.backends.cuda.gemm import rotation as rotations
from hotshape.backends.cuda.gemm.algorithm import (
    ALL_REDUCTIONS,
    IN_COMPUTE_TYPE,
    USUAL_WORKSPACE_BYTES,
    Algorithm,
)
from hotshape.backends.cuda.gemm.check import DeviceCheck
from hotshape.backends.cuda.gemm.cublaslt import CublasLt, Described, Runner
from hotshape.backends.cuda.gemm.encoding import GemmCall, on_device
from hotshape.backends.cuda.gemm.families.family import GemmFamily, GemmTarget
from hotshape.backends.cuda.gemm.families.library import LibraryFamily
from hotshape.backends.cuda.gemm.migration import migrated
from hotshape.backends.cuda.gemm.operands import shares_layout
from hotshape.backends.cuda.gemm.rotation import Rotation
from hotshape.backends.cuda.gemm.same_bits import have_same_bits
from hotshape.backends.cuda.gemm.space import Promise
from hotshape.engine.measure.backend import COLD, EAGER, HEATED, SUSTAINED
from hotshape.engine.measure.bench import Bench
from hotshape.engine.measure.probes import exact_probes, verify_gemm
from hotshape.records.device import Roofline
from hotshape.records.job import Survey
from hotshape.records.problem import Problem
from hotshape.records.space import DEFAULT, Candidate
from hotshape.records.task import Task
from hotshape.records.trial import CandidateError, Outcome, Verification

_LEAST_HEAVY_US = 8.0  # below this the host cannot keep the GPU loaded
# Another order of adding changes about one 16-bit output in 2^13, and one 8-bit output in 2^17.
_SCREENED_OUTPUTS, _VERIFIED_OUTPUTS = 2**16, 2**22
_MOST_LOADED = 64  # plans, each of which may hold a kernel in the GPU's memory


class WorkerResources(NamedTuple):
    """What all benches of one worker share."""

    library: CublasLt
    timer: CudaTimer
    workspace_bytes: int
    allow_reduced_precision: bool
    same_bits: bool
    promise: Promise
    binaries: Binaries
    generated: tuple[type[GemmFamily], ...]


class _Loaded(NamedTuple):
    runner: Runner
    scratch_bytes: int
    rounds_partial_sums: bool
    plan: plans.Plan | None = None


class GemmBench(Bench):
    def __init__(self, resources: WorkerResources, task: Task, roofline: Roofline) -> None:
        self._resources = resources
        self._context = resources.library.context
        self._task, self._roofline = task, roofline
        self._origin = task.gemm.origin
        self._problem = on_device(task.gemm, self._context.gpu.sm_count)
        self._arithmetic_us = roofline.arithmetic_us(task)
        self._compute_bound = self._arithmetic_us >= max(roofline.memory_us(task), _LEAST_HEAVY_US)
        self._rotation = Rotation(self._context, self._problem)
        self._descriptions: dict[Problem, Described] = {}
        self._described = self._describe(self._problem)
        target = GemmTarget(
            self._problem,
            self._context.gpu,
            roofline,
            resources.binaries,
            self._describe,
            resources.promise,
            resources.workspace_bytes,
            ALL_REDUCTIONS,
        )
        self._loaded = {DEFAULT: self._load_default(LibraryFamily(target))}
        target = target._replace(reductions=self._reductions())
        self._library_family = LibraryFamily(target)
        self.families = {
            each.name: each for each in (self._library_family, *(f(target) for f in resources.generated))
        }
        self._us: dict[Candidate, float] = {}  # the latest time of each candidate that has run
        probes = sum(1 for _ in exact_probes(self._problem))
        probe_s = 2e-4 + 6e-6 * roofline.floor_us(task) + 1e-10 * self._problem.d.data_bytes
        self.verify_s = 0.005 + task.flops / 1.5e12 + (probes + 1) * probe_s

    def heuristic_list(self) -> tuple[Candidate, ...]:
        return self._library_family.heuristic_list()

    def prepare(self) -> None:
        """Start compiling what the search is likely to ask for."""
        for family in self.families.values():
            self._resources.binaries.prepare(family.likely_recipes(self._default_us))

    def survey(self) -> Survey:
        self.prepare()
        offers = [family.offer(self._default_us) for family in self.families.values()]
        return Survey(
            self._task.key,
            tuple(offer.family for offer in offers if offer.family),
            tuple(itertools.chain(*(offer.suggestions for offer in offers))),
            tuple(offer.notice for offer in offers if offer.notice),
        )

    def build(self, candidate: Candidate) -> None:
        if candidate in self._loaded:
            self._loaded[candidate] = self._loaded.pop(candidate)  # the latest used comes last
            return
        if candidate.family not in self.families:
            raise CandidateError(Outcome.UNSUPPORTED, f"there is no family {candidate.family}")
        self.adopt(candidate, self.families[candidate.family].plan(candidate))

    def adopt(self, candidate: Candidate, plan: plans.Plan) -> None:
        if len(self._loaded) >= _MOST_LOADED:
            self._unload(next(each for each in self._loaded if each != DEFAULT))
        self._loaded[candidate] = self._load(migrated(plan, self._problem))

    def compiles(self, candidate: Candidate) -> bool:
        family = self.families.get(candidate.family)
        return family is not None and not all(
            map(self._resources.binaries.is_ready, family.recipes(candidate))
        )

    def build_ahead(self, candidate: Candidate) -> None:
        for recipe in self.families[candidate.family].recipes(candidate):
            self._resources.binaries.get(recipe)

    def time(self, candidate: Candidate, launches: int, slot: int, regime: str) -> float:
        timer, loaded = self._resources.timer, self._loaded[candidate]
        call = self._equipped(loaded, self._rotation.first_call().call)
        work = self._resources.library.work(loaded.runner, self._described.gemm, call, self._rotation)
        if candidate not in self._us:
            self._require_same_bits(candidate, _SCREENED_OUTPUTS)
            self._us[candidate] = timer.once(work)
        if regime == EAGER:
            return timer.eager(work, launches, slot)
        if regime == HEATED:
            return timer.heated(work, self._us[candidate], slot)
        if regime == SUSTAINED:
            return timer.sustained(work, self._us[candidate])
        us = self._us[candidate] = timer.cold(work, launches, slot)
        if self._reaches_power_limit(us):
            timer.rest(1e-6 * us * launches)  # at half duty the card stays below its power limit
        return us

    def launch(self, candidate: Candidate, call: GemmCall) -> None:
        loaded = self._loaded[candidate]
        self._resources.library.launch(loaded.runner, self._described.gemm, self._equipped(loaded, call))

    def verify(self, candidate: Candidate) -> Verification:
        self._require_same_bits(candidate, _VERIFIED_OUTPUTS)
        launch = functools.partial(self.launch, candidate)
        arguments = (self._context, self._problem, launch, secrets.randbits(32), not self._is_classic)
        try:
            check = DeviceCheck(*arguments)
        except CandidateError:
            self._context.release(rotations.BUFFERS)
            check = DeviceCheck(*arguments)
        return verify_gemm(self._problem, check, self._loaded[candidate].rounds_partial_sums)

    def plan(self, candidate: Candidate) -> plans.Plan:
        plan = self._loaded[candidate].plan
        assert plan
        return plan

    def other_regimes(self, candidate: Candidate) -> dict[str, int]:
        regimes = {}
        # A misaligned problem's default is too slow to heat the card, but its winner is not.
        if self.runs_hot or self._reaches_power_limit(min(self._us.values())):
            regimes[SUSTAINED] = SUSTAINED_ROUNDS
        elif self._is_heavy:
            regimes[HEATED] = HEATED_ROUNDS
        # A program that waits on the host pays for each further launch.
        if plans.launches_several(self.plan(candidate)):
            regimes[EAGER] = EAGER_ROUNDS
        return regimes

    def other_regimes_s(self) -> float:
        # A winner may be heavy although the default is not, and that is where most is to be gained.
        if self._reaches_power_limit(self._arithmetic_us):
            return sustained_rounds_s(self._default_us)
        return heated_rounds_s(self._default_us) if self._compute_bound else 0.0

    @property
    def runs_hot(self) -> bool:
        """Whether an application with such calls holds the card at its power limit."""
        return self._reaches_power_limit(self._default_us)

    def close(self) -> None:
        for candidate in list(self._loaded):
            self._unload(candidate)

    @functools.cached_property
    def _default_us(self) -> float:
        """Fixed, so that all decisions about the task agree."""
        return self._us.get(DEFAULT) or self.time(DEFAULT, 1, 0, COLD)

    def _require_same_bits(self, candidate: Candidate, outputs: int) -> None:
        if self._resources.same_bits and candidate != DEFAULT:
            sides = [functools.partial(self.launch, each) for each in (DEFAULT, candidate)]
            if not have_same_bits(self._context, self._problem, self._rotation, sides, outputs):
                raise CandidateError(Outcome.UNSUPPORTED, "its bits differ from the default's")

    def _reaches_power_limit(self, us: float) -> bool:
        """Whether a run of calls that each take `us` would."""
        return self._compute_bound and self._roofline.reaches_power_limit(self._task, us)

    @property
    def _is_heavy(self) -> bool:
        return self._compute_bound and self._roofline.is_heavy(self._task, min(self._us.values()))

    @property
    def _is_classic(self) -> bool:
        problem = self._problem
        plain = (
            not problem.bias_type
            and problem.activation == "none"
            and problem.scale_a == problem.scale_b == "none"
        )
        return self._origin.api == "classic" and plain and shares_layout(problem)

    def _reductions(self) -> int:
        """Partial sums stay in the compute type, unless that loses nothing or the default does not either."""
        if plans.sums_in_output_type(self._problem):
            return ALL_REDUCTIONS
        wanted = self._resources.allow_reduced_precision or self._default_rounds
        return (self._callers_reductions if wanted else 0) | IN_COMPUTE_TYPE

    @property
    def _callers_reductions(self) -> int:
        return ALL_REDUCTIONS if self._origin.reductions is None else self._origin.reductions

    def _load_default(self, family: LibraryFamily) -> _Loaded:
        origin = self._origin
        offered = USUAL_WORKSPACE_BYTES if origin.workspace_bytes is None else origin.workspace_bytes
        logged = Algorithm.from_log(dict(origin.algorithm))
        need = self._described.workspace_need(logged) if logged else None
        first = self._described.heuristic(offered, self._callers_reductions, count=1)
        if self._is_classic:
            self.description = "cublasGemmStridedBatchedEx" if self._problem.batch > 1 else "cublasGemmEx"
            # The classic API hides its algorithm, so only the log shows whether it rounds partial sums.
            self._default_rounds = bool(logged and logged.rounds_partial_sums)
            may_round = self._default_rounds or any(choice.algorithm.rounds_partial_sums for choice in first)
            return _Loaded(self._resources.library.classic_runner(), offered, may_round)
        # The heuristic's own description of an algorithm holds more than a log or the runtime can tell.
        if logged and need is not None and need <= offered and [logged] != [each.algorithm for each in first]:
            self.description = f"logged: {logged.candidate.label}"
            self._default_rounds = logged.rounds_partial_sums
            return self._load(plans.plan_of([family.unchecked_step(logged)], offered))
        if not first:
            raise CandidateError(Outcome.UNSUPPORTED, "cuBLASLt has no algorithm for it on this GPU")
        algorithm, raw = first[0]
        self.description = f"heuristic: {algorithm.candidate.label}"
        self._default_rounds = algorithm.rounds_partial_sums
        loaded = self._load(plans.plan_of([family.unchecked_step(algorithm)], offered))
        self._resources.library.runtime.hs_plan_set_algo(c_void_p(loaded.runner.plan), raw)
        return loaded

    def _load(self, plan: plans.Plan) -> _Loaded:
        runner = self._resources.library.load(self._described.gemm, plans.plan_bytes(plan))
        return _Loaded(runner, plan["scratch_bytes"], plans.rounds_partial_sums(plan), plan)

    def _unload(self, candidate: Candidate) -> None:
        self._us.pop(candidate, None)
        if plan := self._loaded.pop(candidate).runner.plan:
            self._resources.library.runtime.hs_plan_free(c_void_p(plan))

    def _describe(self, problem: Problem) -> Described:
        if problem not in self._descriptions:
            call = self._rotation.first_call().call
            self._descriptions[problem] = Described(self._resources.library, problem, call)
        return self._descriptions[problem]

    def _equipped(self, loaded: _Loaded, call: GemmCall) -> GemmCall:
        call.scratch = self._context.buffer("scratch", max(loaded.scratch_bytes, USUAL_WORKSPACE_BYTES))
        call.lt = self._resources.library.handle
        if loaded.runner.classic:
            self._resources.library.set_up_classic(
                call.scratch, loaded.scratch_bytes, self._callers_reductions
            )
        return call
