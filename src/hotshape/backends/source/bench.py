"""One case of a source kernel on one device."""

import contextlib
import statistics
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from hotshape.backends.source.operands import Operands
from hotshape.backends.source.rig import Launch
from hotshape.backends.source.stock import Stock
from hotshape.backends.source.toolchain import CompilePool, Toolchain
from hotshape.errors import InputError
from hotshape.job import Survey
from hotshape.kernels.cases import FAMILY, Subject, space_for
from hotshape.kernels.definition import Case, Kernel, Params
from hotshape.measure.backend import COLD
from hotshape.measure.bench import Bench
from hotshape.space import DEFAULT, Candidate, Family
from hotshape.task import Task, digest
from hotshape.trial import CandidateError, Outcome, Verification

_SMALLER_ROUNDS = 12
_REPEATS = 3  # of a finalist's check, since a race between threads does not show every time
_SHORTEST_US = 1e-3


class Workshop(NamedTuple):
    """What all the cases of a kernel share."""

    kernel: Kernel
    toolchain: Toolchain
    pool: CompilePool
    stock: Stock
    iterations: int | None


class SourceBench(Bench):
    """Its regimes beside COLD are the smaller sizes. No candidate is timed at a size before it is checked."""

    def __init__(self, shop: Workshop, task: Task) -> None:
        self._shop, self._key = shop, task.key
        subject = Subject.of(task)
        self.cases = {COLD: subject.case}
        for sizes in subject.smaller:
            self.cases[Case(sizes=sizes).label] = Case(types=subject.types, sizes=sizes)
        self._defaults = {regime: shop.kernel.default_for(case) for regime, case in self.cases.items()}
        self._space = space_for(shop.kernel, subject.case, subject.smaller)
        self.description = " ".join(f"{n}={v}" for n, v in self._defaults[COLD].items()) or "as shipped"
        self._checked: set[tuple[Candidate, str]] = set()
        self._sample_s = 0.0

    def survey(self) -> Survey:
        return Survey(self._key, (Family(FAMILY, self._space),))

    def recipe(self, candidate: Candidate, regime: str = COLD) -> str:
        toolchain, case = self._shop.toolchain, self.cases[regime]
        operands = self._shop.stock.get(case) if toolchain.needs_operands else None
        with _blamed():
            return toolchain.recipe(case, self._params(candidate, regime), operands)

    def identity(self, candidate: Candidate) -> str:
        """Equal for candidates that come out as the same kernel, launched alike."""
        binary = self._shop.pool.binary(self.recipe(candidate))
        with _blamed():
            geometry = self._shop.toolchain.geometry(self.cases[COLD], self._params(candidate, COLD))
        return digest([binary.content, binary.threads, binary.shared_bytes, geometry])

    def build(self, candidate: Candidate) -> None:
        # Operands that are slow to make must not pass for a candidate that hangs.
        for case in reversed(self.cases.values()):
            self._shop.stock.get(case)
        self._shop.pool.binary(self.recipe(candidate))

    def time(self, candidate: Candidate, launches: int, slot: int, regime: str) -> float:
        if (candidate, regime) not in self._checked:
            if not (verification := self._check(candidate, regime)).passed:
                raise CandidateError(Outcome.WRONG, verification.reason)
            self._checked.add((candidate, regime))
        started = time.monotonic()
        operands, launch = self._bound(candidate, regime)
        us = statistics.median(operands.time(launch) for _ in range(self._shop.iterations or launches))
        if candidate == DEFAULT and regime == COLD:
            self._sample_s = time.monotonic() - started
        return max(us, _SHORTEST_US)

    def verify(self, candidate: Candidate) -> Verification:
        results = [self._check(candidate, regime) for regime in self.cases for _ in range(_REPEATS)]
        return max(results, key=lambda result: (not result.passed, result.error))

    def plan(self, candidate: Candidate) -> dict[str, Any]:
        return {}

    def other_regimes(self, candidate: Candidate) -> dict[str, int]:
        return {regime: _SMALLER_ROUNDS for regime in self.cases if regime != COLD}

    def other_regimes_s(self) -> float:
        return 2 * _SMALLER_ROUNDS * (len(self.cases) - 1) * self._sample_s

    def _params(self, candidate: Candidate, regime: str) -> Params:
        return self._defaults[regime] if candidate == DEFAULT else candidate.values

    def _bound(self, candidate: Candidate, regime: str) -> tuple[Operands, Launch]:
        shop, case = self._shop, self.cases[regime]
        binary, operands = shop.pool.binary(self.recipe(candidate, regime)), shop.stock.get(case)
        with _blamed():
            return operands, shop.toolchain.bind(binary, case, self._params(candidate, regime), operands)

    def _check(self, candidate: Candidate, regime: str) -> Verification:
        operands, launch = self._bound(candidate, regime)
        started = time.monotonic()
        result = operands.check(launch)
        if candidate == DEFAULT and regime == COLD:
            self.verify_s = _REPEATS * (time.monotonic() - started)
        if result.passed or regime == COLD:
            return result
        return Verification(False, reason=f"at {regime}, {result.reason}")


@contextlib.contextmanager
def _blamed() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise CandidateError(Outcome.BUILD_FAILED, str(error)) from error
    except MemoryError as error:
        raise CandidateError(Outcome.UNSUPPORTED, "the device has no room for its scratch memory") from error
