"""Run the engine again and again, and show the user one run."""

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from hotshape import engine
from hotshape.device import Device
from hotshape.errors import UnavailableError
from hotshape.ranges.shared_pool import SharedPool
from hotshape.result import Result
from hotshape.schedule.campaign import Campaign
from hotshape.settings import Settings
from hotshape.space import Candidate
from hotshape.store.database import Store
from hotshape.task import Task
from hotshape.workers.pool import Pool
from hotshape.workers.signals import stopping_sets

ENDED_EARLY = "Ended early"  # how the engine's notice starts, which for one pass is no news


class Passes:
    """It is also each pass's `Progress`."""

    def __init__(
        self,
        make_pool: Callable[[], Pool],
        store: Store,
        settings: Settings,
        started: float,
        progress: engine.Progress | None,
    ) -> None:
        self.settings = settings
        self.store = store
        self.interrupted = threading.Event()
        self.notices: dict[str, None] = {}
        self.ended_early = False  # whether the latest pass ran out of things to try
        self._pool = SharedPool(make_pool, self.interrupted)
        self._started = started
        self._progress = progress
        self._opened = self._lost = self._checking = False

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Closes the pool at the end. The engine listens for signals during a pass, and this in between."""
        with stopping_sets(self.interrupted), contextlib.ExitStack() as stack:
            stack.callback(self._pool.shut_down)
            yield

    @property
    def elapsed_s(self) -> float:
        return self._pool.now() - self._started

    @property
    def left_s(self) -> float:
        return 0.0 if self.interrupted.is_set() or self._lost else self.settings.budget_s - self.elapsed_s

    def open_devices(self) -> list[Result]:
        """An empty table for each kind that is ready first. Raises UnavailableError if no device opens."""
        tables = self.check([], {}, self.left_s)
        self._opened = True
        return tables

    def search(self, tasks: Sequence[Task], budget_s: float) -> list[Result]:
        return self._run(tasks, self.settings, budget_s)

    def check(
        self, tasks: Sequence[Task], only: dict[str, Candidate], budget_s: float, like: Device | None = None
    ) -> list[Result]:
        """Try one candidate for each task, on the devices that are equal to `like`."""
        settings = replace(self.settings, min_share_percent=0.0, warm_start=(), max_trials=None)
        return self._run(tasks, settings, budget_s, only, like)

    def update(self, campaign: Campaign | None, elapsed_s: float) -> None:
        if self._progress and (campaign.states if campaign else not self._opened):
            if campaign and self._checking:  # or each short round would announce three phases
                campaign = copy.copy(campaign)
                campaign.phase = "checking token ranges"
            self._progress.update(campaign, self.elapsed_s)

    def notice(self, text: str) -> None:
        if text.startswith(ENDED_EARLY):
            self.ended_early = True
        else:
            self.announce(text)

    def announce(self, text: str) -> None:
        if self._progress and text not in self.notices:
            self._progress.notice(text)
        self.notices[text] = None

    def _run(
        self,
        tasks: Sequence[Task],
        settings: Settings,
        budget_s: float,
        only: dict[str, Candidate] | None = None,
        like: Device | None = None,
    ) -> list[Result]:
        """A table for each kind of device that took part."""
        if budget_s <= 0:
            return []
        self.ended_early, self._checking = False, only is not None
        self._pool.begin(only, like)
        settings, now = replace(settings, budget_s=budget_s), self._pool.now()
        try:
            result = engine.run(tasks, self._pool, self.store, settings, started=now, progress=self)
        except UnavailableError as error:
            if not self._opened:
                raise
            self.announce(str(error))
            self._lost = self._pool.deserted
            return []
        if result.interrupted:
            self.interrupted.set()
        self._lost = self._pool.deserted
        return [table for table in result.tables if table.devices]
