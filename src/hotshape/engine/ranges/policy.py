"""Share one budget between a search over representatives and rounds of checks."""

from collections.abc import Callable, Sequence

from hotshape.engine.ranges.bands import Band, RangeRules, bands_of, crowded_groups
from hotshape.engine.ranges.ledger import Ledger
from hotshape.engine.session import Session, Stop
from hotshape.records.result import Result
from hotshape.records.task import Task

Rules = Callable[[str], RangeRules]  # by the back end's name

_SEARCH_SHARE = 0.6  # of the time that is left; the checks get the rest
_LEAST_SEARCH_SHARE = 0.1  # of the budget, for another search to be worth its start
_SHORTEST_PASS_S = 0.5


def tune_with_ranges(session: Session, tasks: Sequence[Task], rules: Rules) -> Result:
    """A plain search, unless a weight has many token counts and the first device to open can serve ranges."""
    groups = crowded_groups(tasks)
    devices = session.await_device() if groups else []
    served = devices and rules(devices[0].backend).token_ranges
    bands = bands_of(groups, tasks, devices[0].floor_us) if served else []
    return _tune_bands(session, tasks, bands, rules) if bands else session.tune(tasks)


def _tune_bands(session: Session, tasks: Sequence[Task], bands: Sequence[Band], rules: Rules) -> Result:
    """Search each band's representative and every task outside the bands, and check the winners."""
    banded = {task.key for band in bands for task in band.members.values()}
    session.notice(
        f"{len(banded):,} problems differ from others only in their token count: "
        f"{len(bands):,} are tuned for them, and the winners are checked across their ranges."
    )
    session.keep_back(len(tasks) * len(session.devices))
    by_key = {band.members[band.representative].key: band for band in bands}
    searched = [band.weighted_task() for band in bands] + [task for task in tasks if task.key not in banded]
    ledgers = {
        device.key: Ledger(session, device, by_key, rules(device.backend)) for device in session.devices
    }
    least_s = max(_LEAST_SEARCH_SHARE * session.settings.budget_s, 4 * _SHORTEST_PASS_S)
    unranged = searched
    while unranged:
        before_s = session.left_s
        tables, stop = session.search(unranged, _SEARCH_SHARE * before_s)
        idle = before_s - session.left_s < _LEAST_SEARCH_SHARE * before_s
        for table in tables:
            if (device := table.devices[0]).key not in ledgers:
                ledgers[device.key] = Ledger(session, device, by_key, rules(device.backend))
            ledgers[device.key].add_search(table)
        _check(session, list(ledgers.values()), searched)
        if stop is Stop.FINISHED or idle or session.left_s < least_s:
            break
        # Time that the checks leave goes to the tasks that have no range.
        unranged = [
            task for task in unranged if any(task.key not in each.evidence for each in ledgers.values())
        ]
    tables = [ledgers[device.key].table(tasks) for device in session.devices if device.key in ledgers]
    return session.result(tables, tasks, finished=session.left_s >= least_s)


def _check(session: Session, ledgers: list[Ledger], searched: Sequence[Task]) -> None:
    """The kinds of device take turns."""
    for ledger in ledgers:
        ledger.find_winners(searched)
    while ledgers:
        ledgers = [
            ledger
            for ledger in ledgers
            if session.left_s > _SHORTEST_PASS_S and ledger.check(session.left_s / len(ledgers))
        ]
