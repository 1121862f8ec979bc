"""A program's workload, from the runtime's counters and from the events of its profiler."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from hotshape.backends.cuda.counts import GUARANTEES, HIT, CallCounts, read_counts_files
from hotshape.backends.cuda.deployment import preloading, runtime_library
from hotshape.backends.cuda.device.libraries import find_library
from hotshape.backends.cuda.device.telemetry import PowerWatch
from hotshape.backends.cuda.watching.spool import drain
from hotshape.backends.cuda.watching.symbols import readable
from hotshape.backends.cuda.watching.timeline import (
    DEVICE_SHIFT,
    EVENT,
    NAMED,
    GpuTimeline,
    Phase,
    steady_phases,
)
from hotshape.backends.hook import calls as hooked
from hotshape.backends.hook.inside.counting import TAG_BIT
from hotshape.backends.plugin import Variables
from hotshape.records.problem import Origin, Problem
from hotshape.records.profile import KernelTime, ProblemTime, Profile, by_name
from hotshape.records.subject import Gemm, Subject
from hotshape.workload.kernel_kinds import LIBRARY_GEMM, kind_of
from hotshape.workload.model import Entry, GpuTime, Workload
from hotshape.workload.tally import Call, Tally

_INJECTION = "CUDA_INJECTION64_PATH"
_COUNTER_BITS = 16  # of a call's tag; its event stands above them
_NAME_LENGTH, _MOST_KERNELS = 200, 200
_UNPROFILED = "so only calls were counted: start-up counts too, and there is no forecast for the program."
_IN_GRAPHS = (
    "A call in a CUDA graph was counted once, however often it is replayed; weigh those with "
    "`tune --tokens 1:500,32:200`."
)


class CudaRecorder:
    """Raises HotshapeError if the runtime cannot be built."""

    def __init__(self, folder: Path, profile: bool) -> None:
        self._folder, library = folder.absolute(), runtime_library()
        self._timelines: dict[tuple[str, int], GpuTimeline] = {}  # by process and device
        self._counters: dict[str, dict[int, CallCounts]] = {}  # by host
        self._hooked: list[hooked.HookedProcess] = []
        self._power = PowerWatch()
        self._why_unprofiled = (
            "The profiler is off"
            if not profile
            else f"Another tool holds {_INJECTION}" * (_INJECTION in os.environ)
        )
        self.variables: Variables = {
            "LD_PRELOAD": preloading(library),
            "HOTSHAPE_PLANS": None,
            "HOTSHAPE_COUNTS": str(self._folder),
            "HOTSHAPE_RECORD": "1",
        }
        if not self._why_unprofiled:
            cupti = find_library("cupti", 99)
            self.variables |= {
                _INJECTION: str(library),
                "HOTSHAPE_EVENTS": str(self._folder),
                "HOTSHAPE_CUPTI": str(cupti) if cupti else None,
            }

    def poll(self, ended: bool = False) -> None:
        self._power.sample()
        for process, events in drain(self._folder, "events", EVENT, ended):
            devices = events["tag"] >> DEVICE_SHIFT
            asides = hooked.read_asides(self._folder, *_host_and_pid(process))
            for device in set(devices.tolist()):
                if (process, device) not in self._timelines:
                    self._timelines[process, device] = GpuTimeline(self._layer_judge(process))
                self._timelines[process, device].add(events[devices == device], asides)

    def workload(self) -> Workload | None:
        self.poll(ended=True)
        files = read_counts_files(self._folder)
        self._counters = {host: file.counters for host, file in files.items()}
        counters = [counter for file in files.values() for counter in file.counters.values() if counter.calls]
        notes = [
            f"{file.uncounted_others:,} calls are missing, since one machine made too many distinct ones."
            for file in files.values()
            if file.uncounted_others
        ]
        if self._timelines:
            self._hooked = hooked.read_processes(self._folder)
            return self._profiled(counters, notes)
        if not counters:
            return None
        faults = [path.read_text("utf-8", "replace") for path in self._folder.glob("*.fault")]
        cause = self._why_unprofiled or next(iter(faults), "CUPTI recorded no kernel")
        hint = " Install it with the `cuda` extra." * ("not found" in cause)
        tally, passed_on = Tally(), Counter[str]()
        for counter in counters:
            if (usage := counter.usage) and (gemm := counter.gemm):
                passed_on.update({_declined(reason): calls for reason, calls in usage.fallbacks.items()})
                if usage.misses:
                    tally.add(Call(gemm.problem, gemm.origin, usage.misses))
            else:
                passed_on[counter.passed_on] += counter.calls
        notes += [
            f"Calls that cannot be tuned: {calls:,} of {why}." for why, calls in passed_on.most_common()
        ]
        notes.append(f"{cause}, {_UNPROFILED}{hint}")
        notes += [_IN_GRAPHS] if any(counter.captured for counter in counters) else []
        return Workload(tally.entries(), notes=tuple(notes))

    def _profiled(self, counters: Iterable[CallCounts], notes: list[str]) -> Workload:
        for timeline in self._timelines.values():
            timeline.end_phase()
        steady = dict(zip(self._timelines, steady_phases(list(self._timelines.values())), strict=True))
        times: dict[tuple[Problem, Origin], ProblemTime] = defaultdict(ProblemTime)
        other: list[KernelTime] = []
        hook_times: dict[str, tuple[Subject, ProblemTime]] = {}
        for (process, _), phases in steady.items():
            self._attribute(process, phases, times, hook_times, other)
        tally, problems = Tally(), defaultdict[Problem, ProblemTime](ProblemTime)
        for (problem, origin), time in times.items():
            if time.calls:
                tally.add(Call(problem, origin, time.calls, time.total_us / time.calls))
                problems[problem] = problems[problem].plus(time)
        cells = (cell for each in self._hooked for cell in each.cells.values())
        early = {cell.subject.call_key for cell in cells if cell.subject} - hook_times.keys()
        hook_times = {key: pair for key, pair in sorted(hook_times.items()) if pair[1].calls}
        for counter in counters:
            if (called := counter.problem) and called in problems:
                problems[called] = problems[called].plus(ProblemTime(graphs=counter.graphs))
            elif counter.usage and counter.usage.misses:
                early.add(counter.usage.subject.call_key)
        if early:
            notes.append(
                "Problems that ran only in start-up, such as an autotuner's trials, and are left out: "
                f"{len(early):,}. `capture --no-profile` counts every call."
            )
        kept = [phase for phases in steady.values() for phase in phases]
        all_ns = sum(
            phase.busy_ns for each in self._timelines.values() for phase in (*each.phases, each.rest)
        )
        profile = Profile(
            problems={Gemm(problem).call_key: time for problem, time in problems.items()}
            | {key: time for key, (_, time) in hook_times.items()},
            other=_abridged(by_name(other)),
            idle_us=float(sum(phase.idle_ns for phase in kept)) / 1e3,
            startup_us=max(0.0, float(all_ns - sum(phase.busy_ns for phase in kept)) / 1e3),
            at_power_limit=self._power.at_limit([(phase.start_ns, phase.end_ns) for phase in kept]),
            free_bytes=self._power.free_bytes,
        )
        timed = (Entry(subject, t.calls, t.total_us / t.calls) for subject, t in hook_times.values())
        entries = (*tally.entries(), *timed)
        return Workload(entries, notes=tuple(notes), gpu_time=GpuTime.of(profile, entries), profile=profile)

    def _attribute(
        self,
        process: str,
        phases: Iterable[Phase],
        times: dict[tuple[Problem, Origin], ProblemTime],
        hook_times: dict[str, tuple[Subject, ProblemTime]],
        other: list[KernelTime],
    ) -> None:
        lines = (path.read_text("utf-8", "replace") for path in self._folder.glob(f"{process}.names"))
        listed = (line.partition(" ") for text in lines for line in text.split("\n")[:-1])
        names = {(int(number) | NAMED) >> 1: readable(name) for number, _, name in listed if number.isdigit()}
        for key, total in (item for phase in phases for item in phase.totals.items()):
            launches, calls, us, hidden_us = (
                int(total[0]),
                int(total[1]),
                float(total[2]) / 1e3,
                float(total[3]) / 1e3,
            )
            if cell := self._cell(process, key):
                if cell.subject is None:
                    other.append(KernelTime(cell.passed_on[:_NAME_LENGTH], launches, us))
                    continue
                time = ProblemTime(calls, us, us * (key & 1), hidden_us, us * (cell.outcome == hooked.HIT))
                first, before = hook_times.get(cell.subject.call_key, (cell.subject, ProblemTime()))
                hook_times[first.call_key] = first, before.plus(time)
                continue
            counter, event = None if key & NAMED else self._counter(process, key), key >> 1 + _COUNTER_BITS
            if counter and (gemm := counter.gemm) and event not in GUARANTEES:
                time = ProblemTime(calls, us, us * (key & 1), hidden_us, us * (event == HIT))
                subject = gemm.problem, gemm.origin
                times[subject] = times[subject].plus(time)
                continue
            name = counter.passed_on or _declined(GUARANTEES[event]) if counter else names.get(key >> 1, "?")
            other.append(KernelTime(name[:_NAME_LENGTH], launches, us, kind_of(name) == LIBRARY_GEMM))

    def _counter(self, process: str, key: int) -> CallCounts | None:
        return self._counters.get(process.rpartition("@")[0], {}).get((key >> 1) % 2**_COUNTER_BITS)

    def _cell(self, process: str, key: int) -> hooked.Cell | None:
        """The hook's counter."""
        if key & NAMED or not key >> 1 & TAG_BIT:
            return None
        wanted = _host_and_pid(process)
        found = (each for each in reversed(self._hooked) if (each.host, str(each.pid)) == wanted)
        return next((each.cells.get((key >> 1) % TAG_BIT) for each in found), None)

    def _layer_judge(self, process: str) -> Callable[[int], bool]:
        """Calls that share two of their sizes are taken for one layer at two token counts."""
        seen: set[tuple[int | str, ...]] = set()

        def is_new_layer(key: int) -> bool:
            layers = {(key & 1, *layer) for layer in self._layers(process, key)}
            is_new = seen.isdisjoint(layers)
            seen.update(layers)
            return is_new

        return is_new_layer

    def _layers(self, process: str, key: int) -> list[tuple[int | str, ...]]:
        if key >> 1 & TAG_BIT:
            if not self._cell(process, key):
                self._hooked = hooked.read_processes(self._folder)
            cell = self._cell(process, key)
            return [(cell.subject.layer_key,)] if cell and cell.subject else []
        if not self._counter(process, key):
            self._counters = {host: file.counters for host, file in read_counts_files(self._folder).items()}
        if not (counter := self._counter(process, key)) or not counter.problem:
            return []
        m, n, k = counter.problem.m, counter.problem.n, counter.problem.k
        return [(m, 0, k), (m, n, 0), (0, n, k)]


def _host_and_pid(process: str) -> tuple[str, str]:
    """The runtime names a process HOST-USER-FORMAT@PID-TIME."""
    place, _, rest = process.rpartition("@")
    return place.rsplit("-", 2)[0], rest.partition("-")[0]


def _declined(reason: str) -> str:
    return f"cuBLAS: {reason}"


def _abridged(kernels: tuple[KernelTime, ...]) -> tuple[KernelTime, ...]:
    """Beyond the largest, each kind's kernels go under the name of the first of them."""
    first: dict[str, str] = {}
    small = [
        KernelTime(f"{first.setdefault(kind_of(k.name), k.name)} and others", k.launches, k.total_us, k.gemm)
        for k in kernels[_MOST_KERNELS:]
    ]
    return by_name([*kernels[:_MOST_KERNELS], *small])
