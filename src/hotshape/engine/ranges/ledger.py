"""What the searches and checks have found on one kind of device."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from hotshape.engine.ranges.bands import Band, RangeRules
from hotshape.engine.ranges.evidence import Evidence
from hotshape.engine.ranges.rows import band_rows
from hotshape.engine.session import Session
from hotshape.records.device import Device
from hotshape.records.job import Check
from hotshape.records.result import Result, Status, TaskResult
from hotshape.records.space import DEFAULT
from hotshape.records.subject import Gemm
from hotshape.records.task import Task
from hotshape.records.trial import Trial
from hotshape.store import database
from hotshape.workload.token_groups import group_key

_FIRST_CHECKS = 12  # from which the pace is learnt


class Ledger:
    def __init__(self, session: Session, device: Device, bands: dict[str, Band], rules: RangeRules) -> None:
        """`bands` and `evidence` go by the representative's key."""
        assert session.store
        self.evidence: dict[str, Evidence] = {}
        self._session = session
        self._store = session.store
        self._device = device
        self._bands = bands
        self._rules = rules
        self._rows: dict[str, TaskResult] = {}  # of the tasks that are searched
        self._checks_per_s: float | None = None

    def add_search(self, table: Result) -> None:
        # A winner that is being checked stays, since a new one might get no time to earn its range.
        self._rows |= {row.key: row for row in table.problems if row.key not in self.evidence}

    def find_winners(self, searched: Sequence[Task]) -> None:
        """Find the winners to check. Earlier runs' work counts even if this one has no time for more."""
        self._rows |= self._recalled([task for task in searched if task.key not in self._rows])
        may_serve = self._rules.may_serve_a_range
        stored_checks = defaultdict(list)
        for task in database.stored_tasks(self._store.connection):
            if not task.kind and isinstance(task.subject, Gemm):
                stored_checks[group_key(task.gemm.problem)].append(task)
        for key, band in self._bands.items():
            winner, problem = self._rows[key].winner, band.gemm.problem
            if key not in self.evidence and winner and may_serve(winner.plan, problem, self._device):
                evidence = self.evidence[key] = Evidence(band, self._rows[key])
                tasks = evidence.own_checks(stored_checks[group_key(problem)])
                for tokens, row in zip(tasks, self._recalled(list(tasks.values())).values(), strict=True):
                    evidence.add(tokens, row)

    def check(self, budget_s: float) -> bool:
        """One round of checks; whether it judged any."""
        # A round that the budget cuts short leaves ranges half checked, so each aims at half of the time.
        count = _FIRST_CHECKS if self._checks_per_s is None else self._checks_per_s * budget_s / 2
        wanted: list[tuple[Evidence, int, Check]] = []
        offers = [(*evidence.wanted(), evidence) for evidence in self.evidence.values()]
        for _, counts, evidence in sorted(offers, key=lambda offer: -offer[0]):
            if len(wanted) < max(count, 1):
                wanted += [(evidence, t, Check(evidence.check_task(t), evidence.candidate)) for t in counts]
        if not wanted:
            return False
        checks, began_s = [check for *_, check in wanted], self._session.elapsed_s
        answers, _ = self._session.confirm(
            checks, self._device, budget_s=budget_s, phase="checking token ranges"
        )
        rows, judged = self._recalled([check.task for check in checks]), 0
        for evidence, tokens, check in wanted:
            row, answer = rows[check.task.key], answers.get(check.key)
            if isinstance(answer, Trial) and answer.candidate == DEFAULT and row.default_us is not None:
                row = replace(row, status=Status.FAILED, reason=answer.reason)  # such errors are not stored
            judged += evidence.add(tokens, row)
        self._checks_per_s = judged / max(self._session.elapsed_s - began_s, 1e-3)
        return judged > 0

    def table(self, tasks: Sequence[Task]) -> Result:
        rows = dict(self._rows)
        for key, band in self._bands.items():
            own = band_rows(band, self._rows[key], self.evidence.get(key), self._device, self._rules)
            rows |= {row.key: row for row in own}
        return self._session.table(self._device, [rows[task.key] for task in tasks])

    def _recalled(self, tasks: Sequence[Task]) -> dict[str, TaskResult]:
        return {row.key: row for row in self._session.recall(self._device, tasks)}
