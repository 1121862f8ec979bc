"""The seam for a language, and the builds of its variants on all cores."""

import abc
import functools
import time
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from hotshape.backends.source.definition import Case, Params
from hotshape.backends.source.measuring.executor import Launch
from hotshape.backends.source.measuring.operands import Operands
from hotshape.engine.measure.compile_pool import CompilePool
from hotshape.errors import HotshapeError
from hotshape.records.trial import CandidateError, Outcome

COMPILE_TIMEOUT_S = 240.0
NICENESS = 10  # of compilers, so that the process that measures is never kept waiting


class Binary(NamedTuple):
    path: Path
    symbol: str
    content: str  # equal for binaries that do the same
    # Only Triton's compiler decides these.
    threads: int = 0
    shared_bytes: int = 0
    arguments: tuple[tuple[str, str], ...] = ()  # those that are passed, each with its Triton type


class Built(NamedTuple):
    binary: Binary | CandidateError
    core_s: float


class Toolchain(abc.ABC):
    """A recipe is a text with all that decides a binary."""

    version: str
    batch_s: float  # how long a batch must last to fill the compilers' cores
    together = 1  # the most recipes that are worth compiling at once
    needs_operands = False

    @abc.abstractmethod
    def recipe(self, case: Case, params: Params, operands: Operands | None) -> str: ...

    @abc.abstractmethod
    def compile(self, recipes: Sequence[str]) -> list[Binary]:
        """Called from many threads. Raises HotshapeError or CandidateError if any of them fails."""

    @abc.abstractmethod
    def bind(self, binary: Binary, case: Case, params: Params, operands: Operands) -> Launch:
        """The launch is valid until the next one is bound."""

    def geometry(self, case: Case, params: Params) -> object:
        """What tells two launches of one binary apart."""
        return None


class Builds:
    def __init__(self, toolchain: Toolchain, cores: int) -> None:
        self._toolchain, self.cores = toolchain, cores
        self._pool = CompilePool[str, dict[str, Built]](cores)

    def start(self, recipes: Sequence[str]) -> list[Future[dict[str, Built]]]:
        """A future for each recipe. Its result also has the recipes that were compiled with it."""
        new = [recipe for recipe in dict.fromkeys(recipes) if recipe not in self._pool]
        groups = max(min(self.cores, len(new)), -(-len(new) // self._toolchain.together))
        for group in (new[first::groups] for first in range(groups)):
            self._pool.start(group, functools.partial(self._compile, group))
        return [self._pool[recipe] for recipe in recipes]

    def binary(self, recipe: str) -> Binary:
        """Waits for it. Raises CandidateError."""
        self.start([recipe])
        binary = self._pool.result(recipe)[recipe].binary
        if isinstance(binary, CandidateError):
            raise binary
        return binary

    def _compile(self, recipes: list[str]) -> dict[str, Built]:
        started = time.monotonic()
        results: list[Binary | CandidateError]
        try:
            results = [*self._toolchain.compile(recipes)]
        except (HotshapeError, CandidateError) as error:
            if len(recipes) > 1:  # to find the one at fault
                return {recipe: self._compile([recipe])[recipe] for recipe in recipes}
            outcome = error.outcome if isinstance(error, CandidateError) else Outcome.BUILD_FAILED
            results = [CandidateError(outcome, str(error))]
        core_s = (time.monotonic() - started) / len(recipes)
        return {recipe: Built(result, core_s) for recipe, result in zip(recipes, results, strict=True)}


def out_of_time() -> CandidateError:
    return CandidateError(Outcome.TIMED_OUT, f"it did not compile within {COMPILE_TIMEOUT_S:.0f} s")
