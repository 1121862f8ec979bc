"""One GPU's events in one process: what each adds to the program's time, and where start-up ends.

A phase begins whenever a kernel is seen for the first time. Loading, warm-up and an autotuner's trials are
so cut into short phases, while a program that steps keeps repeating what it has already run.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

# As runtime/preload/profiler.c writes them. One stands for `times` launches, and those that were not traced
# ran between its `stretch` and the next.
_WEIGHT = [("times", "i4"), ("stretch", "i4")]
EVENT = np.dtype([("start", "i8"), ("end", "i8"), ("name", "u8"), ("queued", "i4"), ("tag", "u4"), *_WEIGHT])
_CALL_BITS, _AFTER_WAIT, _FIRST, _IN_GRAPH, DEVICE_SHIFT = 2**21 - 1, 2**21, 2**22, 2**23, 24
NAMED = 2**63  # in a key: it is a kernel's name, not an intercepted call. The lowest bit says "in a graph".

_LAUNCH_GAP_NS = 3_000  # even queued kernels start this far apart, so it is the next one's cost
_LATENCY_NS = 12_000  # from a launch to its start on an idle GPU
_NODE_DELAY_NS = 120  # that CUPTI adds to a replay for each node, even if it traces none
_AMPLE_LEAD_NS = 50_000  # a host that is this far ahead keeps a faster GPU busy too
_PAUSE_NS = 500_000_000  # the program is not stepping: it compiles, saves, or waits for a request
_LEAST_LOOP_NS, _ALWAYS_STEADY_NS = 100_000_000, 10_000_000_000
_STEADY_SHARE = 0.25  # of the longest loop's time
_LEAST_REPEATS, _LEAST_LOOP_KERNELS = 3, 6


@dataclasses.dataclass
class Phase:
    # By key: launches, calls, nanoseconds, and those of them whose saving would be lost.
    totals: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)
    busy_ns: float = 0.0
    idle_ns: float = 0.0
    start_ns: int = 0
    end_ns: int = 0
    is_loop: bool = False  # it repeats many things that ran before it, which a trial or a sweep does not

    def absorb(self, other: "Phase") -> None:
        for key, total in other.totals.items():
            self.totals[key] = self.totals.get(key, 0) + total
        self.busy_ns += other.busy_ns
        self.idle_ns += other.idle_ns
        self.start_ns, self.end_ns = self.start_ns or other.start_ns, max(self.end_ns, other.end_ns)


class GpuTimeline:
    """Holds only the phases that may prove steady, so it stays small however long the program runs."""

    def __init__(self, is_new_layer: Callable[[int], bool]) -> None:
        """`is_new_layer` is asked once for each call's key. Another token count begins no phase."""
        self._is_new_layer = is_new_layer
        self._born: dict[int, int] = {}  # the number of the phase in which each key was first seen
        self._number = self._last_end = self._stretch = 0
        self._untraced_ns = 0.0  # of that stretch so far
        self._current = Phase()
        self.phases: list[Phase] = []
        self.rest = Phase()

    def add(self, events: np.ndarray, asides: Sequence[tuple[int, int]] = ()) -> None:
        """In the sorted spans of `asides`, the copies and the idle time are hotshape's own."""
        is_copy = (events["queued"] < 0) & (events["tag"] & _CALL_BITS == 0)
        events = events[~is_copy | (_aside_until(asides, events) < events["start"])]
        if not len(events):
            return
        events = events[np.argsort(events["end"], kind="stable")]
        follows_aside = _aside_until(asides, events) > np.append(self._last_end, events["end"][:-1])
        stretches = np.maximum.accumulate(np.append(self._stretch, events["stretch"]))
        resumes = np.diff(stretches) > 0
        cost, idle = _costs(events, self._last_end or int(events["start"].min()), resumes)
        self._last_end, self._stretch = max(self._last_end, int(events["end"][-1])), int(stretches[-1])
        call, in_graph = events["tag"] & _CALL_BITS, (events["tag"] & _IN_GRAPH) > 0
        untraced_ns = (cost + _NODE_DELAY_NS * in_graph) * (events["times"] - 1)
        idle[resumes] -= self._untraced_before(resumes, untraced_ns)
        idle[(idle < 0) | (idle > _PAUSE_NS) | follows_aside] = 0
        keys = np.where(call, call.astype("u8") << 1, (events["name"] | NAMED) >> 1 << 1) | in_graph
        columns = np.stack([np.ones(len(cost)), (events["tag"] & _FIRST) > 0, cost, cost * _hidden(events)])
        columns *= events["times"]

        def count(part: slice) -> None:
            if part.start < part.stop:
                distinct, which = np.unique(keys[part], return_inverse=True)
                sums = np.stack([np.bincount(which, column) for column in columns[:, part]], axis=1)
                totals = dict(zip(distinct.tolist(), sums, strict=True))
                span = int(events["start"][part.start]), int(events["end"][part.stop - 1])
                self._current.absorb(Phase(totals, sums[:, 2].sum(), idle[part].sum(), *span))

        done = 0
        for at in np.sort(np.unique(keys, return_index=True)[1]).tolist():
            if (key := int(keys[at])) not in self._born:
                if key & NAMED or self._is_new_layer(key):
                    count(slice(done, at))
                    self.end_phase()
                    done, idle[at] = at, 0
                self._born[key] = self._number
        count(slice(done, len(keys)))

    def _untraced_before(self, resumes: np.ndarray, untraced_ns: np.ndarray) -> np.ndarray:
        """The time that untraced launches took of the gap before each stretch."""
        so_far_ns = np.append(self._untraced_ns, untraced_ns).cumsum()
        *sums_ns, self._untraced_ns = np.diff(so_far_ns[np.append(resumes, True)], prepend=0)
        return np.array(sums_ns)

    def end_phase(self) -> None:
        phase, self._current = self._current, Phase()
        repeated = [key for key, total in phase.totals.items() if total[0] >= _LEAST_REPEATS]
        older = [key for key in repeated if self._born[key] < self._number]
        several_layers = sum(key < NAMED for key in repeated) > 1 and any(key < NAMED for key in older)
        phase.is_loop = phase.busy_ns >= _LEAST_LOOP_NS and (
            several_layers or len(older) >= _LEAST_LOOP_KERNELS
        )
        self._number += 1
        self.phases.append(phase)
        least_ns = _least_steady_ns(self.phases) or _STEADY_SHARE * _LEAST_LOOP_NS
        for short in (each for each in self.phases if each.busy_ns < least_ns):
            self.rest.absorb(short)
        self.phases = [each for each in self.phases if each.busy_ns >= least_ns]


def steady_phases(timelines: Sequence[GpuTimeline]) -> list[list[Phase]]:
    """Those of each timeline. A program without a loop has no start-up to tell apart, so all of it counts."""
    least_ns = _least_steady_ns([phase for each in timelines for phase in each.phases])
    if not least_ns:
        return [[*each.phases, each.rest] for each in timelines]
    found = []
    for timeline in timelines:
        long = [phase for phase in timeline.phases if phase.busy_ns >= least_ns]
        begun = (at for at, phase in enumerate(long) if phase.is_loop or phase.busy_ns >= _ALWAYS_STEADY_NS)
        found.append(long[next(begun, len(long)) :])
    return found


def _least_steady_ns(phases: Sequence[Phase]) -> float:
    return min(_ALWAYS_STEADY_NS, _STEADY_SHARE * max((p.busy_ns for p in phases if p.is_loop), default=0))


def _aside_until(asides: Sequence[tuple[int, int]], events: np.ndarray) -> np.ndarray:
    """For each event, the latest end of the spans that began before it."""
    starts, ends = np.array([(-1, -1), *asides]).T
    return np.maximum.accumulate(ends)[np.searchsorted(starts, events["start"]) - 1]


def _costs(events: np.ndarray, last_end: int, resumes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What each event adds to the time, and the idle time before it. Overlapping events share theirs."""
    start, end = events["start"] - _LAUNCH_GAP_NS * ~resumes, np.maximum(events["end"], last_end)
    before = np.concatenate([[last_end], end[:-1]])
    own_from = np.maximum(before, start)
    # A long kernel on another stream owns the gaps between those that end before it.
    earliest = _least_from_here(start)
    owner = _least_from_here(np.where(start == earliest, np.arange(len(start)), len(start)))
    busy_from = np.maximum(before, earliest)
    cost = end - own_from + np.bincount(owner, own_from - busy_from, len(start))
    idle = (busy_from - before).astype(float)
    # CUPTI makes the launch of a graph take far longer, which the program does not otherwise wait for.
    delay = np.where(events["tag"] & _IN_GRAPH, np.maximum(events["queued"] - _LATENCY_NS, 0), 0)
    return cost, idle - delay


def _hidden(events: np.ndarray) -> np.ndarray:
    """For each event, the share of a saving that the GPU would only spend waiting for the host.

    A saving arrives if the host stays ahead with its launches until it next waits for the GPU.
    """
    hidden, at = np.zeros(len(events)), np.flatnonzero(events["queued"] >= 0)
    if len(at) > 1:
        kernels = events[at]
        launched, end = kernels["start"] - kernels["queued"], kernels["end"][:-1]
        gap, waited = launched[1:] - end, end - launched[:-1]
        # A host that polls, or sleeps on a callback, shows by how soon after the GPU's end it goes on.
        told = (kernels["tag"][1:] & _AFTER_WAIT) > 0
        awaited = (gap > 0) & (told | ((waited > 2 * _AMPLE_LEAD_NS) & (gap < waited / 2)))
        lead = np.clip((kernels["queued"][1:] - _LATENCY_NS) / _AMPLE_LEAD_NS, 0, 1)
        lead[awaited | (launched[1:] == launched[:-1])] = 1
        # Each stretch between waits is raised above the one before, so that no minimum reaches across.
        floor = 2.0 * (np.cumsum(awaited) - awaited)
        hidden[at[:-1]] = 1 - (_least_from_here(lead + floor) - floor)
    return hidden.clip(0, 1)


def _least_from_here(values: np.ndarray) -> np.ndarray:
    return np.minimum.accumulate(values[::-1])[::-1]
