"""What the families of our own GEMM kernels share: their types, their source, and their plans."""

import abc
import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from hotshape.backends.cuda.device.binaries import Recipe
from hotshape.backends.cuda.gemm.families.family import GemmFamily, Offer
from hotshape.backends.cuda.gemm.families.repack import REPACK_RECIPE, TOO_LARGE, Repacking
from hotshape.backends.cuda.gemm.formulas import Argument, Formula
from hotshape.backends.cuda.gemm.plans import Plan, Step, kernel_fields, plan_of
from hotshape.records.space import Candidate, Family, Parameter, Space
from hotshape.records.trial import CandidateError, Outcome

Choice = Mapping[str, int]  # a value for each parameter

_SUGGESTIONS = 12
# Our kernels count in 32 bits, with room for a tile to overhang.
COUNTABLE = (f"(m | n | k) <= {2**30}",)


def is_aligned(operand: str, size_bytes: int = 16) -> str:
    """A formula: whether every column of an operand with two-byte elements starts at such a multiple."""
    return f"({operand} | 2 * ld{operand} | 2 * stride_{operand}) % {size_bytes} == 0"


def members(kind: str, *formulas: Formula) -> list[Argument]:
    return [(kind, formula) for formula in formulas]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def promising(
    choices: Iterable[Choice], estimate_us: Callable[[Choice], float], hopeless: float
) -> list[Choice]:
    """The fastest first, up to `hopeless` times the best estimate."""
    estimates = sorted(((estimate_us(choice), choice) for choice in choices), key=lambda pair: pair[0])
    return [choice for us, choice in estimates if us <= hopeless * estimates[0][0]]


class GeneratedFamily(GemmFamily):
    """Its kernel is `name`.cu, and its output may lie anywhere."""

    compiled: tuple[str, ...]
    compiled_early = 6  # builds that start before the search asks for them
    headers: tuple[str, ...] = ("arguments.h", "gemm.cuh")
    needs: str  # the GPUs that it runs on, in words
    specific = False  # it uses instructions that only one architecture has

    @classmethod
    def sources(cls) -> tuple[Path, ...]:
        return *cls._own_sources(), *REPACK_RECIPE.files

    @classmethod
    def _own_sources(cls) -> tuple[Path, ...]:
        return tuple(Path(__file__).with_name(name) for name in (*cls.headers, f"{cls.name}.cu"))

    @abc.abstractmethod
    def runs_on(self, major: int) -> bool:
        """By the GPU's compute capability."""

    @abc.abstractmethod
    def suits(self) -> bool:
        """Whether this is the kind of problem on which the kernel can win."""

    @abc.abstractmethod
    def choices(self) -> Iterable[Choice]:
        """Those worth trying, the most promising first."""

    @abc.abstractmethod
    def launch(self, choice: Choice) -> Step:
        """Its `kernel_step`. Raises CandidateError if the kernel cannot run the problem."""

    @abc.abstractmethod
    def macros(self, choice: Choice) -> Mapping[str, int | str]:
        """Beside those of the tile, the transposes, the type and the epilogue."""

    def features(self) -> tuple[str, ...]:
        return ()

    @functools.cached_property
    def repacking(self) -> Repacking:
        """Misaligned inputs are copied first."""
        return Repacking(self.target.problem, "ab")

    def offer(self, default_us: float) -> Offer:
        if not self._may_win(default_us):
            return Offer()
        if obstacle := self._obstacle():
            return Offer(notice=obstacle)
        if not (choices := self._choices):
            return Offer()
        parameters = tuple(Parameter(name, tuple(sorted({c[name] for c in choices}))) for name in choices[0])
        rows = np.array([[p.values.index(c[p.name]) for p in parameters] for c in choices], "<u2")
        space = Space(parameters, (), self.features(), rows.tobytes(), ranked=True, compiled=self.compiled)
        suggestions = tuple(Candidate.of(self.name, choice) for choice in choices[:_SUGGESTIONS])
        return Offer(Family(self.name, space), suggestions)

    def plan(self, candidate: Candidate) -> Plan:
        if not self._has_types:
            raise CandidateError(Outcome.UNSUPPORTED, "it multiplies only f16 and bf16")
        if obstacle := self._obstacle():
            raise CandidateError(Outcome.UNSUPPORTED, obstacle)
        choice, binaries = _choice(candidate), self.target.binaries
        step = {**self.launch(choice), **kernel_fields(binaries.get(self._recipe(choice)))}
        steps = self.repacking.around([step], self.repacking.kernel(binaries))
        return plan_of(steps, self.repacking.scratch_bytes)

    def recipes(self, candidate: Candidate) -> list[Recipe]:
        return [self._recipe(_choice(candidate)), *self.repacking.recipes]

    def likely_recipes(self, default_us: float) -> list[Recipe]:
        if not self._may_win(default_us) or self._obstacle():
            return []
        builds = {tuple(choice[name] for name in self.compiled): choice for choice in self._choices}
        return [*self.repacking.recipes, *map(self._recipe, list(builds.values())[: self.compiled_early])]

    @functools.cached_property
    def _choices(self) -> list[Choice]:
        return list(self.choices())

    @property
    def _has_types(self) -> bool:
        p = self.target.problem
        types = {p.a_type, p.b_type, p.c_type, p.d_type, p.bias_type or p.a_type}
        unscaled = p.scale_a == p.scale_b == "none" and not p.scale_c and not p.scale_d
        return types in ({"f16"}, {"bf16"}) and p.compute_type == p.scale_type == "f32" and unscaled

    def _may_win(self, default_us: float) -> bool:
        return self._has_types and self.repacking.floor_us(self.target.roofline) < default_us and self.suits()

    def _obstacle(self) -> str:
        gpu = self.target.gpu
        if not self.runs_on(gpu.major):
            return f"The {self.name} kernels need {self.needs}, so they were left out on {gpu.name}."
        return TOO_LARGE if self.repacking.scratch_bytes > self.target.workspace_bytes else ""

    def _recipe(self, choice: Choice) -> Recipe:
        p = self.target.problem
        macros: dict[str, int | str] = {
            "TYPE": f'"{p.a_type}"',
            "TILE_M": choice["tile_m"],
            "TILE_N": choice["tile_n"],
            "TRANS_A": p.trans_a == "T",
            "TRANS_B": p.trans_b == "T",
            "BETA": not p.beta_zero,
            "BIAS": p.bias_type is not None,
            "RELU": p.activation == "relu",
            "GELU": p.activation == "gelu",
            **self.macros(choice),
        }
        texts = ((name, value if isinstance(value, str) else f"{value:d}") for name, value in macros.items())
        return Recipe(self._own_sources(), tuple(texts), self.specific)


def _choice(candidate: Candidate) -> Choice:
    return {name: int(value) for name, value in candidate.params}
