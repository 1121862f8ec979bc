"""The coordinator's loop: hand out jobs, keep what comes back, and stop on time."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from hotshape.device import Device
from hotshape.errors import UnavailableError
from hotshape.job import Event, Lost, Notice, Ready
from hotshape.result import Result
from hotshape.schedule.campaign import Campaign
from hotshape.schedule.summary import summarise, untouched
from hotshape.schedule.team import Team, device_order
from hotshape.schedule.transfer import Transfer
from hotshape.settings import Settings, leeway_s
from hotshape.store.database import Store
from hotshape.store.history import own_history, read_history
from hotshape.task import Task
from hotshape.trial import Baseline, Outcome, Record, Trial
from hotshape.workers.pool import Pool
from hotshape.workers.signals import stopping_sets

_POLL_S = 0.1
_EARLY_SHARE = 0.9  # of the budget
_WRITING_S = 0.2  # kept back for stopping the workers and writing the results
_WRITING_EACH_S = 1e-4  # and this for each problem


class Progress(Protocol):
    def update(self, campaign: Campaign | None, elapsed_s: float) -> None:
        """Called often; `campaign` is None until a device is ready."""

    def notice(self, text: str) -> None: ...


def run(
    tasks: Sequence[Task],
    pool: Pool,
    store: Store,
    settings: Settings,
    *,
    started: float,
    progress: Progress | None = None,
    notices: Sequence[str] = (),
) -> Result:
    """Tune until the budget, counted from `started` on the pool's clock, is spent. Closes the pool.

    SIGINT, SIGTERM and SIGHUP end the run early, with a result. Raises UnavailableError if no device
    opens, and InputError, before anything is measured, for a warm start that cannot be read.
    """
    coordinator = _Coordinator(tasks, pool, store, settings, started, progress)
    interrupted = threading.Event()
    with stopping_sets(interrupted):
        try:
            for text in (*notices, *store.notices):
                coordinator.notice(text)
            coordinator.warm_start()
            coordinator.work(interrupted)
        finally:
            pool.close()
        coordinator.receive([(name, event) for name, event in pool.poll(0) if _is_beyond_doubt(event)])
        return coordinator.result(interrupted.is_set())


def _is_beyond_doubt(event: Event) -> bool:
    """A job scheduler signals compilers and workers too, so a failure at the very end may be its doing."""
    return event.outcome is Outcome.OK if isinstance(event, Baseline | Trial) else isinstance(event, Record)


class _Coordinator:
    def __init__(
        self,
        tasks: Sequence[Task],
        pool: Pool,
        store: Store,
        settings: Settings,
        started: float,
        progress: Progress | None,
    ) -> None:
        self._tasks = tasks
        self._pool = pool
        self._store = store
        self._settings = settings
        self._started = started
        self._progress = progress
        self._transfer = Transfer()
        self._teams: dict[str, Team] = {}  # by the key of their devices
        self._keys: dict[str, str] = {}  # of the devices that are present, by name
        self._writing_s = _WRITING_S + _WRITING_EACH_S * len(tasks)
        self._notices: dict[str, None] = {}
        self._losses: list[str] = []

    @property
    def _elapsed_s(self) -> float:
        return self._pool.now() - self._started

    def warm_start(self) -> None:
        for folder in self._settings.warm_start:
            if not self._transfer.remember(read_history(Path(folder), self._tasks, self._store)):
                self.notice(f"{folder} has nothing new on problems like these, so it gives no warm start.")

    def work(self, interrupted: threading.Event) -> None:
        budget_s = self._settings.budget_s
        # A job that overruns gets half of the tolerance that the budget promises, and is then cut off.
        last_s = budget_s + leeway_s(budget_s) - self._writing_s
        while not interrupted.is_set() and self._elapsed_s < last_s:
            for team in self._teams.values():
                for name, job in team.next_jobs(lambda: budget_s - self._writing_s - self._elapsed_s):
                    self._pool.submit(name, job)
            if not any(team.busy for team in self._teams.values()) and not self._pool.starting():
                break
            events = self._pool.poll(min(_POLL_S, last_s - self._elapsed_s))
            self.receive([each for each in events if not interrupted.is_set() or _is_beyond_doubt(each[1])])
            if self._progress:
                first = next(iter(self._teams.values()), None)
                self._progress.update(first.campaign if first else None, self._elapsed_s)
        if self._losses and not self._teams and not interrupted.is_set():
            raise UnavailableError(self._losses[-1])
        finished = self._teams and all(team.campaign.nothing_left for team in self._teams.values())
        if finished and self._elapsed_s < _EARLY_SHARE * budget_s:
            self.notice(
                f"Ended early, with {budget_s - self._elapsed_s:.0f} s left: nothing more is worth trying."
            )

    def receive(self, events: Sequence[tuple[str, Event]]) -> None:
        # Records reach the store in one transaction, but before any other event could act on them.
        unsaved: dict[str, list[Record]] = defaultdict(list)
        for name, event in events:
            key = self._keys.get(name)
            if not isinstance(event, Record):
                self._save(unsaved)
            elif key and self._teams[key].counts(name):
                unsaved[key].append(event)
            if isinstance(event, Ready):
                self._join(name, event.device)
            elif isinstance(event, Lost):
                self._leave(name, event.reason)
            elif isinstance(event, Notice):
                self.notice(event.text)
            elif key:
                self._teams[key].receive(name, event)
        self._save(unsaved)

    def notice(self, text: str) -> None:
        if text not in self._notices and self._progress:
            self._progress.notice(text)
        self._notices[text] = None

    def result(self, interrupted: bool) -> Result:
        teams = sorted(self._teams.values(), key=lambda team: min(map(device_order, team.devices)))
        common = Result(
            devices=(),
            elapsed_s=0.0,
            budget_s=self._settings.budget_s,
            speedup=1.0,
            speedup_ci=(1.0, 1.0),
            interrupted=interrupted,
        )
        first, *others = [self._table(team, common) for team in teams] or [
            replace(common, problems=tuple(map(untouched, self._tasks)), elapsed_s=self._elapsed_s)
        ]
        return replace(first, notices=tuple(self._notices), other_models=tuple(others))

    def _table(self, team: Team, common: Result) -> Result:
        campaign = team.campaign
        problems, speedup, speedup_ci = summarise(campaign)
        # A winner from an earlier run may have been confirmed on a device that took no part in this one.
        known = self._store.devices(campaign.device.key) | team.devices
        absent = {problem.winner.device for problem in problems if problem.winner} - team.devices.keys()
        names = [*sorted(team.devices, key=device_order), *sorted(absent)]
        cut_short = team.deserted and not campaign.nothing_left and not common.interrupted
        return replace(
            common,
            devices=tuple(known.get(name) or replace(campaign.device, id=name) for name in names),
            elapsed_s=self._elapsed_s,
            speedup=speedup,
            speedup_ci=speedup_ci,
            drift=tuple(campaign.drift),
            problems=tuple(problems),
            error=f"every {campaign.device.model} was lost" if cut_short else None,
        )

    def _save(self, unsaved: dict[str, list[Record]]) -> None:
        while unsaved:
            self._store.append(*unsaved.popitem())

    def _join(self, name: str, device: Device) -> None:
        key = self._keys[name] = device.key
        self._store.register(device, () if self._teams else self._tasks)
        if key not in self._teams:
            for text in self._losses:
                self.notice(text)
            if self._teams:
                self.notice(_difference(device, next(iter(self._teams.values())).campaign.device))
            transfer = self._transfer.copy()
            transfer.remember(own_history(self._store, self._tasks, key))
            campaign = Campaign(device, self._tasks, self._settings, transfer, self._store)
            campaign.start()
            self._teams[key] = Team(campaign, self.notice)
        self._teams[key].join(name, device)

    def _leave(self, name: str, reason: str) -> None:
        self._losses.append(reason)
        if self._teams:  # until a device works, this may be the error that ends the run
            self.notice(reason if name in reason else f"{name}: {reason}")
        if key := self._keys.pop(name, None):
            self._teams[key].leave(name)


def _difference(one: Device, other: Device) -> str:
    names = sorted(name for name, _ in one.versions.items() ^ other.versions.items())
    what = f"{one.model}, not {other.model}" if one.model != other.model else ", ".join(dict.fromkeys(names))
    return f"{one.id} differs from {other.id} ({what}), so each kind gets a table of its own."
