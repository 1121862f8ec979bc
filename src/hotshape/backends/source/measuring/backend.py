"""The source back end: one tuner's kernel on one device, compiled on all cores while the device measures."""

import contextlib
import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from pathlib import Path

from msgspec.structs import replace

from hotshape.backends.source.cases import CHECK_VERSION
from hotshape.backends.source.code import Code
from hotshape.backends.source.measuring.bench import KernelContext, SourceBench
from hotshape.backends.source.measuring.cubins import CompilerProcess, Cubins
from hotshape.backends.source.measuring.cuda_executor import CudaExecutor
from hotshape.backends.source.measuring.executor import Executor
from hotshape.backends.source.measuring.hip_executor import HipExecutor
from hotshape.backends.source.measuring.host_executor import HostExecutor
from hotshape.backends.source.measuring.libraries import Libraries
from hotshape.backends.source.measuring.operand_cache import MOST_AHEAD, OperandCache
from hotshape.backends.source.toolchain import Builds, Toolchain
from hotshape.backends.source.tuners import load
from hotshape.engine.measure.bench import BUILD_TIMEOUT_S, Bench, BenchBackend
from hotshape.engine.measure.watch import Watch
from hotshape.errors import UnavailableError
from hotshape.records.device import Device
from hotshape.records.job import Batch
from hotshape.records.space import DEFAULT, Candidate
from hotshape.records.task import Task
from hotshape.records.trial import Baseline, CandidateError, Drift, Outcome, Trial

_SMALLER_LAUNCHES = 5
# A poor first sample is a candidate's last, so a short call's is a median, which survives one pre-emption.
_HOST_SCREEN_US = 3000.0
_EXECUTORS: dict[str, Callable[[int], Executor]] = {
    "c": HostExecutor,
    "nvcc": CudaExecutor,
    "hipcc": HipExecutor,
}


class SourceBackend(BenchBackend):
    screen_sample_us = 300.0
    confirm_sample_us = 500.0
    max_launches = 5  # each is timed alone, from cold caches

    def __init__(
        self, device: str, file: str, variant: int, cores: int, iterations: int | None, fingerprint: str
    ) -> None:
        super().__init__()
        kernel, index = load(Path(file))[variant], int(device.partition(":")[2])
        code = Code(kernel, Path(file))
        if code.fingerprint != fingerprint:  # its times would be stored under another version's key
            raise UnavailableError(f"{file} or a file that it includes is not as it was where the run began.")
        toolchain: Toolchain
        if kernel.language in ("cuda", "triton"):
            processes = [CompilerProcess() for _ in range(cores)]  # they start while the GPU opens
            self._executor: Executor = (gpu := CudaExecutor(index, capturable=True))
            toolchain = Cubins(code, variant, gpu, processes)
        else:
            self._executor = _EXECUTORS[kernel.language](index)
            toolchain = Libraries(code, self._executor)
        executor = self._executor
        builds, operands = Builds(toolchain, cores), OperandCache(code, executor, cores)
        self._context = KernelContext(kernel, executor, toolchain, builds, operands, iterations)
        self._known: dict[tuple[str, str], Trial] = {}  # by task and identity
        self.patience_s = 5.0 if executor.measures_on_host else 15.0
        if executor.measures_on_host:
            self.screen_sample_us = _HOST_SCREEN_US
        self.device = Device(
            id=device,
            backend="source",
            model=executor.model,
            versions={
                **executor.versions,
                "method": f"timer {executor.timer_version}, {CHECK_VERSION}",
                kernel.language: toolchain.version,
                "iterations": str(iterations),
            },
            details={"arch": executor.arch, **executor.details, "tuner": file},
            batch_s=toolchain.batch_s,
            verification="the tuner's reference, for every candidate",
        )

    def open(self, task: Task, watch: Watch) -> Bench:
        return SourceBench(self._context, task)

    def conditions(self) -> dict[str, str | int]:
        return self._executor.conditions()

    def baselines(self, tasks: Sequence[Task], watch: Watch) -> Iterator[Baseline]:
        benches = [SourceBench(self._context, task) for task in tasks]
        ahead = 0 if self._executor.measures_on_host else MOST_AHEAD
        if ahead and not self._context.toolchain.needs_operands:
            with contextlib.suppress(CandidateError):  # it is met again below
                self._context.builds.start([bench.recipe(DEFAULT) for bench in benches])
        for position, task in enumerate(tasks):
            for bench in benches[position : position + ahead]:
                for case in bench.cases.values():
                    self._context.operands.prefetch(case)
            yield from super().baselines([task], watch)
            if watch.remaining_s <= 0:
                return

    def screen(self, batches: Sequence[Batch], watch: Watch) -> Iterator[Trial | Drift]:
        # The scheduler reserves one batch's time beyond the deadline, so what has compiled is still timed.
        extended = _ExtendedWatch(watch, self.device.batch_s)
        for batch in batches:
            bench = self._bench(batch.task, watch)
            assert isinstance(bench, SourceBench)
            for costs_s in self._compiled(bench, batch, extended):
                for record in self._screen_distinct(
                    bench, replace(batch, candidates=tuple(costs_s)), extended
                ):
                    if isinstance(record, Trial):
                        record = replace(record, cost_s=record.cost_s + costs_s[record.candidate])
                        best = min(batch.best_relative_time, record.relative_time or 1.0)
                        batch = replace(batch, best_relative_time=best)
                    yield record
            if watch.remaining_s <= 0:
                return

    def _compiled(self, bench: SourceBench, batch: Batch, watch: Watch) -> Iterator[dict[Candidate, float]]:
        """Candidates as they become ready, each with its share of the wall time when all cores are busy."""
        builds, recipes, unrendered = self._context.builds, {}, {}
        watch.begin(batch.task, DEFAULT, BUILD_TIMEOUT_S)
        for candidate in batch.candidates:
            try:
                recipes[candidate] = bench.recipe(candidate)
            except CandidateError:
                unrendered[candidate] = 0.0
        waiting = dict(zip(recipes, builds.start(list(recipes.values())), strict=True))
        if unrendered:
            yield unrendered
        try:
            while waiting:
                first = len(waiting) == len(recipes)
                # Each compiler has a time limit of its own, which blames the right candidate.
                watch.begin(batch.task, DEFAULT, 8 * BUILD_TIMEOUT_S)
                futures.wait(waiting.values(), None if first else watch.remaining_s, futures.FIRST_COMPLETED)
                if self._executor.measures_on_host:  # so no compiler may run while it measures
                    futures.wait(waiting.values(), max(0.0, watch.remaining_s))
                    waiting = {candidate: build for candidate, build in waiting.items() if not build.cancel()}
                    futures.wait(waiting.values(), self.patience_s)
                ready = [candidate for candidate, build in waiting.items() if build.done()]
                yield {c: waiting.pop(c).result()[recipes[c]].core_s / builds.cores for c in ready}
                if watch.remaining_s <= 0:
                    return
        finally:
            for build in waiting.values():
                build.cancel()

    def _screen_distinct(self, bench: SourceBench, batch: Batch, watch: Watch) -> Iterator[Trial | Drift]:
        """Of candidates that come out as the same kernel one is timed, and the others get its result."""
        key, identities = batch.task.key, dict[Candidate, str]()
        watch.begin(batch.task, DEFAULT, BUILD_TIMEOUT_S)
        default = Trial(key, DEFAULT, Outcome.OK, batch.default_us, batch.default_us)
        self._known[key, bench.identity(DEFAULT)] = default
        for candidate in batch.candidates:
            try:
                identities[candidate] = bench.identity(candidate)
            except CandidateError as error:
                yield Trial(key, candidate, error.outcome, reason=str(error))
        new = {identity: c for c, identity in identities.items() if (key, identity) not in self._known}
        for record in super().screen([replace(batch, candidates=tuple(new.values()))] if new else [], watch):
            if isinstance(record, Trial):
                record = self._with_smaller_sizes(bench, batch.task, record, watch)
                self._known[key, identities.pop(record.candidate)] = record
            yield record
        for candidate, identity in identities.items():
            if twin := self._known.get((key, identity)):
                reason = "; ".join(filter(None, [f"the same kernel as {twin.candidate.label}", twin.reason]))
                yield replace(twin, candidate=candidate, cost_s=0.0, reason=reason)

    def _with_smaller_sizes(self, bench: SourceBench, task: Task, trial: Trial, watch: Watch) -> Trial:
        """Rank a candidate that loses at a smaller size as a loser, since only one finalist is confirmed."""
        if not trial.us or (trial.relative_time or 1) >= 1:
            return trial

        def us(candidate: Candidate, regime: str) -> float:
            with watch.turn(self.lock):
                watch.begin(task, candidate, self._timeout_s(task) + 30)  # Triton compiles for each size
                return bench.time(candidate, _SMALLER_LAUNCHES, 0, regime)

        for regime in bench.smaller_sizes:
            ratios: list[float] = []
            while len(ratios) < 3 and min(ratios, default=1) > 0.97:
                default_us = us(DEFAULT, regime)
                try:
                    ratios.append(us(trial.candidate, regime) / default_us)
                except CandidateError as error:
                    if error.outcome is Outcome.CRASHED:
                        raise
                    return Trial(task.key, trial.candidate, error.outcome, reason=str(error))
            if (ratio := statistics.median(ratios)) > 1:
                # Its time stands, but it ranks by the ratio at which it loses.
                return replace(trial, default_us=trial.us / ratio, reason=f"it loses at {regime}")
        return trial


class _ExtendedWatch(Watch):
    """Reports to the same supervisor, but with a later deadline."""

    def __init__(self, watch: Watch, further_s: float) -> None:
        super().__init__(watch.send, watch.remaining_s + further_s, watch.clock)
        self._watch = watch

    def begin(self, task: Task, candidate: Candidate, timeout_s: float) -> None:
        self._watch.begin(task, candidate, timeout_s)
