"""One GEMM on the GPU: its default, its candidates, and how each is timed and verified."""

import ctypes
import functools
import secrets
from ctypes import byref, c_int64, c_void_p
from typing import Any, NamedTuple

from hotshape.backends.cuda import rotation as rotations
from hotshape.backends.cuda.algorithm import IN_COMPUTE_TYPE, Algorithm
from hotshape.backends.cuda.check import DeviceCheck
from hotshape.backends.cuda.cublaslt import Described, Library, Runner, check_status
from hotshape.backends.cuda.encoding import Call, c_words, library_plan, on_device, plan_words
from hotshape.backends.cuda.operands import shares_layout
from hotshape.backends.cuda.rotation import Rotation
from hotshape.backends.cuda.space import Promise, library_family
from hotshape.backends.cuda.timer import EAGER_ROUNDS, SUSTAINED, SUSTAINED_ROUNDS, SUSTAINED_S, Timer
from hotshape.device import Roofline
from hotshape.job import Survey
from hotshape.measure.backend import EAGER
from hotshape.measure.bench import Bench
from hotshape.measure.probes import exact_probes, verify_gemm
from hotshape.space import DEFAULT, Candidate
from hotshape.task import Gemm, Task
from hotshape.trial import CandidateError, Outcome, Verification

_USUAL_WORKSPACE_BYTES = 32 * 2**20  # what NVIDIA recommends on Hopper, and the classic API takes by itself
_ALL_REDUCTIONS = 7
_HEAVY_SHARE = 0.5  # of the time spent on arithmetic at the peak rate, from which power limits the clock
_LEAST_HEAVY_US = 8.0  # below this the host cannot keep the GPU loaded


class Rig(NamedTuple):
    """What all benches of one worker share."""

    library: Library
    timer: Timer
    workspace_bytes: int
    allow_reduced_precision: bool
    promise: Promise


class _Loaded(NamedTuple):
    runner: Runner
    scratch_bytes: int
    rounds_partial_sums: bool
    plan: dict[str, Any] | None = None


class GemmBench(Bench):
    def __init__(self, rig: Rig, task: Task, roofline: Roofline) -> None:
        self._rig = rig
        self._context = rig.library.context
        self._task = task
        self._origin = Gemm.of(task).origin
        self._problem = on_device(Gemm.of(task), self._context.gpu.sm_count)
        self._arithmetic_us = roofline.arithmetic_us(task)
        self._compute_bound = self._arithmetic_us >= max(roofline.memory_us(task), _LEAST_HEAVY_US)
        self._rotation = Rotation(self._context, self._problem)
        self._described = Described(rig.library, self._problem, self._rotation.first_call().call)
        self._loaded = {DEFAULT: self._load_default()}
        self._us: dict[Candidate, float] = {}  # the latest time of each candidate that has run
        probes = sum(1 for _ in exact_probes(self._problem))
        self.verify_s = 0.01 + task.flops / 2e12 + probes * (2e-4 + 4e-6 * roofline.floor_us(task))

    def heuristic_list(self) -> tuple[Candidate, ...]:
        choices = self._described.heuristic(self._rig.workspace_bytes, self._reductions())
        return tuple(choice.algorithm.candidate for choice in choices)

    def survey(self) -> Survey:
        rig = self._rig
        sm_count = self._problem.sm_count_target or self._context.gpu.sm_count
        limits = (rig.workspace_bytes, self._reductions())
        family = library_family(self._described, self._problem, sm_count, *limits, rig.promise)
        return Survey(self._task.key, (family,) if family else (), self.heuristic_list())

    def build(self, candidate: Candidate) -> None:
        if candidate in self._loaded:
            return
        try:
            algorithm = Algorithm.from_candidate(candidate)
        except (KeyError, ValueError) as error:
            raise CandidateError(Outcome.UNSUPPORTED, "it names no cuBLASLt algorithm") from error
        need = self._described.workspace_need(algorithm)
        if need is None or need > self._rig.workspace_bytes:
            reason = "cuBLASLt refuses it" if need is None else "it needs more than --workspace"
            raise CandidateError(Outcome.UNSUPPORTED, reason)
        if algorithm.rounds_partial_sums and self._reductions() != _ALL_REDUCTIONS:
            raise CandidateError(Outcome.UNSUPPORTED, "it would round partial sums, and the default does not")
        self._loaded[candidate] = self._load(algorithm, need)

    def time(self, candidate: Candidate, launches: int, slot: int, regime: str) -> float:
        timer, loaded = self._rig.timer, self._loaded[candidate]
        call = self._equipped(loaded, self._rotation.first_call().call)
        arguments = (loaded.runner, self._described.gemm, call, self._rotation)
        if candidate not in self._us:
            self._us[candidate] = timer.once(*arguments)
        if regime == EAGER:
            return timer.eager(*arguments, launches, slot)
        if regime == SUSTAINED:
            return timer.sustained(*arguments, self._us[candidate])
        self._us[candidate] = timer.cold(*arguments, launches, slot)
        return self._us[candidate]

    def launch(self, candidate: Candidate, call: Call) -> None:
        loaded = self._loaded[candidate]
        self._rig.library.launch(loaded.runner, self._described.gemm, self._equipped(loaded, call))

    def verify(self, candidate: Candidate) -> Verification:
        launch = functools.partial(self.launch, candidate)
        arguments = (self._context, self._problem, launch, secrets.randbits(32), not self._is_classic)
        try:
            check = DeviceCheck(*arguments)
        except CandidateError:
            self._context.release(rotations.BUFFERS)
            check = DeviceCheck(*arguments)
        return verify_gemm(self._problem, check, self._loaded[candidate].rounds_partial_sums)

    def plan(self, candidate: Candidate) -> dict[str, Any]:
        plan = self._loaded[candidate].plan
        assert plan
        return plan

    def other_regimes(self, candidate: Candidate) -> dict[str, int]:
        regimes = {SUSTAINED: SUSTAINED_ROUNDS} if self._is_heavy else {}
        # A split is summed by a second kernel, whose launch a program that waits on the host pays for.
        if candidate.values["split_k"] != 1:
            regimes[EAGER] = EAGER_ROUNDS
        return regimes

    def other_regimes_s(self) -> float:
        return SUSTAINED_S if self._is_heavy else 0.0

    def close(self) -> None:
        for loaded in self._loaded.values():
            self._rig.library.runtime.hs_plan_free(c_void_p(loaded.runner.plan))
        self._loaded.clear()

    @property
    def _is_heavy(self) -> bool:
        return self._compute_bound and self._arithmetic_us >= _HEAVY_SHARE * min(self._us.values())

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
        harmless = self._problem.d_type in ("f32", "f64", "i32") or self._problem.compute_type == "f16"
        allowed = harmless or self._rig.allow_reduced_precision or self._default_rounds
        return _ALL_REDUCTIONS if allowed else IN_COMPUTE_TYPE

    def _load_default(self) -> _Loaded:
        origin = self._origin
        offered = _USUAL_WORKSPACE_BYTES if origin.workspace_bytes is None else origin.workspace_bytes
        logged = Algorithm.from_log(dict(origin.algorithm))
        need = self._described.workspace_need(logged) if logged else None
        first = self._described.heuristic(offered, count=1)
        if self._is_classic:
            self.description = "cublasGemmStridedBatchedEx" if self._problem.batch > 1 else "cublasGemmEx"
            # Which algorithm it takes is not told; the log shows what the application put up with.
            self._default_rounds = bool(logged and logged.rounds_partial_sums)
            may_round = self._default_rounds or any(choice.algorithm.rounds_partial_sums for choice in first)
            return _Loaded(self._rig.library.classic_runner(), offered, may_round)
        if logged and need is not None and need <= offered:
            self.description, self._default_rounds = (
                f"logged: {logged.candidate.label}",
                logged.rounds_partial_sums,
            )
            return self._load(logged, offered)
        if not first:
            raise CandidateError(Outcome.UNSUPPORTED, "cuBLASLt has no algorithm for it on this GPU")
        algorithm, raw = first[0]
        self.description, self._default_rounds = (
            f"heuristic: {algorithm.candidate.label}",
            algorithm.rounds_partial_sums,
        )
        loaded = self._load(algorithm, offered)
        ctypes.memmove(loaded.runner.plan, raw, len(raw))
        return loaded

    def _load(self, algorithm: Algorithm, scratch_bytes: int) -> _Loaded:
        capabilities = self._described.capabilities(algorithm.id)
        plan = library_plan(algorithm, scratch_bytes, capabilities.alignment if capabilities else 16)
        library, words, handle = self._rig.library, c_words(plan_words(plan)), c_void_p()
        check_status(
            library.runtime.hs_plan_load(
                library.handle, self._described.gemm, words, c_int64(len(words)), byref(handle)
            )
        )
        return _Loaded(Runner(handle), scratch_bytes, algorithm.rounds_partial_sums, plan)

    def _equipped(self, loaded: _Loaded, call: Call) -> Call:
        call.scratch = self._context.buffer("scratch", max(loaded.scratch_bytes, _USUAL_WORKSPACE_BYTES))
        call.lt = self._rig.library.handle
        if loaded.runner.classic:
            self._rig.library.offer_classic_workspace(call.scratch, loaded.scratch_bytes)
        return call
