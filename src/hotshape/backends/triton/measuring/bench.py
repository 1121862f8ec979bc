"""What a captured launch and an engine's operation share: building, checking before timing, and timing."""

import abc
import contextlib
import statistics
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import torch

from hotshape.backends.cuda.device.timer import SUSTAINED_ROUNDS, sustained_rounds_s
from hotshape.backends.triton.measuring.compiling import Compilers, KernelCall
from hotshape.backends.triton.measuring.machines import TritonMachine
from hotshape.engine.measure.backend import SUSTAINED
from hotshape.engine.measure.bench import Bench
from hotshape.records.job import Survey
from hotshape.records.space import DEFAULT, Candidate, Family, Space
from hotshape.records.trial import CandidateError, Outcome, Verification

FAMILY = "triton"
_SHORTEST_US = 1e-3


class _Sized(Protocol):
    size_bytes: int


_SizedT = TypeVar("_SizedT", bound=_Sized)


class DeviceData:
    """Operands that stay on the device while there is room, the least recently used going first."""

    def __init__(self, room_bytes: int) -> None:
        self._room_bytes = room_bytes
        self._held: OrderedDict[Hashable, Any] = OrderedDict()

    @property
    def used_share(self) -> float:
        return float(sum(each.size_bytes for each in self._held.values()) / self._room_bytes)

    def get(self, key: Hashable, make: Callable[[], _SizedT]) -> _SizedT:
        if key not in self._held:
            while self.used_share > 1 and len(self._held) > 2:  # a task uses three at a time
                self._held.popitem(last=False)
            self._held[key] = make()
        self._held.move_to_end(key)
        found: _SizedT = self._held[key]
        return found


class TritonResources(NamedTuple):
    machine: TritonMachine
    compilers: Compilers
    data: DeviceData
    same_bits: bool


class Timed(NamedTuple):
    calls: Sequence[KernelCall]
    written_bytes: int
    reset: Callable[[], None] = lambda: None  # puts back what the calls work on in place

    def repeat(self) -> None:
        self.reset()
        run_all(self.calls)


class TritonBench(Bench):
    def __init__(self, resources: TritonResources, key: str) -> None:
        self.resources, self.key = resources, key
        self._built: set[Candidate] = set()
        self._checked: set[Candidate] = set()
        self._default_us, self._power_limited = 0.0, False

    @abc.abstractmethod
    def space(self) -> tuple[Space, list[dict[str, Any]]]:
        """With the configurations to try first."""

    @abc.abstractmethod
    def calls(self, candidate: Candidate) -> Sequence[KernelCall]:
        """For compiling, so nothing runs."""

    @abc.abstractmethod
    def timed(self, candidate: Candidate) -> Timed: ...

    @abc.abstractmethod
    def check(self, candidate: Candidate, thorough: bool) -> Verification: ...

    def survey(self) -> Survey:
        space, first = self.space()
        cores = self.resources.compilers.cores if self.resources.machine.compiles else 0
        families = (Family(FAMILY, space),) if space.parameters else ()
        suggestions = tuple(Candidate.of(FAMILY, each) for each in first)
        return Survey(self.key, families, suggestions, parallel_builds=cores + cores // 2)

    def build(self, candidate: Candidate) -> None:
        if candidate not in self._built and self.resources.machine.compiles:
            with self.refusals():
                self.load(self.calls(candidate))
            self._built.add(candidate)

    def load(self, calls: Sequence[KernelCall]) -> None:
        if self.resources.machine.compiles:
            if error := self.resources.compilers.finish(calls):
                raise CandidateError(Outcome.BUILD_FAILED, error)
            for call in calls:
                call.run(warmup=True)[1, 1, 1]  # only loading a binary shows that it needs too much

    def time(self, candidate: Candidate, launches: int, slot: int, regime: str) -> float:
        if candidate not in self._checked:
            started = time.monotonic()
            if not (verification := self._verified(candidate, thorough=False)).passed:
                raise CandidateError(Outcome.WRONG, verification.reason)
            if candidate == DEFAULT:
                self.verify_s = min(3.0, 2 * (time.monotonic() - started))
            self._checked.add(candidate)
        with self.refusals():
            timed, times = self.timed(candidate), []
        machine = self.resources.machine
        if regime == SUSTAINED:
            return machine.sustained(timed.repeat, self._default_us)
        for _ in range(launches):
            timed.reset()
            times.append(machine.time(lambda: run_all(timed.calls), timed.written_bytes))
        us = max(statistics.median(times), _SHORTEST_US)
        if not self._default_us:
            self._default_us, self._power_limited = us, machine.reaches_power_limit(timed.repeat, us)
        return us

    def other_regimes(self, candidate: Candidate) -> dict[str, int]:
        return {SUSTAINED: SUSTAINED_ROUNDS} if self._power_limited else {}

    def other_regimes_s(self) -> float:
        return sustained_rounds_s(self._default_us) if self._power_limited else 0.0

    def verify(self, candidate: Candidate) -> Verification:
        return self._verified(candidate, thorough=True)

    @contextlib.contextmanager
    def refusals(self) -> Iterator[None]:
        """An error costs only the candidate, unless the device has faulted."""
        try:
            yield
        except CandidateError:
            raise
        except torch.OutOfMemoryError as error:
            raise CandidateError(Outcome.UNSUPPORTED, "the device has no room for its arguments") from error
        except Exception as error:
            try:
                self.resources.machine.wait()
            except RuntimeError:
                raise CandidateError(Outcome.CRASHED, f"the GPU faulted: {_first_line(error)}") from error
            reason = f"it cannot be launched: {type(error).__name__}: {_first_line(error)}"
            raise CandidateError(Outcome.UNSUPPORTED, reason) from error

    def _verified(self, candidate: Candidate, thorough: bool) -> Verification:
        with self.refusals():
            return self.check(candidate, thorough)


def run_all(calls: Sequence[KernelCall]) -> None:
    for call in calls:
        call.run()


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]
