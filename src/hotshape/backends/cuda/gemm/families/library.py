"""cuBLASLt's own algorithms."""

import functools

from hotshape.backends.cuda.gemm import algorithm as algorithms
from hotshape.backends.cuda.gemm.algorithm import Algorithm
from hotshape.backends.cuda.gemm.cublaslt import Described
from hotshape.backends.cuda.gemm.families.family import GemmFamily, Offer
from hotshape.backends.cuda.gemm.plans import Plan, Step, library_step, plan_of
from hotshape.backends.cuda.gemm.space import library_space
from hotshape.records.space import Candidate, Family
from hotshape.records.trial import CandidateError, Outcome


class LibraryFamily(GemmFamily):
    name = algorithms.FAMILY

    @functools.cached_property
    def _described(self) -> Described:
        return self.target.describe(self.target.problem)

    def heuristic_list(self) -> tuple[Candidate, ...]:
        choices = self._described.heuristic(self.target.workspace_bytes, self.target.reductions)
        return tuple(choice.algorithm.candidate for choice in choices)

    def offer(self, default_us: float) -> Offer:
        target = self.target
        limits = (target.sm_count, target.workspace_bytes, target.reductions)
        space = library_space(self._described, target.problem, *limits, target.promise)
        return Offer(Family(self.name, space) if space else None, self.heuristic_list())

    def plan(self, candidate: Candidate) -> Plan:
        step, workspace_bytes = self.step(candidate)
        return plan_of([step], workspace_bytes)

    def step(self, candidate: Candidate) -> tuple[Step, int]:
        """With the workspace that it needs."""
        try:
            algorithm = Algorithm.from_candidate(candidate)
        except (KeyError, ValueError) as error:
            raise CandidateError(Outcome.UNSUPPORTED, "it names no cuBLASLt algorithm") from error
        need = self._described.workspace_need(algorithm)
        if need is None or need > self.target.workspace_bytes:
            reason = "cuBLASLt refuses it" if need is None else "it needs more than --workspace"
            raise CandidateError(Outcome.UNSUPPORTED, reason)
        if algorithm.rounds_partial_sums and not self.target.reductions & algorithm.reduction:
            raise CandidateError(Outcome.UNSUPPORTED, "it would round partial sums, and the default does not")
        return self.unchecked_step(algorithm), need

    def unchecked_step(self, algorithm: Algorithm) -> Step:
        capabilities = self._described.capabilities(algorithm.id)
        return library_step(algorithm, capabilities.alignment if capabilities else 16)
