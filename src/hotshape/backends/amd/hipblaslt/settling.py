"""Give each entry of the override file one solution, by the weighted time of the calls that it serves.

The session races the entry's candidates on all its problems, and confirms the best on fresh samples.
What it finds is stored, so a second run measures nothing twice, and a refused solution gets no second try.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from hotshape.backends.amd.hipblaslt.backend import index_of, solution
from hotshape.backends.amd.hipblaslt.entries import UNSETTLED, FileEntry, file_entries
from hotshape.backends.amd.hipblaslt.runner import NO_SOLUTION
from hotshape.engine.measure.statistics import compare, refusal
from hotshape.engine.schedule.checks import Answers
from hotshape.engine.session import Session
from hotshape.records.job import Check, Timing
from hotshape.records.result import Result, Status, TaskResult, Winner
from hotshape.records.space import DEFAULT, Candidate
from hotshape.records.task import Task
from hotshape.records.trial import Comparison, Outcome, Trial, Verdict
from hotshape.support.digests import digest

_RACE_ROUNDS = 3
_CONFIRM_ROUNDS = 12
_LARGEST_STEP = 64  # entries; each step is seen through to the end, so a short budget settles the first ones
_NONE_FITS = "no solution was both correct and faster for all its calls together"


@dataclasses.dataclass
class _Proposal:
    """A solution for an entry, and the problems whose calls it would change."""

    candidate: Candidate
    affected: list[TaskResult]
    saved_us: float = 0.0


class Settling:
    """For one table of a search. `earlier` has the folder's tables from before the run."""

    def __init__(self, session: Session, table: Result, earlier: Sequence[Result]) -> None:
        assert session.store
        self._session, self._store, self._table = session, session.store, table
        self._device = table.devices[0]
        self._min_gain = session.settings.min_gain_percent / 100
        self._rows = {row.key: row for row in table.problems}
        self._faults = {(each.task, each.candidate): each for each in self._store.faults(self._device.key)}
        alike = (old for old in earlier if old.devices and old.devices[0].platform == self._device.platform)
        self._deployed = {
            row.key: row.winner.candidate for old in alike for row in old.problems if row.winner
        }
        self.unsettled = 0  # entries for which there was no time
        self.not_picked = 0  # entries that the library passes over
        self.found_wrong_winner = False  # so that another search may find a right one

    def settled_table(self) -> Result:
        """The table as the override file will serve it."""
        entries = file_entries(self._table)
        alone = [entry for entry in entries if len(entry.members) == 1 and entry.members[0].winner]
        self._verify_variants([entry.members[0] for entry in alone])
        others = [entry for entry in entries if len(entry.members) > 1 or not entry.members[0].winner]
        for start in range(0, len(others), _LARGEST_STEP):
            self._settle(others[start : start + _LARGEST_STEP])
        for entry in entries:
            self._drop_unless_picked(entry)
        return self._session.table(self._device, list(self._rows.values()))

    def _verify_variants(self, rows: Sequence[TaskResult]) -> None:
        """Of winners that an earlier release stored. They keep their timings, and without time their rows."""
        old = [(row, row.winner) for row in rows if row.winner and "variants" not in row.winner.plan]
        answers = self._confirm([Check(_task(row), winner.candidate) for row, winner in old])
        for row, winner in old:
            answer = answers.get((_task(row).key, winner.candidate))
            if isinstance(answer, Verdict) and answer.plan:
                self._rows[row.key] = replace(row, winner=replace(winner, plan=answer.plan))
            elif isinstance(answer, Trial) and answer.candidate != DEFAULT:
                self._blame([row], answer)
                self._rows[row.key] = row.withdrawn(f"solution {index_of(answer.candidate)}: {answer.reason}")

    def _settle(self, entries: Sequence[FileEntry]) -> None:
        """Confirm each entry's best solution. One that fails gives way to the next."""
        ranked = dict(self._race(entries))
        while ranked:
            for entry in [entry for entry, proposals in ranked.items() if not proposals]:
                self._refuse(entry, _NONE_FITS)
            best = {entry: proposals[0] for entry, proposals in ranked.items() if proposals}
            checks = {e: [Check(_task(m), best[e].candidate) for m in best[e].affected] for e in best}
            answers = self._confirm([check for each in checks.values() for check in each])
            ranked = {entry: ranked[entry][1:] for entry in best}
            for entry, proposal in best.items():
                found = [answers.get(check.key) for check in checks[entry]]
                if failure := next((answer for answer in found if isinstance(answer, Trial)), None):
                    self._blame(entry.members, failure)
                    continue
                del ranked[entry]
                verdicts = [answer for answer in found if isinstance(answer, Verdict)]
                if len(verdicts) == len(found):
                    self._judge(entry, proposal, verdicts)
                else:
                    self._postpone(entry)

    def _race(self, entries: Sequence[FileEntry]) -> Iterator[tuple[FileEntry, list[_Proposal]]]:
        """Each entry with the solutions that save time and fail for none of its problems, the best first."""
        tasks = {member.key: _task(member) for entry in entries for member in entry.members}
        records = [r for task in tasks.values() for r in self._store.records(self._device.key, task.key)]
        trials = {(r.task, r.candidate): r for r in records if isinstance(r, Trial)}
        proposals = {entry: self._proposals(entry) for entry in entries}
        checks = [
            Check(tasks[member.key], proposal.candidate)
            for entry in entries
            for proposal in proposals[entry]
            for member in proposal.affected
        ]
        trials |= self._timed([check for check in checks if check.key not in trials])
        for entry in entries:
            raced = {
                (member.key, proposal.candidate): trials.get((tasks[member.key].key, proposal.candidate))
                for proposal in proposals[entry]
                for member in proposal.affected
            }
            known = {key: trial for key, trial in raced.items() if trial}
            if untimed := next((trial for trial in known.values() if trial.candidate == DEFAULT), None):
                self._refuse(entry, f"it would also serve a call that cannot be timed ({untimed.reason})")
            elif len(known) < len(raced):
                self._postpone(entry)
            else:
                scored = filter(None, (_scored(proposal, known) for proposal in proposals[entry]))
                yield entry, sorted((p for p in scored if p.saved_us > 0), key=lambda p: -p.saved_us)

    def _proposals(self, entry: FileEntry) -> list[_Proposal]:
        """Without the solutions that are known to fail for one of the entry's problems."""
        # A borrowed solution stands, even once nearer token counts have winners.
        deployed = self._deployed.get(entry.members[0].key)
        borrowed = [deployed] if deployed and not any(member.winner for member in entry.members) else []
        candidates = []
        for candidate in dict.fromkeys([*borrowed, *map(solution, entry.candidates)]):
            faults = (self._faults.get((member.key, candidate)) for member in entry.members)
            if fault := next(filter(None, faults), None):
                self._blame(entry.members, fault)
            else:
                candidates.append(candidate)
        if borrowed and borrowed[0] in candidates:
            candidates = borrowed
        return [
            _Proposal(each, [m for m in entry.members if m.default != f"solution {index_of(each)}"])
            for each in candidates
        ]

    def _timed(self, checks: Sequence[Check]) -> dict[tuple[str, Candidate], Trial]:
        """The session stores a race's failures; its timings are stored here."""
        answers = self._session.race(checks, self._device, rounds=_RACE_ROUNDS).answers if checks else {}
        timed = {
            key: Trial(*key, Outcome.OK, answer.default_us / answer.speedup, answer.default_us)
            for key, answer in answers.items()
            if isinstance(answer, Timing)
        }
        self._store.append(self._device.key, timed.values())
        return timed | {key: answer for key, answer in answers.items() if isinstance(answer, Trial)}

    def _confirm(self, checks: Sequence[Check]) -> Answers:
        return self._session.confirm(checks, self._device, rounds=_CONFIRM_ROUNDS).answers if checks else {}

    def _judge(self, entry: FileEntry, proposal: _Proposal, verdicts: Sequence[Verdict]) -> None:
        index = index_of(proposal.candidate)
        comparisons = [verdict.comparison for verdict in verdicts if verdict.comparison]
        if why := refusal(
            _summed([member.calls for member in proposal.affected], comparisons), self._min_gain
        ):
            self._refuse(entry, f"solution {index} was refused: {why}")
            return
        self._refuse(entry, f"solution {index}, the best for their sum, leaves it as it was")
        unaffected = sorted({m.key for m in entry.members} - {m.key for m in proposal.affected})
        for member, verdict, comparison in zip(proposal.affected, verdicts, comparisons, strict=True):
            gains = refusal(comparison, self._min_gain) is None
            self._rows[member.key] = replace(
                member,
                status=Status.IMPROVED if gains else Status.DEFAULT_KEPT,
                reason=None if gains else _shared(entry, "runs the solution that is best for their sum"),
                default_us=comparison.default_us,
                tuned_us=comparison.tuned_us,
                estimated_us=None,
                speedup=comparison.speedup,
                speedup_ci=comparison.speedup_ci,
                verified=True,
                error=verdict.verification.error,
                winner=Winner(
                    family=proposal.candidate.family,
                    params=proposal.candidate.values,
                    plan={**(verdict.plan or {}), "unaffected": unaffected},
                    device=verdict.device,
                    rounds=len(comparison.rounds),
                    conditions=verdict.conditions,
                ),
            )

    def _blame(self, members: Sequence[TaskResult], failure: Trial) -> None:
        """A winner that fails for any call that its row would serve has failed for its own problem too."""
        if failure.outcome is not Outcome.UNSUPPORTED:
            owners = [m for m in members if m.winner and m.winner.candidate == failure.candidate]
            self._store.append(self._device.key, [replace(failure, task=member.key) for member in owners])
            self.found_wrong_winner |= bool(owners)

    def _refuse(self, entry: FileEntry, why: str) -> None:
        """A winner that an earlier run deployed is withdrawn as well, or the folder would keep it."""
        for member in entry.members:
            if self._rows[member.key].winner or (member.key in self._deployed and member.default_us):
                self._rows[member.key] = member.withdrawn(_shared(entry, why))

    def _postpone(self, entry: FileEntry) -> None:
        """Its problems count as not judged, so that the folder keeps an earlier run's row for them."""
        self.unsettled += 1
        if any(member.winner for member in entry.members):
            for member in entry.members:
                unjudged = {"status": Status.OUT_OF_BUDGET, "tuned_us": None, "speedup": None}
                self._rows[member.key] = replace(member.withdrawn(UNSETTLED), **unjudged)

    def _drop_unless_picked(self, entry: FileEntry) -> None:
        winners = filter(None, (self._rows[member.key].winner for member in entry.members))
        if plan := next((winner.plan for winner in winners if winner.plan.get("not_picked")), None):
            self.not_picked += 1
            index, instead = plan["solution_index"], plan["not_picked"]
            self._refuse(
                entry, f"the library does not pick solution {index} from the override file: {instead}"
            )


def _task(member: TaskResult) -> Task:
    """Under a key of its own, so that the search never takes a verdict on an entry for one of its own."""
    return replace(Task.of(member.subject, member.calls), key=digest(["override entry", member.key]), kind="")


def _scored(proposal: _Proposal, trials: Mapping[tuple[str, Candidate], Trial]) -> _Proposal | None:
    """None if it fails for a problem. Where the library refuses it for a call, the default runs."""
    scored = _Proposal(proposal.candidate, [])
    for member in proposal.affected:
        trial = trials[member.key, proposal.candidate]
        if trial.us and trial.default_us:
            scored.affected.append(member)
            scored.saved_us += member.calls * (trial.default_us - trial.us)
        elif trial.reason != NO_SOLUTION:
            return None
    return scored


def _summed(calls: Sequence[float], comparisons: Sequence[Comparison]) -> Comparison:
    """Round by round, the time of all the calls."""
    sums = []
    for pairs in zip(*(comparison.rounds for comparison in comparisons), strict=True):
        default_us = sum(count * pair[0] for count, pair in zip(calls, pairs, strict=True))
        tuned_us = sum(count * pair[1] for count, pair in zip(calls, pairs, strict=True))
        sums.append((default_us, tuned_us))
    return compare(sums)


def _shared(entry: FileEntry, clause: str) -> str:
    others = len(entry.members) - 1
    shares = f"it shares its override entry with {others} other problem{'s' * (others > 1)}"
    return f"{shares}, and {clause}" if others else clause
