"""The seam for a language, and the pool that compiles its variants on all cores."""

import abc
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from hotshape.backends.source.operands import Operands
from hotshape.backends.source.rig import Launch
from hotshape.errors import HotshapeError
from hotshape.kernels.definition import Case, Params
from hotshape.trial import CandidateError, Outcome

COMPILE_TIMEOUT_S = 240.0
NICENESS = 10  # of compilers, so that the process that measures is never kept waiting


class Binary(NamedTuple):
    path: Path
    symbol: str
    content: str  # equal for binaries that do the same
    # Only Triton's compiler decides these.
    threads: int = 0
    shared_bytes: int = 0
    arguments: tuple[str, ...] = ()


class Built(NamedTuple):
    binary: Binary | CandidateError
    core_s: float


class Toolchain(abc.ABC):
    """A recipe is a text with all that decides a binary."""

    version: str
    startup_s: float  # a tenth of the time that a batch needs to fill the cores
    together = 1  # the most recipes that are worth compiling at once
    needs_operands = False

    @abc.abstractmethod
    def recipe(self, case: Case, params: Params, operands: Operands | None) -> str: ...

    @abc.abstractmethod
    def compile(self, recipes: Sequence[str]) -> list[Binary]:
        """Called from many threads. Raises HotshapeError or CandidateError if any of them fails."""

    @abc.abstractmethod
    def bind(self, binary: Binary, case: Case, params: Params, operands: Operands) -> Launch:
        """The launch holds until the next one is bound."""

    def geometry(self, case: Case, params: Params) -> object:
        """What tells two launches of one binary apart."""
        return None


class CompilePool:
    def __init__(self, toolchain: Toolchain, cores: int) -> None:
        self._toolchain, self.cores = toolchain, cores
        self._threads = ThreadPoolExecutor(cores)
        self._builds: dict[str, Future[dict[str, Built]]] = {}

    def start(self, recipes: Sequence[str]) -> list[Future[dict[str, Built]]]:
        """A future for each recipe, whose result has it among others."""
        new = [r for r in dict.fromkeys(recipes) if r not in self._builds or self._builds[r].cancelled()]
        groups = max(min(self.cores, len(new)), -(-len(new) // self._toolchain.together))
        for group in (new[first::groups] for first in range(groups)):
            self._builds.update(dict.fromkeys(group, self._threads.submit(self._compile, group)))
        return [self._builds[recipe] for recipe in recipes]

    def binary(self, recipe: str) -> Binary:
        """Waits for it. Raises CandidateError."""
        binary = self.start([recipe])[0].result()[recipe].binary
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
