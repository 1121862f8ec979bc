"""Share one budget between searches over representatives and rounds of checks."""

import math
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from hotshape.engine.ranges.bands import SMALL_COUNT, Band, RangeRules, bands_of, groups_to_band
from hotshape.engine.ranges.evidence import Purpose
from hotshape.engine.ranges.ledger import Ledger
from hotshape.engine.schedule.priority import HIGH_PAYOFF
from hotshape.engine.session import Session, Stop
from hotshape.records.problem import SIZE_LIMIT
from hotshape.records.result import Result
from hotshape.records.task import Task
from hotshape.workload.token_groups import AUTO, TokenCover

Rules = Callable[[str], RangeRules]  # by the back end's name

_SEARCH_SHARE = 0.6  # of the time that is left; the checks get the rest
_LEAST_SEARCH_SHARE = 0.1  # of the budget, for another search to be worth its start
_COVER_SHARE = 0.85  # of the time that the workload's own counts leave; the rest tests the ranges inside
_COVER_S = 60.0  # under a `min_payoff`, which counts without calls could never reach
_COVER_STAGES = (
    SMALL_COUNT,
    256,
    SIZE_LIMIT,
)  # large counts are dear to judge, and would crowd out the small
_SHORTEST_PASS_S = 0.5
_NO_RANGES = "--cover-tokens has no effect here: only winners on NVIDIA GPUs serve ranges of token counts."


def tune_with_ranges(
    session: Session, tasks: Sequence[Task], rules: Rules, cover: TokenCover = AUTO
) -> Result:
    """A plain search, unless a weight has counts to share or cover, and the first device serves ranges."""
    groups = groups_to_band(tasks, cover)
    devices = session.await_device() if groups else []
    bands = []
    if devices and rules(devices[0].backend).token_ranges:
        bands = bands_of(groups, tasks, devices[0].floor_us, cover, session.settings.min_share_percent / 100)
    elif devices and cover.asked:
        session.notice(_NO_RANGES)
    return _RangeRun(session, bands, rules, cover).tune(tasks) if bands else session.tune(tasks)


class _RangeRun:
    def __init__(self, session: Session, bands: Sequence[Band], rules: Rules, cover: TokenCover) -> None:
        self._session, self._bands, self._rules = session, bands, rules
        self._ledgers = {
            each.key: Ledger(session, each, bands, rules(each.backend)) for each in session.devices
        }
        self._cover_s = math.inf if cover.asked or session.settings.min_payoff is None else _COVER_S

    def tune(self, tasks: Sequence[Task]) -> Result:
        """Search the workload's own counts, check the winners, and cover other counts in the time left."""
        session = self._session
        shared = [band for band in self._bands if len(band.members) > 1]
        banded = {task.key for band in shared for task in band.members.values()}
        if shared:
            session.notice(
                f"{len(banded):,} problems differ from others only in their token count: "
                f"{len(shared):,} are tuned for them, and the winners are checked across their ranges."
            )
        session.keep_back(len(tasks) * len(session.devices))
        unranged = [band.weighted_task() for band in shared] + [t for t in tasks if t.key not in banded]
        least_s = max(_LEAST_SEARCH_SHARE * session.settings.budget_s, 4 * _SHORTEST_PASS_S)
        # Where no member waits for checks, only counts without calls do, so a search that pays well goes on.
        share, leave_s = (_SEARCH_SHARE, 0.0) if shared else (1.0, (1 - _SEARCH_SHARE) * session.left_s)
        while unranged:
            before_s = session.left_s
            tables, stop = session.search(unranged, share * before_s, leave_s=leave_s)
            idle, leave_s = before_s - session.left_s < _LEAST_SEARCH_SHARE * before_s, 0.0
            self._add(tables)
            self._check(Purpose.MEMBERS)
            self._cover()
            if stop is Stop.FINISHED or idle or session.left_s < least_s:
                break
            # Time that is still left goes to the tasks that have no range.
            ledgers = self._ledgers.values()
            unranged = [task for task in unranged if any(task.key not in each.evidence for each in ledgers)]
        return self._result(tasks, finished=session.left_s >= least_s)

    def _add(self, tables: Iterable[Result]) -> None:
        for table in tables:
            if (device := table.devices[0]).key not in self._ledgers:
                self._ledgers[device.key] = Ledger(
                    self._session, device, self._bands, self._rules(device.backend)
                )
            self._ledgers[device.key].add_search(table)

    def _cover(self) -> None:
        """Winners for unseen counts and holes, the small counts first; then more checks inside ranges."""
        session = self._session
        began_s, allowed_s = session.elapsed_s, min(session.left_s, self._cover_s)
        end_s = began_s + _COVER_SHARE * allowed_s
        settings = replace(session.settings, min_share_percent=0, min_payoff=HIGH_PAYOFF)
        for most_tokens in _COVER_STAGES:
            earlier: set[str] = set()
            while True:
                self._check(Purpose.UNSEEN, most_tokens, end_s)
                tasks = {t.key: t for each in self._ledgers.values() for t in each.unsearched(most_tokens)}
                budget_s = _SEARCH_SHARE * self._left_s(end_s)
                if not tasks or tasks.keys() == earlier or budget_s < _SHORTEST_PASS_S:
                    break
                self._add(session.search(list(tasks.values()), budget_s, settings=settings).tables)
                earlier = set(tasks)
        self._check(Purpose.REFINING, end_s=began_s + allowed_s)
        self._cover_s -= session.elapsed_s - began_s

    def _check(self, least: Purpose, most_tokens: int = SIZE_LIMIT, end_s: float = math.inf) -> None:
        """The kinds of device take turns."""
        ledgers = list(self._ledgers.values())
        for ledger in ledgers:
            ledger.update()
        while ledgers:
            ledgers = [
                ledger
                for ledger in ledgers
                if self._left_s(end_s) > _SHORTEST_PASS_S
                and ledger.check(self._left_s(end_s) / len(ledgers), least, most_tokens)
            ]
        for ledger in self._ledgers.values():
            ledger.update()

    def _left_s(self, end_s: float) -> float:
        return min(self._session.left_s, end_s - self._session.elapsed_s)

    def _result(self, tasks: Sequence[Task], finished: bool) -> Result:
        session = self._session
        ledgers = [self._ledgers[device.key] for device in session.devices if device.key in self._ledgers]
        unseen = ledgers[0].unseen_counts()
        if unseen.total:
            later = f" Another run goes on with the {unseen.unreached:,} that this one did not reach."
            session.notice(
                f"Winners also serve {unseen.served:,} of the {unseen.total:,} token counts that the "
                f"workload lacks within its weights' spans.{later if unseen.unreached else ''}"
            )
        tables = [ledger.table(tasks) for ledger in ledgers]
        return session.result(tables, tasks, finished=finished and not unseen.unreached)
