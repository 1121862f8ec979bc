"""What a family of candidates is given, and what it must offer."""

import abc
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hotshape.backends.cuda.device.binaries import Binaries, Recipe
from hotshape.backends.cuda.device.driver import Gpu
from hotshape.backends.cuda.gemm.cublaslt import Described
from hotshape.backends.cuda.gemm.plans import Plan
from hotshape.backends.cuda.gemm.space import Promise
from hotshape.records.device import Roofline
from hotshape.records.problem import Problem
from hotshape.records.space import Candidate, Family


class GemmTarget(NamedTuple):
    """One problem on one GPU, and the user's limits."""

    problem: Problem
    gpu: Gpu
    roofline: Roofline
    binaries: Binaries
    describe: Callable[[Problem], Described]
    promise: Promise
    workspace_bytes: int
    reductions: int  # the mask of cuBLASLt's schemes that are accurate enough

    @property
    def sm_count(self) -> int:
        return self.problem.sm_count_target or self.gpu.sm_count


class Offer(NamedTuple):
    family: Family | None = None
    suggestions: tuple[Candidate, ...] = ()
    notice: str = ""  # why the user gets no family, if that is worth knowing


class GemmFamily(abc.ABC):
    name: str

    def __init__(self, target: GemmTarget) -> None:
        self.target = target

    @classmethod
    def sources(cls) -> tuple[Path, ...]:
        """Of its kernels. A change to one retires the timings of this family alone."""
        return ()

    @abc.abstractmethod
    def offer(self, default_us: float) -> Offer:
        """Nothing where the family cannot run the problem, or cannot beat `default_us`."""

    @abc.abstractmethod
    def plan(self, candidate: Candidate) -> Plan:
        """Raises CandidateError if it cannot run this problem, as a winner of another size may not."""

    def recipes(self, candidate: Candidate) -> list[Recipe]:
        """What `plan` would compile. Other threads call this."""
        return []

    def likely_recipes(self, default_us: float) -> list[Recipe]:
        """What is worth compiling before the search asks for it, the most urgent first."""
        return []
