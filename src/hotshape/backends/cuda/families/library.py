"""cuBLASLt's own algorithms, on the caller's operands or on aligned copies of them."""

import functools

from hotshape.backends.cuda import algorithm as algorithms
from hotshape.backends.cuda.algorithm import Algorithm
from hotshape.backends.cuda.binaries import Recipe
from hotshape.backends.cuda.cublaslt import Described
from hotshape.backends.cuda.families.family import GemmFamily, Offer
from hotshape.backends.cuda.families.repack import Repacking
from hotshape.backends.cuda.plans import Plan, library_step, plan_of
from hotshape.backends.cuda.space import library_space
from hotshape.space import Candidate, Family
from hotshape.trial import CandidateError, Outcome


class LibraryFamily(GemmFamily):
    name = algorithms.FAMILY
    repacks = ""  # the operands that are copied if they are misaligned

    @functools.cached_property
    def repacking(self) -> Repacking:
        return Repacking(self.ground.problem, self.repacks)

    @functools.cached_property
    def _described(self) -> Described:
        return self.ground.describe(self.repacking.problem)

    @property
    def _workspace_bytes(self) -> int:
        return self.ground.workspace_bytes - self.repacking.scratch_bytes

    def heuristic_list(self) -> tuple[Candidate, ...]:
        choices = self._described.heuristic(self._workspace_bytes, self.ground.reductions)
        return tuple(Candidate(self.name, choice.algorithm.candidate.params) for choice in choices)

    def offer(self, default_us: float) -> Offer:
        ground = self.ground
        limits = (ground.sm_count, self._workspace_bytes, ground.reductions)
        space = library_space(self._described, self.repacking.problem, *limits, ground.promise)
        return Offer(Family(self.name, space) if space else None, self.heuristic_list())

    def plan(self, candidate: Candidate) -> Plan:
        try:
            algorithm = Algorithm.from_candidate(candidate)
        except (KeyError, ValueError) as error:
            raise CandidateError(Outcome.UNSUPPORTED, "it names no cuBLASLt algorithm") from error
        need = self._described.workspace_need(algorithm)
        if need is None or need > self._workspace_bytes:
            reason = "cuBLASLt refuses it" if need is None else "it needs more than --workspace"
            raise CandidateError(Outcome.UNSUPPORTED, reason)
        if algorithm.rounds_partial_sums and not self.ground.reductions & algorithm.reduction:
            raise CandidateError(Outcome.UNSUPPORTED, "it would round partial sums, and the default does not")
        return self.plan_with(algorithm, need)

    def plan_with(self, algorithm: Algorithm, workspace_bytes: int) -> Plan:
        capabilities = self._described.capabilities(algorithm.id)
        step = library_step(algorithm, capabilities.alignment if capabilities else 16)
        copies = self.repacking.steps(self.ground.binaries)
        return plan_of([*copies, step], self.repacking.scratch_bytes + workspace_bytes)


class RepackedFamily(LibraryFamily):
    name = "repacked"
    repacks = "abcd"

    def offer(self, default_us: float) -> Offer:
        if not self._may_win(default_us):
            return Offer()
        return (
            Offer(notice=self.repacking.too_large) if self._workspace_bytes < 0 else super().offer(default_us)
        )

    def recipes(self, candidate: Candidate) -> list[Recipe]:
        return self.repacking.recipes

    def likely_recipes(self, default_us: float) -> list[Recipe]:
        return self.repacking.recipes if self._may_win(default_us) else []

    def _may_win(self, default_us: float) -> bool:
        return bool(self.repacking.operands) and self.repacking.floor_us(self.ground.roofline) < default_us
