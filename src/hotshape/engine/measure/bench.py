"""A whole back end from the few things that only the device knows, for kernels that run in the worker."""

import abc
import itertools
import math
import statistics
from collections import OrderedDict, deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from hotshape.engine.measure.backend import COLD
from hotshape.engine.measure.build_ahead import BuildAhead
from hotshape.engine.measure.device_lock import DeviceLock
from hotshape.engine.measure.watch import Watch
from hotshape.records.device import Device
from hotshape.records.job import Batch, Survey
from hotshape.records.space import DEFAULT, Candidate
from hotshape.records.task import Task
from hotshape.records.trial import Baseline, CandidateError, Drift, Outcome, Trial, Verification

BUILD_TIMEOUT_S = 300.0
_OPEN_BENCHES = 32
_DRIFT_FACTOR = 1.25
_CONTENDER_FACTOR = 1.08  # a first sample within this of the best earns two more
_GROUP_SIZE = 8  # candidates between two sentinels, which are timings of the default
_FRESH_S = 0.05  # for which a group's last sentinel also serves as the next one's first


class Bench(abc.ABC):
    """One task on one device. Any method may raise CandidateError."""

    description = ""  # what the default is
    verify_s = 0.0  # estimated wall time of verifying one candidate

    @abc.abstractmethod
    def survey(self) -> Survey: ...

    @abc.abstractmethod
    def build(self, candidate: Candidate) -> None:
        """Make the candidate ready to run, without running it. Cheap when repeated."""

    def compiles(self, candidate: Candidate) -> bool:
        """Whether `build_ahead` has anything to do for it."""
        return False

    def build_ahead(self, candidate: Candidate) -> None:  # noqa: B027 - most benches compile nothing
        """Do the part of `build` that needs no device, such as filling the compiler's cache.

        Several threads call it while the device measures. Errors are dropped, for `build` to meet again.
        """

    def adopt(self, candidate: Candidate, plan: dict[str, Any]) -> None:  # noqa: B027 - most build anew
        """Run this plan for the candidate. Only where plans hold more than the parameters say."""

    @abc.abstractmethod
    def time(self, candidate: Candidate, launches: int, slot: int, regime: str) -> float:
        """Mean µs of `launches` calls on the buffers that `slot` picks, first-call costs left out."""

    @abc.abstractmethod
    def verify(self, candidate: Candidate) -> Verification: ...

    @abc.abstractmethod
    def plan(self, candidate: Candidate) -> dict[str, Any]: ...

    def other_regimes(self, candidate: Candidate) -> dict[str, int]:
        return {}

    def other_regimes_s(self) -> float:
        """Estimated wall time of the rounds in the other regimes."""
        return 0.0

    def close(self) -> None:  # noqa: B027 - most benches hold nothing
        pass


class BenchBackend(abc.ABC):
    """Implements `Backend` over benches."""

    device: Device
    screen_sample_us = 200.0  # how long a sample should last
    confirm_sample_us = 1000.0
    max_launches = 64
    patience_s = 5.0  # beyond a generous multiple of the default's time, before a candidate counts as hung

    def __init__(self) -> None:
        self._benches: OrderedDict[str, Bench] = OrderedDict()
        self._default_us: dict[str, float] = {}
        self._slots = itertools.count()
        self.ahead = BuildAhead()
        self.lock: DeviceLock | None = None  # a worker sets it

    @abc.abstractmethod
    def open(self, task: Task, watch: Watch) -> Bench:
        """Raises CandidateError if the task cannot run here."""

    def conditions(self) -> dict[str, str | int]:
        return {}

    def baselines(self, tasks: Sequence[Task], watch: Watch) -> Iterator[Baseline]:
        for task in tasks:
            try:
                yield self._baseline(task, watch)
            except CandidateError as error:
                if error.outcome is Outcome.CRASHED:
                    raise
                yield Baseline(task.key, error.outcome, reason=str(error))
            if watch.remaining_s <= 0:
                return

    def survey(self, task: Task, watch: Watch) -> Survey:
        return self._bench(task, watch).survey()

    def screen(self, batches: Sequence[Batch], watch: Watch) -> Iterator[Trial | Drift]:
        for batch in batches:
            self._default_us.setdefault(batch.task.key, batch.default_us)
            yield from self._screen(batch, watch)
            if watch.remaining_s <= 0:
                return

    def adopt(self, task: Task, candidate: Candidate, plan: dict[str, Any], watch: Watch) -> None:
        bench = self._bench(task, watch)
        watch.begin(task, candidate, BUILD_TIMEOUT_S)
        bench.adopt(candidate, plan)

    def verify(self, task: Task, candidate: Candidate, watch: Watch) -> Verification:
        bench = self._built(task, candidate, watch)
        with watch.turn(self.lock):  # it runs on the device, where it would disturb another process's timing
            watch.begin(task, candidate, self._timeout_s(task) + 50 * bench.verify_s + 30)
            return bench.verify(candidate)

    def sample(
        self, task: Task, rounds: Sequence[Sequence[Candidate]], regime: str, watch: Watch
    ) -> list[list[float]]:
        if task.key not in self._default_us:
            self._baseline(task, watch)
        candidates = list(dict.fromkeys(itertools.chain(*rounds)))
        self._build_ahead(task, candidates, watch)
        for candidate in candidates:
            self._built(task, candidate, watch)
        launches = self._launches(task, self.confirm_sample_us)
        with watch.turn(self.lock):
            return [
                [self._time(task, candidate, launches, slot, watch, regime) for candidate in order]
                for order, slot in zip(rounds, self._slots, strict=False)
            ]

    def other_regimes(self, task: Task, candidate: Candidate) -> dict[str, int]:
        return self._benches[task.key].other_regimes(candidate)

    def plan(self, task: Task, candidate: Candidate) -> dict[str, Any]:
        return self._benches[task.key].plan(candidate)

    def _bench(self, task: Task, watch: Watch) -> Bench:
        if task.key not in self._benches:
            if len(self._benches) >= _OPEN_BENCHES:
                self._benches.popitem(last=False)[1].close()
            watch.begin(task, DEFAULT, BUILD_TIMEOUT_S)
            self._benches[task.key] = self.open(task, watch)
        self._benches.move_to_end(task.key)
        return self._benches[task.key]

    def _built(self, task: Task, candidate: Candidate, watch: Watch) -> Bench:
        bench = self._bench(task, watch)
        watch.begin(task, candidate, BUILD_TIMEOUT_S)
        self.ahead.wait(task.key, candidate)
        bench.build(candidate)
        return bench

    def _build_ahead(self, task: Task, candidates: Sequence[Candidate], watch: Watch) -> None:
        bench = self._bench(task, watch)
        if compiled := [candidate for candidate in candidates if bench.compiles(candidate)]:
            self.ahead.start(task.key, compiled, bench.build_ahead)

    def _timeout_s(self, task: Task) -> float:
        if task.key not in self._default_us:
            return BUILD_TIMEOUT_S
        return self.patience_s + 200e-6 * self._default_us[task.key]

    def _launches(self, task: Task, sample_us: float) -> int:
        return max(1, min(self.max_launches, round(sample_us / self._default_us[task.key])))

    def _time(
        self, task: Task, candidate: Candidate, launches: int, slot: int, watch: Watch, regime: str = COLD
    ) -> float:
        watch.begin(task, candidate, self._timeout_s(task))
        return self._benches[task.key].time(candidate, launches, slot, regime)

    def _baseline(self, task: Task, watch: Watch) -> Baseline:
        bench = self._built(task, DEFAULT, watch)
        with watch.turn(self.lock):
            return self._timed_default(task, bench, watch)

    def _timed_default(self, task: Task, bench: Bench, watch: Watch) -> Baseline:
        self._default_us[task.key] = self._time(task, DEFAULT, 1, next(self._slots), watch)
        launches = self._launches(task, self.confirm_sample_us)
        count = 3 if self._default_us[task.key] < 100_000 else 1
        started = watch.clock()
        us = statistics.median(
            self._time(task, DEFAULT, launches, next(self._slots), watch) for _ in range(count)
        )
        self._default_us[task.key] = us
        return Baseline(
            task.key,
            Outcome.OK,
            us,
            description=bench.description,
            sample_s=(watch.clock() - started) / count,
            verify_s=bench.verify_s,
            other_regimes_s=bench.other_regimes_s(),
        )

    def _screen(self, batch: Batch, watch: Watch) -> Iterator[Trial | Drift]:
        """Time groups of candidates between sentinels; a group during which the device changed is redone."""
        task, waiting, best = batch.task, deque(batch.candidates), batch.best_relative_time
        self._build_ahead(task, batch.candidates, watch)
        self._built(task, DEFAULT, watch)
        launches = self._launches(task, self.screen_sample_us)

        def sentinel() -> float:
            return self._time(task, DEFAULT, launches, next(self._slots), watch)

        before, stale_at = 0.0, -math.inf
        redone = set[Candidate]()
        while waiting:
            built = yield from self._build_group(task, waiting, watch)
            if not built:
                return
            with watch.turn(self.lock):
                before = sentinel() if watch.clock() > stale_at else before
                group = yield from self._time_group(task, built, launches, best * before, watch)
                after = sentinel()
                if _moved(before, after):
                    after = statistics.median([after, sentinel(), sentinel()])  # one slow sample is not drift
            stale_at = watch.clock() + _FRESH_S
            if watch.remaining_s <= 0:
                waiting.clear()
            drifted = _moved(before, after)
            if drifted:
                yield Drift(task.key, self.device.id, before, after, self.conditions())
            for candidate, us, cost_s in group:
                if drifted and candidate not in redone and watch.remaining_s > 0:
                    redone.add(candidate)
                    waiting.append(candidate)
                    continue
                # While the device drifts, the faster sentinel keeps a candidate from looking too good.
                default_us = min(before, after) if drifted else (before + after) / 2
                best = min(best, us / default_us)
                yield Trial(task.key, candidate, Outcome.OK, us, default_us, cost_s)
            before = after

    def _build_group(
        self, task: Task, waiting: deque[Candidate], watch: Watch
    ) -> Generator[Trial, None, dict[Candidate, float]]:
        """The next candidates that build, each with the seconds that took. The device is free meanwhile."""
        built: dict[Candidate, float] = {}
        while waiting and len(built) < _GROUP_SIZE:
            if built and self.ahead.is_pending(task.key, waiting[0]):
                break  # measure these while that one compiles
            candidate, started = waiting.popleft(), watch.clock()
            try:
                self._built(task, candidate, watch)
                built[candidate] = watch.clock() - started
            except CandidateError as error:
                yield _failed(task, candidate, error, watch.clock() - started)
            if watch.remaining_s <= 0:
                break
        return built

    def _time_group(
        self, task: Task, built: dict[Candidate, float], launches: int, best_us: float, watch: Watch
    ) -> Generator[Trial, None, list[tuple[Candidate, float, float]]]:
        """Each candidate that ran, with its µs and its cost in seconds."""
        group, timing_s = [], 0.0
        for candidate, build_s in built.items():
            if watch.remaining_s <= 0 and timing_s > build_s:
                continue  # out of time, unless that would waste a build that cost more
            started = watch.clock()
            try:
                us = self._screen_one(task, candidate, launches, best_us, watch)
                group.append((candidate, us, build_s + watch.clock() - started))
            except CandidateError as error:
                yield _failed(task, candidate, error, build_s + watch.clock() - started)
            timing_s = watch.clock() - started
        return group

    def _screen_one(
        self, task: Task, candidate: Candidate, launches: int, best_us: float, watch: Watch
    ) -> float:
        times = [self._time(task, candidate, launches, next(self._slots), watch)]
        if times[0] < best_us * _CONTENDER_FACTOR:
            times += [self._time(task, candidate, launches, next(self._slots), watch) for _ in range(2)]
        return statistics.median(times)


def _failed(task: Task, candidate: Candidate, error: CandidateError, cost_s: float) -> Trial:
    if error.outcome is Outcome.CRASHED:
        raise error
    return Trial(task.key, candidate, error.outcome, cost_s=cost_s, reason=str(error))


def _moved(before_us: float, after_us: float) -> bool:
    return max(before_us, after_us) > _DRIFT_FACTOR * min(before_us, after_us)
