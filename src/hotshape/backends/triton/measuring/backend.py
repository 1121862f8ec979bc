"""The worker's back end for Triton kernels, which compiles on all cores while the device measures."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from hotshape.backends.cuda.device.driver import DriverError
from hotshape.backends.triton.engines.bench import OperationBench
from hotshape.backends.triton.measuring.bench import FAMILY, DeviceData, TritonBench, TritonResources
from hotshape.backends.triton.measuring.compiling import Compilers, TritonBuild
from hotshape.backends.triton.measuring.launch_bench import LaunchBench
from hotshape.backends.triton.measuring.machines import AmdGpu, Interpreter, NvidiaGpu, TritonMachine
from hotshape.engine.measure.bench import BUILD_TIMEOUT_S, BenchBackend
from hotshape.engine.measure.watch import Watch
from hotshape.errors import UnavailableError
from hotshape.records.device import Device
from hotshape.records.job import Batch, Survey
from hotshape.records.space import DEFAULT, Candidate
from hotshape.records.subject import EngineOperation, TritonLaunch
from hotshape.records.task import Task
from hotshape.records.trial import Baseline, CandidateError, Drift, Outcome, Trial

# Raising it retires the stored timings of Triton kernels.
_METHOD = "2"
_FEWEST, _AHEAD = 4, 24  # tasks whose defaults compile together
_LOADING_S = 3.0  # after which no task beyond the fewest is loaded


class TritonBackend(BenchBackend):
    screen_sample_us = 300.0
    confirm_sample_us = 500.0
    max_launches = 3  # each is timed alone, from cold caches
    patience_s = 20.0

    def __init__(self, device: str, nvrtc: str, cores: int, same_bits: bool, free: Sequence[str]) -> None:
        super().__init__()
        self._free = free
        try:
            machine = _machine(device, nvrtc)
        except (OSError, RuntimeError, AssertionError, DriverError, CandidateError) as error:
            raise UnavailableError(f"The program's PyTorch cannot open {device}: {error}.") from error
        compilers = Compilers(min(cores, len(os.sched_getaffinity(0))))
        self._resources = TritonResources(machine, compilers, DeviceData(machine.room_bytes), same_bits)
        self.device = Device(
            id=device,
            backend=device.partition(":")[0],
            model=machine.model,
            versions={},
            families={FAMILY: _METHOD},
            details=machine.details,
        )

    def open(self, task: Task, watch: Watch) -> TritonBench:
        if isinstance(task.subject, TritonLaunch):
            return LaunchBench(self._resources, task.key, task.subject, self._free)
        if isinstance(task.subject, EngineOperation):
            return OperationBench(self._resources, task.key, task.subject, watch.notice)
        raise CandidateError(Outcome.UNSUPPORTED, "it is no Triton kernel")

    def survey(self, task: Task, watch: Watch) -> Survey:
        """A run that resumes after the snapshots have gone has nothing more to try, which is no failure."""
        try:
            return super().survey(task, watch)
        except CandidateError as error:
            if error.outcome is not Outcome.UNSUPPORTED:
                raise
            return Survey(task.key, notices=(f"Triton kernels cannot be searched further: {error}.",))

    def conditions(self) -> dict[str, str | int]:
        return self._resources.machine.conditions()

    def baselines(self, tasks: Sequence[Task], watch: Watch) -> Iterator[Baseline]:
        """Defaults compile side by side. All that were loaded for that are timed, even past the limit."""
        if not self._resources.machine.compiles:
            yield from super().baselines(tasks, watch)
            return
        started, until = [], 0.0
        for task in tasks[:_AHEAD]:
            started.append(task)
            with contextlib.suppress(CandidateError):  # it is met again in its turn
                self._start(task, DEFAULT, watch)
            # The first has imported the program's packages, which may take longer than all the others.
            until = until or watch.clock() + _LOADING_S
            if self._resources.data.used_share > 0.5 or (watch.clock() > until and len(started) >= _FEWEST):
                break
        for task in started:
            yield from super().baselines([task], watch)

    def screen(self, batches: Sequence[Batch], watch: Watch) -> Iterator[Trial | Drift]:
        """It returns once cores fall idle. Builds that have not ended go on, and are asked for again."""
        if not self._resources.machine.compiles:
            yield from super().screen(batches, watch)
            return
        compilers = self._resources.compilers
        for batch in batches:
            waiting: dict[Candidate, list[TritonBuild]] = {}
            for candidate in batch.candidates:
                if waiting and watch.remaining_s <= 0:
                    break
                try:
                    waiting[candidate] = self._start(batch.task, candidate, watch)
                except CandidateError as error:
                    if error.outcome is Outcome.CRASHED:
                        raise
                    yield Trial(batch.task.key, candidate, error.outcome, reason=str(error))
            compilers.prefer({build for builds in waiting.values() for build in builds})
            while waiting and watch.remaining_s > 0:
                ready = [c for c, builds in waiting.items() if all(each.error is not None for each in builds)]
                if not ready:
                    watch.begin(batch.task, DEFAULT, BUILD_TIMEOUT_S)
                    compilers.attend(min(1.0, watch.remaining_s))
                    continue
                for record in super().screen([replace(batch, candidates=tuple(ready))], watch):
                    if isinstance(record, Trial):
                        record = replace(record, cost_s=record.cost_s + self._pay(waiting[record.candidate]))
                        best = min(batch.best_relative_time, record.relative_time or 1.0)
                        batch = replace(batch, best_relative_time=best)
                    yield record
                    compilers.attend(0)
                waiting = {candidate: each for candidate, each in waiting.items() if candidate not in ready}
                if compilers.wants_work:
                    break

    def _start(self, task: Task, candidate: Candidate, watch: Watch) -> list[TritonBuild]:
        bench = self._bench(task, watch)
        assert isinstance(bench, TritonBench)
        watch.begin(task, candidate, BUILD_TIMEOUT_S)
        with bench.refusals():
            return self._resources.compilers.start(bench.calls(candidate))

    def _pay(self, builds: Sequence[TritonBuild]) -> float:
        """Their share of the wall time while all cores are busy. A build that is used again costs nothing."""
        cost_s = sum(build.unpaid_s for build in builds) / self._resources.compilers.cores
        for build in builds:
            build.unpaid_s = 0.0
        return cost_s


def _machine(device: str, nvrtc: str) -> TritonMachine:
    platform, _, index = device.partition(":")
    if platform == "cpu":
        return Interpreter()
    return NvidiaGpu(int(index), nvrtc) if platform == "cuda" else AmdGpu(int(index))
