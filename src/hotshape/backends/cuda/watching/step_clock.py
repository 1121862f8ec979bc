"""How fast a program steps, from the stamps of runtime/preload/clock.c."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from hotshape.backends.cuda.deployment import preloading, runtime_library
from hotshape.backends.cuda.watching.spool import drain
from hotshape.backends.plugin import Variables
from hotshape.backends.usage import Beat, Pace

STAMP = np.dtype([("time", "i8"), ("source", "u8"), ("call", "i8"), ("number", "u8")])
_MOST_STAMPS = 2**19  # of each process, the latest
_PAUSE_NS, _PAUSE_FACTOR = 500_000_000, 5
_SETTLING_SHARE = 1 / 3  # warm-up, and a card that has yet to reach its power limit
_LEAST_INTERVALS = 4


class CudaStepClock:
    """Raises HotshapeError if the runtime cannot be built."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._stamps: dict[str, np.ndarray] = defaultdict(lambda: np.empty(0, STAMP))
        self.variables: Variables = {
            "LD_PRELOAD": preloading(runtime_library()),
            "HOTSHAPE_CLOCK": "1",
            "HOTSHAPE_EVENTS": str(self._folder),
        }

    def poll(self, ended: bool = False) -> None:
        for process, stamps in drain(self._folder, "stamps", STAMP, ended):
            self._stamps[process] = np.concatenate([self._stamps[process], stamps])[-_MOST_STAMPS:]

    def pace(self) -> Pace:
        self.poll(ended=True)
        pace = Pace({}, {})
        for stamps in self._stamps.values():
            stamps = stamps[np.argsort(stamps["time"], kind="stable")]
            found = (_graph_beats(stamps[stamps["call"] == 0]), _call_beats(stamps[stamps["call"] > 0]))
            for beats, more in zip(pace, found, strict=True):
                for source, beat in more.items():
                    old = beats.get(source, Beat(0, 0.0))
                    beats[source] = Beat(old.times + beat.times, old.total_us + beat.total_us)
        return pace


def _graph_beats(stamps: np.ndarray) -> dict[int, Beat]:
    """From each replay to the next of any graph, so that a server's mix of sizes does not matter."""
    intervals, sources = np.diff(stamps["time"]), stamps["source"][:-1]
    beats = {}
    for source in np.unique(sources).tolist():
        own = intervals[sources == source]
        own = _settled(own[own <= _PAUSE_FACTOR * np.median(own)])
        if len(own) >= _LEAST_INTERVALS:
            beats[source] = Beat(len(own), float(own.sum()) / 1e3)
    return beats


def _call_beats(stamps: np.ndarray) -> dict[int, Beat]:
    """A line is fitted, since a layer's calls come in bursts and the stamps begin and end anywhere in one."""
    beats = {}
    for source in np.unique(stamps["source"]).tolist():
        own = stamps[stamps["source"] == source]
        steps = np.stack([np.diff(own["time"]), np.diff(own["call"])], axis=1)
        if len(steps) >= _LEAST_INTERVALS:
            longest_ns = max(_PAUSE_NS, _PAUSE_FACTOR * np.quantile(steps[:, 0], 0.9, method="lower"))
            steps = _settled(steps[(steps[:, 0] <= longest_ns) & (steps[:, 1] > 0)])
        if len(steps) >= _LEAST_INTERVALS:
            time_ns, calls = np.vstack([(0, 0), steps.cumsum(axis=0)]).T
            beats[source] = Beat(int(calls[-1]), float(np.polyfit(calls, time_ns, 1)[0] * calls[-1]) / 1e3)
    return beats


def _settled(intervals: np.ndarray) -> np.ndarray:
    return intervals[int(len(intervals) * _SETTLING_SHARE) :]
