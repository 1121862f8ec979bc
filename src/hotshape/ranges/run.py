"""Share one budget between a search over representatives and rounds of checks."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from hotshape import engine
from hotshape.ranges.bands import Band, bands_of, crowded_groups
from hotshape.ranges.ledger import Ledger
from hotshape.ranges.passes import ENDED_EARLY, Passes
from hotshape.result import Result
from hotshape.schedule.summary import untouched
from hotshape.schedule.team import device_order
from hotshape.settings import Settings
from hotshape.store.database import Store
from hotshape.task import Task
from hotshape.workers.pool import Pool

_SEARCH_SHARE = 0.6  # of the time that is left; the checks get the rest
_LEAST_SEARCH_SHARE = 0.1  # of the budget, for another search to be worth its start
_SHORTEST_PASS_S = 0.5
_ROW_S = 2.5e-4  # to work out and write one problem's row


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
    passes = Passes(make_pool, store, settings, started, progress)
    with passes.running():
        for text in notices:
            passes.announce(text)
        if opened := passes.open_devices():
            device = opened[0].devices[0]
            bands = bands_of(groups, tasks, device.floor_us) if device.backend == "cuda" else []
            first, *others = _Run(tasks, bands, passes).tables(opened)
            return replace(first, notices=tuple(passes.notices), other_models=tuple(others))
        return Result(
            devices=(),
            elapsed_s=passes.elapsed_s,
            budget_s=settings.budget_s,
            speedup=1.0,
            speedup_ci=(1.0, 1.0),
            interrupted=passes.interrupted.is_set(),
            notices=tuple(passes.notices),
            problems=tuple(map(untouched, tasks)),
        )


class _Run:
    def __init__(self, tasks: Sequence[Task], bands: Sequence[Band], passes: Passes) -> None:
        self._tasks = tasks
        self._bands = {band.members[band.representative].key: band for band in bands}
        self._passes = passes
        self._ledgers: dict[str, Ledger] = {}  # by the key of their devices
        banded = {task.key for band in bands for task in band.members.values()}
        self._searched = [band.weighted_task() for band in bands]
        self._searched += [task for task in tasks if task.key not in banded]
        if banded:
            passes.announce(
                f"{len(banded):,} problems differ from others only in their token count: "
                f"{len(bands):,} are tuned for them, and the winners are checked across their ranges."
            )

    def tables(self, opened: Sequence[Result]) -> list[Result]:
        self._enter(opened)
        least_s = max(_LEAST_SEARCH_SHARE * self._passes.settings.budget_s, 4 * _SHORTEST_PASS_S)
        searched = self._searched
        while searched:
            more_to_find = self._search(searched)
            self._check()
            if self._left_s < least_s or not more_to_find:
                break
            # Time that the checks leave goes to the tasks that have no range.
            ledgers = self._ledgers.values()
            searched = [task for task in searched if any(task.key not in each.evidence for each in ledgers)]
        if self._left_s >= least_s:
            self._passes.announce(
                f"{ENDED_EARLY}, with {self._left_s:.0f} s left: nothing more is worth trying."
            )
        tables = [ledger.table(self._tasks) for ledger in self._ledgers.values()]
        return sorted(tables, key=lambda table: min(device_order(device.id) for device in table.devices))

    @property
    def _left_s(self) -> float:
        return self._passes.left_s - _ROW_S * len(self._tasks) * len(self._ledgers)

    def _enter(self, tables: Sequence[Result]) -> None:
        for table in tables:
            device = table.devices[0]
            self._ledgers.setdefault(device.key, Ledger(device, self._bands, self._passes)).add_search(table)

    def _search(self, tasks: Sequence[Task]) -> bool:
        """Whether another search might find more."""
        before_s = self._left_s
        self._enter(self._passes.search(tasks, (_SEARCH_SHARE if self._bands else 1) * before_s))
        idle = before_s - self._left_s < _LEAST_SEARCH_SHARE * before_s
        return bool(self._bands) and not self._passes.ended_early and not idle

    def _check(self) -> None:
        """The kinds of device take turns."""
        ledgers = list(self._ledgers.values())
        for ledger in ledgers:
            ledger.take_stock(self._searched)
        while ledgers:
            ledgers = [
                ledger
                for ledger in ledgers
                if self._left_s > _SHORTEST_PASS_S and ledger.check(self._left_s / len(ledgers))
            ]
