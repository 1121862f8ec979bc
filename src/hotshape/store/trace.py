"""The course of a search, read back from a result folder's store."""

import dataclasses
import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import msgspec

from hotshape.errors import InputError
from hotshape.records.space import Candidate
from hotshape.records.trial import Outcome, Outline, Trial, TrialOutline
from hotshape.store.history import read_only
from hotshape.store.result_files import STORE_NAME

_EXAMPLES = 3  # of each way to fail, for each task
_CHUNK_ROWS = 4096  # read between two checks of the deadline


@dataclasses.dataclass
class Trace:
    """Moments are seconds spent on trials, summed over devices and runs. The mappings go by task."""

    search_s: float = 0.0
    last_at: float | None = None  # Unix time of the latest record
    # (moment, time relative to the default) of each new best, for the tasks whose winner was screened.
    steps: dict[str, list[tuple[float, float]]] = dataclasses.field(default_factory=dict)
    winner_times: dict[str, float] = dataclasses.field(default_factory=dict)  # relative, in screening
    failed: dict[str, list[Trial]] = dataclasses.field(default_factory=dict)
    timed: list[Trial] = dataclasses.field(default_factory=list)


def read_trace(
    folder: Path,
    device_key: str,
    winners: Mapping[str, Candidate | None],
    *,
    keep_trials: bool = False,
    deadline: float = math.inf,
) -> Trace:
    """Of the tasks that `winners` names. The folder is left as it is.

    Raises InputError if the store cannot be read, and TimeoutError at `deadline` on `time.monotonic`.
    """
    path = folder / STORE_NAME
    if not path.is_file():
        raise InputError(f"The folder has no {STORE_NAME}.")
    reading = _Reading(winners, keep_trials)
    with read_only(path) as db:
        rows = db.execute(
            "SELECT task, at, CAST(body AS BLOB) FROM records WHERE +device = ? ORDER BY id", (device_key,)
        )
        while (some := rows.fetchmany(_CHUNK_ROWS)) and time.monotonic() < deadline:
            for task, at, body in some:
                if task in winners:
                    reading.add(task, at, body)
    if some:
        raise TimeoutError
    return reading.finished()


class _Reading:
    def __init__(self, winners: Mapping[str, Candidate | None], keep_trials: bool) -> None:
        self._trace = Trace()
        self._keep_trials = keep_trials
        self._winners = {task: msgspec.json.encode(each) for task, each in winners.items() if each}
        self._outline = msgspec.json.Decoder(Outline).decode
        self._trial = msgspec.json.Decoder(Trial).decode
        self._gains: dict[str, list[tuple[float, float, bytes]]] = defaultdict(list)
        self._failed: set[tuple[str, bytes]] = set()
        self._counts: Counter[tuple[str, Outcome]] = Counter()
        self._timed: dict[tuple[str, bytes], Trial] = {}

    def add(self, task: str, at: float, body: bytes) -> None:
        try:
            record = self._outline(body or b"")
            self._trace.last_at = at
            if type(record) is TrialOutline:
                self._add_trial(task, record, body)
        except (msgspec.DecodeError, UnicodeError):
            pass  # a damaged row, which a resumed run passes over too

    def finished(self) -> Trace:
        trace = self._trace
        for task in trace.winner_times:
            steps = trace.steps[task] = []
            for moment, relative, name in self._gains[task]:
                # A candidate that was fast and then turned out wrong was never a gain.
                if (not steps or relative < steps[-1][1]) and (task, name) not in self._failed:
                    steps.append((moment, relative))
        trace.timed = [trial for key, trial in self._timed.items() if key not in self._failed]
        return trace

    def _add_trial(self, task: str, outline: TrialOutline, body: bytes) -> None:
        trace, name = self._trace, bytes(outline.candidate)
        trace.search_s += outline.cost_s
        if outline.outcome is not Outcome.OK:
            self._failed.add((task, name))
            self._counts[task, outline.outcome] += 1
            if self._counts[task, outline.outcome] <= _EXAMPLES:
                trace.failed.setdefault(task, []).append(self._trial(body))
        elif outline.us and outline.default_us:
            if self._keep_trials:
                self._timed[task, name] = self._trial(body)
            if task in self._winners and (relative := outline.us / outline.default_us) < 1:
                self._gains[task].append((trace.search_s, relative, name))
                if name == self._winners[task]:
                    trace.winner_times.setdefault(task, relative)
