"""What the passes have found on one kind of device."""

from collections import defaultdict
from collections.abc import Sequence

from hotshape.device import Device
from hotshape.ranges.bands import Band
from hotshape.ranges.evidence import Evidence, may_serve_a_range
from hotshape.ranges.passes import Passes
from hotshape.ranges.rows import band_rows, totals, weighed
from hotshape.result import Result, TaskResult
from hotshape.schedule.campaign import Campaign
from hotshape.schedule.summary import summarise
from hotshape.schedule.transfer import Transfer
from hotshape.task import Task
from hotshape.trial import Drift

_FIRST_CHECKS = 12  # from which the pace is learnt


class Ledger:
    def __init__(self, device: Device, bands: dict[str, Band], passes: Passes) -> None:
        """`bands` and `evidence` go by the representative's key."""
        self.evidence: dict[str, Evidence] = {}
        self._device = device
        self._bands = bands
        self._passes = passes
        self._rows: dict[str, TaskResult] = {}  # of the tasks that are searched
        self._devices: dict[str, Device] = {}
        self._drift: dict[tuple[str, float, float], Drift] = {}  # a pass may replay earlier ones'
        self._error: str | None = None
        self._checks_per_s: float | None = None

    def add_search(self, table: Result) -> None:
        self._note(table)
        # A winner that is being checked stays, since a new one might get no time to earn its range.
        self._rows |= {row.key: row for row in table.problems if row.key not in self.evidence}

    def take_stock(self, searched: Sequence[Task]) -> None:
        """Find the winners to check. Earlier runs' work counts even if this one has no time for more."""
        self._rows |= self._recalled([task for task in searched if task.key not in self._rows])
        checked = defaultdict(set)
        for record in self._passes.store.records(self._device.key):
            checked[record.task.partition(" ")[0]].add(record.task)
        for key, band in self._bands.items():
            if key not in self.evidence and may_serve_a_range(band, self._rows[key], self._device):
                evidence = self.evidence[key] = Evidence(band, self._rows[key])
                tasks = evidence.tasks_among(checked[evidence.name])
                rows = self._recalled(list(tasks.values()))
                for tokens, task in tasks.items():
                    evidence.add(tokens, rows[task.key])

    def check(self, budget_s: float) -> bool:
        """One round of checks; whether it judged any."""
        # A round that the budget cuts short leaves ranges half checked, so each aims at half of the time.
        count = _FIRST_CHECKS if self._checks_per_s is None else self._checks_per_s * budget_s / 2
        checks: list[tuple[Evidence, int, Task]] = []
        wishes = [(*evidence.wanted(), evidence) for evidence in self.evidence.values()]
        for _, counts, evidence in sorted(wishes, key=lambda wish: -wish[0]):
            if len(checks) < max(count, 1):
                checks += [(evidence, tokens, evidence.check_task(tokens)) for tokens in counts]
        if not checks:
            return False
        only = {task.key: evidence.candidate for evidence, _, task in checks}
        judged = 0
        for table in self._passes.check([task for *_, task in checks], only, budget_s, self._device):
            self._note(table)
            rows = {row.key: row for row in table.problems}
            judged = sum(evidence.add(tokens, rows[task.key]) for evidence, tokens, task in checks)
            self._checks_per_s = judged / max(table.elapsed_s, 1e-3)
        return judged > 0

    def table(self, tasks: Sequence[Task]) -> Result:
        rows = dict(self._rows)
        for key, band in self._bands.items():
            own = band_rows(band, self._rows[key], self.evidence.get(key), self._device)
            rows |= {row.key: row for row in own}
        problems = weighed(tasks, rows)
        speedup, speedup_ci = totals(problems)
        # A winner from an earlier run may have been confirmed on a device that took no part in this one.
        confirming = {row.winner.device for row in problems if row.winner}
        known = self._passes.store.devices(self._device.key)
        absent = {name: known[name] for name in sorted(confirming & known.keys() - self._devices.keys())}
        return Result(
            devices=tuple((self._devices | absent).values()),
            elapsed_s=self._passes.elapsed_s,
            budget_s=self._passes.settings.budget_s,
            speedup=speedup,
            speedup_ci=speedup_ci,
            interrupted=self._passes.interrupted.is_set(),
            drift=tuple(self._drift.values()),
            problems=tuple(problems),
            error=self._error,
        )

    def _note(self, table: Result) -> None:
        self._devices |= {device.id: device for device in table.devices}
        self._drift |= {(each.task, each.before_us, each.after_us): each for each in table.drift}
        self._error = table.error

    def _recalled(self, tasks: Sequence[Task]) -> dict[str, TaskResult]:
        campaign = Campaign(self._device, tasks, self._passes.settings, Transfer())
        for task in tasks:
            for record in self._passes.store.records(self._device.key, task.key):
                campaign.record(record)
        return {row.key: row for row in summarise(campaign)[0]}
