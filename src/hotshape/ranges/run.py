"""Passes of the engine within one budget: a search over representatives, then rounds of checks."""

import contextlib
import signal
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from hotshape import engine
from hotshape.device import Device
from hotshape.errors import UnavailableError
from hotshape.ranges.bands import Band, bands_of, crowded_groups
from hotshape.ranges.evidence import Evidence, may_serve_a_range
from hotshape.ranges.rows import band_rows, totals, weighed
from hotshape.ranges.shared_pool import SharedPool
from hotshape.result import Result, TaskResult
from hotshape.schedule.campaign import Campaign
from hotshape.schedule.summary import summarise, untouched
from hotshape.schedule.transfer import Transfer
from hotshape.settings import Settings
from hotshape.space import Candidate
from hotshape.store.database import Store
from hotshape.task import Task
from hotshape.trial import Drift, Record
from hotshape.workers.pool import Pool

_SEARCH_SHARE = 0.6  # of the time that is left; the checks get the rest
_LEAST_SEARCH_SHARE = 0.1  # of the budget, for another search to be worth its start
_FIRST_CHECKS = 12  # from which the pace is learnt
_SHORTEST_PASS_S = 0.5
_ROW_S = 1e-4  # to work out and write one problem's row
_ENDED_EARLY = "Ended early"


def tune(
    tasks: Sequence[Task],
    make_pool: Callable[[], Pool],
    store: Store,
    settings: Settings,
    *,
    started: float,
    progress: engine.Progress | None = None,
    notices: Sequence[str] = (),
) -> Result:
    """`engine.run` for GEMM tasks, with token ranges where a weight has many counts and the device is CUDA.

    Every pool that `make_pool` gives is closed, and all must keep one clock.
    """
    if not (groups := crowded_groups(tasks)):
        return engine.run(
            tasks, make_pool(), store, settings, started=started, progress=progress, notices=notices
        )
    with _interruption() as interrupted:
        pool = SharedPool(make_pool, interrupted)
        try:
            passes = _Passes(pool, store, settings, started, progress, interrupted)
            for text in notices:
                passes.notice(text)
            if (device := passes.open_device()) is None:
                return passes.result([untouched(task) for task in tasks])
            bands = bands_of(groups, tasks, device.floor_us) if device.backend == "cuda" else []
            return passes.result(_RangeTuner(tasks, bands, passes, store, device).rows())
        finally:
            pool.shut_down()


@contextlib.contextmanager
def _interruption() -> Iterator[threading.Event]:
    """The engine listens during a pass, and this between passes."""
    asked = threading.Event()
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                restore.callback(signal.signal, number, signal.signal(number, lambda *_: asked.set()))
        yield asked


class _Passes:
    """Runs the engine again and again, and shows the user one run. It is each pass's `Progress`."""

    def __init__(
        self,
        pool: SharedPool,
        store: Store,
        settings: Settings,
        started: float,
        progress: engine.Progress | None,
        interrupted: threading.Event,
    ) -> None:
        self.settings = settings
        self.ended_early = False  # whether the latest pass ran out of things to try
        self._pool = pool
        self._store = store
        self._started = started
        self._progress = progress
        self._interrupted = interrupted
        self._lost = False
        self._devices: dict[str, Device] = {}
        self._notices: dict[str, None] = {}
        self._drift: dict[tuple[str, float, float], Drift] = {}  # each pass replays the earlier ones'

    @property
    def left_s(self) -> float:
        stopped = self._interrupted.is_set() or self._lost
        return 0.0 if stopped else self.settings.budget_s - (self._pool.now() - self._started)

    def open_device(self) -> Device | None:
        """None if the run ended first. Raises UnavailableError if no device opens."""
        self.run([], self.left_s, only={})
        return next(iter(self._devices.values()), None)

    def run(
        self, tasks: Sequence[Task], budget_s: float, only: dict[str, Candidate] | None = None
    ) -> dict[str, TaskResult]:
        """A search or, with `only`, a trial of one candidate for each task."""
        if budget_s <= 0:
            return {}
        settings = replace(self.settings, budget_s=budget_s)
        if only is not None:
            settings = replace(settings, min_share_percent=0.0, warm_start=(), max_trials=None)
        self.ended_early = False
        self._pool.begin(only)
        try:
            result = engine.run(
                tasks, self._pool, self._store, settings, started=self._pool.now(), progress=self
            )
        except UnavailableError as error:
            if not self._devices:
                raise
            self._lost = True
            self.notice(str(error))
            return {}
        if result.interrupted:
            self._interrupted.set()
        self._devices |= {device.id: device for device in result.devices}
        self._drift |= {(each.task, each.before_us, each.after_us): each for each in result.drift}
        return {row.key: row for row in result.problems} if result.devices else {}

    def update(self, campaign: Campaign | None, elapsed_s: float) -> None:
        if self._progress and (campaign.states if campaign else not self._devices):
            self._progress.update(campaign, self._pool.now() - self._started)

    def notice(self, text: str) -> None:
        if text.startswith(_ENDED_EARLY):
            self.ended_early = True
        else:
            self.announce(text)

    def announce(self, text: str) -> None:
        if self._progress and text not in self._notices:
            self._progress.notice(text)
        self._notices[text] = None

    def result(self, rows: Sequence[TaskResult]) -> Result:
        speedup, speedup_ci = totals(rows)
        return Result(
            devices=tuple(self._devices.values()),
            elapsed_s=self._pool.now() - self._started,
            budget_s=self.settings.budget_s,
            speedup=speedup,
            speedup_ci=speedup_ci,
            interrupted=self._interrupted.is_set(),
            notices=tuple(self._notices),
            drift=tuple(self._drift.values()),
            problems=tuple(rows),
        )


class _RangeTuner:
    def __init__(
        self, tasks: Sequence[Task], bands: Sequence[Band], passes: _Passes, store: Store, device: Device
    ) -> None:
        self._tasks = tasks
        self._bands = {band.members[band.representative].key: band for band in bands}
        self._passes = passes
        self._store = store
        self._device = device
        self._rows: dict[str, TaskResult] = {}  # of the tasks that are searched
        self._evidence: dict[str, Evidence] = {}  # by the representative's key

    def rows(self) -> list[TaskResult]:
        banded = {task.key for band in self._bands.values() for task in band.members.values()}
        searched = [band.weighted_task() for band in self._bands.values()]
        searched += [task for task in self._tasks if task.key not in banded]
        if banded:
            self._passes.announce(
                f"{len(banded):,} problems differ from others only in their token count: "
                f"{len(self._bands):,} are tuned for them, and the winners are checked across their ranges."
            )
        self._work(searched)
        rows = dict(self._rows)
        for key, band in self._bands.items():
            own = band_rows(band, self._rows[key], self._evidence.get(key), self._device)
            rows |= {row.key: row for row in own}
        return weighed(self._tasks, rows)

    @property
    def _left_s(self) -> float:
        return self._passes.left_s - _ROW_S * len(self._tasks)

    def _work(self, searched: Sequence[Task]) -> None:
        """Time that the checks leave goes to tasks without a range, so that no checked winner is replaced."""
        least_s = max(_LEAST_SEARCH_SHARE * self._passes.settings.budget_s, 4 * _SHORTEST_PASS_S)
        while searched:
            before_s = self._left_s
            self._rows |= self._passes.run(searched, (_SEARCH_SHARE if self._bands else 1) * before_s)
            if not self._rows:
                self._rows = _recalled(searched, self._records(), self._device, self._passes.settings)
            exhausted = self._passes.ended_early or before_s - self._left_s < 0.1 * before_s
            self._check()
            if self._left_s < least_s or exhausted or not self._bands:
                break
            searched = [task for task in searched if task.key not in self._evidence]
        if self._left_s >= least_s:
            self._passes.announce(
                f"{_ENDED_EARLY}, with {self._left_s:.0f} s left: nothing more is worth trying."
            )

    def _check(self) -> None:
        for key, band in self._bands.items():
            if key not in self._evidence and may_serve_a_range(band, self._rows[key], self._device):
                self._evidence[key] = Evidence(band, self._rows[key])
        self._recall_checks()
        count = _FIRST_CHECKS
        while (before_s := self._left_s) > _SHORTEST_PASS_S and (checks := self._next_checks(count)):
            tasks = [evidence.check_task(tokens) for evidence, tokens in checks]
            only = {task.key: evidence.candidate for task, (evidence, _) in zip(tasks, checks, strict=True)}
            rows = self._passes.run(tasks, before_s, only)
            judged = sum(
                task.key in rows and evidence.add(tokens, rows[task.key])
                for task, (evidence, tokens) in zip(tasks, checks, strict=True)
            )
            if not judged:
                return
            # A round that the budget cuts short leaves ranges half checked, so each aims at half of the time.
            count = int(judged * self._left_s / 2 / max(before_s - self._left_s, 1e-3))

    def _next_checks(self, count: int) -> list[tuple[Evidence, int]]:
        """All that the most promising bands want, until there are `count`."""
        checks: list[tuple[Evidence, int]] = []
        wishes = [(*evidence.wanted(), evidence) for evidence in self._evidence.values()]
        for _, counts, evidence in sorted(wishes, key=lambda wish: -wish[0]):
            if len(checks) < max(count, 1):
                checks += [(evidence, tokens) for tokens in counts]
        return checks

    def _recall_checks(self) -> None:
        """Earlier runs' checks count whether they won or lost, and even if this run has no time for more."""
        records, by_name = self._records(), defaultdict(list)
        for key in records:
            by_name[key.split()[0]].append(key)
        for evidence in self._evidence.values():
            tasks = evidence.tasks_among(by_name[evidence.name])
            rows = _recalled(list(tasks.values()), records, self._device, self._passes.settings)
            for tokens, task in tasks.items():
                evidence.add(tokens, rows[task.key])

    def _records(self) -> dict[str, list[Record]]:
        """By task. Searched tasks that have their row are left out, as their trials are most of the store."""
        records = defaultdict(list)
        for record in self._store.records(self._device.key):
            if record.task not in self._rows:
                records[record.task].append(record)
        return records


def _recalled(
    tasks: Sequence[Task], records: dict[str, list[Record]], device: Device, settings: Settings
) -> dict[str, TaskResult]:
    campaign = Campaign(device, tasks, settings, Transfer())
    for task in tasks:
        for record in records.get(task.key, ()):
            campaign.record(record)
    return {row.key: row for row in summarise(campaign)[0]}
