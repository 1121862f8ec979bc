"""What the families of Hopper kernels share: where they run, their source, and their plans."""

import abc
import functools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from hotshape.backends.cuda.binaries import Recipe
from hotshape.backends.cuda.families.family import GemmFamily, Offer
from hotshape.backends.cuda.families.repack import TOO_LARGE, Repacking
from hotshape.backends.cuda.plans import HopperFields, Plan, kernel_fields, plan_of
from hotshape.space import Candidate, Family, Parameter, Space
from hotshape.trial import CandidateError, Outcome

Choice = Mapping[str, int]  # a value for each parameter

STEP = 64  # the depth of a tile
SHARED_BYTES = 227 * 1024  # that one block may have
RING_OVERHEAD_BYTES = 2048  # barriers, and room to align
_HERE = Path(__file__).parent
_SUGGESTIONS, _COMPILED_EARLY = 12, 6
_FETCH_BYTES = (128, 256)  # for each miss of the cache; neither is always the faster


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def stage_bytes(choice: Choice) -> int:
    return 2 * STEP * (choice["tile_m"] + choice["tile_n"])


class HopperFamily(GemmFamily):
    """Its kernel is `name`.cu. Misaligned inputs are repacked first; the output may lie anywhere."""

    compiled: tuple[str, ...]

    @abc.abstractmethod
    def suits(self) -> bool:
        """Whether this is the kind of problem on which the kernel can win."""

    @abc.abstractmethod
    def choices(self) -> Iterable[Choice]:
        """Those worth trying, the most promising first."""

    @abc.abstractmethod
    def launch_fields(self, choice: Choice) -> HopperFields: ...

    def constants(self, choice: Choice) -> dict[str, int]:
        """Macros beside those that all Hopper kernels have."""
        return {}

    def features(self) -> tuple[str, ...]:
        return ()

    @functools.cached_property
    def repacking(self) -> Repacking:
        return Repacking(self.ground.problem, "ab")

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
        choice, binaries = _choice(candidate), self.ground.binaries
        fields = self.launch_fields(choice)._asdict()
        step = {"kind": self.name, **fields, **kernel_fields(binaries.get(self._recipe(choice)))}
        return plan_of([*self.repacking.steps(binaries), step], self.repacking.scratch_bytes)

    def recipes(self, candidate: Candidate) -> list[Recipe]:
        return [self._recipe(_choice(candidate)), *self.repacking.recipes]

    def likely_recipes(self, default_us: float) -> list[Recipe]:
        if not self._may_win(default_us) or self._obstacle():
            return []
        builds = {tuple(choice[name] for name in self.compiled): choice for choice in self._choices}
        return [*self.repacking.recipes, *map(self._recipe, list(builds.values())[:_COMPILED_EARLY])]

    @functools.cached_property
    def _choices(self) -> list[Choice]:
        return [{**choice, "fetch_bytes": size} for choice in self.choices() for size in _FETCH_BYTES]

    @property
    def _has_types(self) -> bool:
        p = self.ground.problem
        types = {p.a_type, p.b_type, p.c_type, p.d_type, p.bias_type or p.a_type}
        unscaled = p.scale_a == p.scale_b == "none" and not p.scale_c and not p.scale_d
        return types in ({"f16"}, {"bf16"}) and p.compute_type == p.scale_type == "f32" and unscaled

    def _may_win(self, default_us: float) -> bool:
        return self._has_types and self.repacking.floor_us(self.ground.roofline) < default_us and self.suits()

    def _obstacle(self) -> str:
        gpu = self.ground.gpu
        if (gpu.major, gpu.minor) != (9, 0):
            return f"The {self.name} kernels need a Hopper GPU, so they were left out on {gpu.name}."
        return TOO_LARGE if self.repacking.scratch_bytes > self.ground.workspace_bytes else ""

    def _recipe(self, choice: Choice) -> Recipe:
        p = self.ground.problem
        flags = {
            "TILE_M": choice["tile_m"],
            "TILE_N": choice["tile_n"],
            "TRANS_A": p.trans_a == "T",
            "TRANS_B": p.trans_b == "T",
            "BETA": not p.beta_zero,
            "BIAS": p.bias_type is not None,
            "RELU": p.activation == "relu",
            "GELU": p.activation == "gelu",
        }
        macros = {name: str(int(value)) for name, value in (flags | self.constants(choice)).items()}
        macros["TYPE"] = f'"{p.a_type}"'
        instruction = _multiply_add(choice["tile_n"], p.a_type, p.trans_a == "N", p.trans_b == "T")
        macros["MULTIPLY_ADD(sums, a, b)"] = " ".join(instruction)
        return Recipe((_HERE / "hopper.cuh", _HERE / f"{self.name}.cu"), tuple(macros.items()), specific=True)


def _choice(candidate: Candidate) -> Choice:
    return {name: int(value) for name, value in candidate.params}


def _multiply_add(width: int, dtype: str, m_contiguous: bool, n_contiguous: bool) -> Iterator[str]:
    """Inline assembly must name each of its registers, which no C++ template can do for every width."""
    count = width // 2
    registers = ", ".join(f"%{index}" for index in range(count))
    yield f'asm volatile("wgmma.mma_async.sync.aligned.m64n{width}k16.f32.{dtype}.{dtype} {{{registers}}},'
    yield f'%{count}, %{count + 1}, 1, 1, 1, {m_contiguous:d}, {n_contiguous:d};" :'
    yield ", ".join(f'"+f"(sums[{index}])' for index in range(count))
    yield ': "l"(a), "l"(b))'
