"""Make a result say what the override file will really do.

The file matches exact sizes and ignores much else, so a winner may serve other problems than its own,
a nearby token count gets nothing without a row of its own, and the library may pass over a row in silence.
"""

import random
import tempfile
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from hotshape.backends.hipblaslt import override, settling
from hotshape.backends.hipblaslt.backend import FAMILY
from hotshape.backends.hipblaslt.entries import FileEntry, file_entries
from hotshape.backends.hipblaslt.requests import Request
from hotshape.backends.hipblaslt.runner import Answer, Runner
from hotshape.backends.hipblaslt.settling import Decision, Effect
from hotshape.measure.statistics import refusal, total_speedup
from hotshape.result import Result, Status, TaskResult, Winner, gemm_of
from hotshape.settings import Settings
from hotshape.store.memo import Memo
from hotshape.task import digest
from hotshape.trial import Comparison

_LARGEST_CHUNK = 32


class Deployment:
    def __init__(
        self, runner: Runner, result: Result, settings: Settings, folder: Path, notice: Callable[[str], None]
    ) -> None:
        self._runner = runner
        self._result = result
        self._min_gain = settings.min_gain_percent / 100
        self._rng = random.Random(settings.seed)
        self._notice = notice
        # So that a second run neither repeats a decision nor gives a refused solution another try.
        self._decisions = Memo(folder / "entries.json", Decision)
        self._problems = {problem.key: problem for problem in result.problems}
        self._interrupted = result.interrupted
        self._dropped = set[FileEntry]()

    def finish(self, deadline: float) -> Result:
        """Ends by `deadline` on `time.monotonic`; what was not proven by then gets no row."""
        if not self._runner.installation.layout:
            return self._result
        entries = file_entries(self._result.problems, self._runner.installation.layout)
        undecided = [entry for entry in entries if not entry.proven]
        checking_s = sum(self._runner.installation.startup_s for e in entries if _api(e.members[0]))
        checking_s = min(checking_s, (deadline - time.monotonic()) / 2) + self._runner.installation.startup_s
        self._until(deadline - checking_s, lambda: self._settle(undecided, deadline - checking_s))
        for entry in undecided:
            self._apply(entry, self._decision(entry))
        if left := sum(self._decision(entry) is None for entry in undecided):
            self._notice(f"Override entries that were not checked in time: {left}; run again to add them.")
        unchecked = {Request(gemm_of(p), sample_us=0): (e, p) for e in entries for p in self._winners(e)}
        self._until(deadline + 1.0, lambda: self._check_picks(unchecked))
        if unchecked:
            self._notice(
                f"The run ended before the library was seen to pick {len(unchecked)} of the winners."
            )
        if self._dropped:
            self._notice(
                f"Override entries that the library did not pick were dropped: {len(self._dropped)}."
            )
        return _with_totals(
            replace(self._result, interrupted=self._interrupted), list(self._problems.values())
        )

    def _until(self, deadline: float, work: Callable[[], None]) -> None:
        try:
            if not self._interrupted:
                with self._runner.limited(deadline):
                    work()
        except KeyboardInterrupt:
            self._interrupted = True

    def _name(self, entry: FileEntry, accepted: bool) -> str:
        """A borrowed solution that was accepted stands, even once other neighbours have winners."""
        members = sorted((m.key, m.calls if len(entry.members) > 1 else 1) for m in entry.members)
        stands = accepted and not any(member.winner for member in entry.members)
        candidates = [] if stands else sorted(entry.candidates)
        return digest([self._result.devices[0].key, members, candidates, self._min_gain])

    def _decision(self, entry: FileEntry) -> Decision | None:
        known = self._decisions.values
        return known.get(self._name(entry, accepted=True)) or known.get(self._name(entry, accepted=False))

    def _settle(self, entries: Sequence[FileEntry], deadline: float) -> None:
        waiting = deque(entry for entry in entries if self._decision(entry) is None)
        slowness = 1.0  # of the last chunk, against the guess for it
        while waiting:
            chunk, started = [waiting.popleft()], time.monotonic()
            # A chunk that is cut off is lost, so none plans on more than half of the time left.
            while waiting and len(chunk) < _LARGEST_CHUNK:
                if (
                    2 * slowness * settling.expected_s(self._runner, [*chunk, waiting[0]])
                    > deadline - started
                ):
                    break
                chunk.append(waiting.popleft())
            for entry, decision in settling.settle(self._runner, chunk, self._min_gain, self._rng).items():
                self._decisions.values[self._name(entry, accepted=decision.index is not None)] = decision
            self._decisions.save()
            slowness = (time.monotonic() - started) / settling.expected_s(self._runner, chunk)

    def _apply(self, entry: FileEntry, decision: Decision | None) -> None:
        others = len(entry.members) - 1
        shared = f"it shares its override entry with {others} other problem{'s' * (others > 1)}"
        for member in entry.members:
            if decision and member.key in decision.effects:
                effect = decision.effects[member.key]
                gains = refusal(effect.comparison, self._min_gain) is None
                reason = None if gains else f"{shared}, and runs the solution that is best for their sum"
                self._problems[member.key] = self._served(member, effect, reason)
            elif member.winner and decision:
                why = (
                    decision.reason
                    or f"solution {decision.index}, the best for their sum, leaves it as it was"
                )
                self._withdraw(member, Status.DEFAULT_KEPT, f"{shared}, and {why}" if others else why)
            elif member.winner:
                self._withdraw(
                    member, Status.OUT_OF_BUDGET, "the run ended before its override entry was settled"
                )

    def _served(self, member: TaskResult, effect: Effect, reason: str | None) -> TaskResult:
        comparison, params = effect.comparison, {"index": effect.plan["solution_index"]}
        device = self._result.devices[0].id
        return replace(
            member,
            status=Status.DEFAULT_KEPT if reason else Status.IMPROVED,
            reason=reason,
            default_us=comparison.default_us,
            tuned_us=comparison.tuned_us,
            estimated_us=None,
            speedup=comparison.speedup,
            speedup_ci=comparison.speedup_ci,
            verified=True,
            error=effect.error,
            winner=Winner(
                family=FAMILY, params=params, plan=effect.plan, device=device, rounds=len(comparison.rounds)
            ),
        )

    def _withdraw(self, member: TaskResult, status: Status, reason: str) -> None:
        kept = status is Status.DEFAULT_KEPT
        self._problems[member.key] = replace(
            member,
            status=status,
            reason=reason,
            tuned_us=member.default_us if kept else None,
            speedup=1.0 if kept else None,
            speedup_ci=None,
            verified=False,
            error=None,
            winner=None,
        )

    def _check_picks(self, unchecked: dict[Request, tuple[FileEntry, TaskResult]]) -> None:
        """Ask for each winner's default with the file in force; those answered leave `unchecked`."""
        plans = [problem.winner.plan for _, problem in unchecked.values() if problem.winner]
        apis = {request: api for request, (_, problem) in unchecked.items() if (api := _api(problem))}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, override.FILE_NAME)
            path.write_text(override.text_for(self._result.devices[0], plans))
            in_force = {override.VARIABLE: str(path)}
            for request, answer in self._runner.answers([r for r in unchecked if r not in apis], in_force):
                self._drop_unless_picked(*unchecked.pop(request), answer)
            for request, api in apis.items():
                answer = self._runner.answer_by_api(request, api, in_force)
                self._drop_unless_picked(*unchecked.pop(request), answer)

    def _drop_unless_picked(self, entry: FileEntry, problem: TaskResult, answer: Answer) -> None:
        assert problem.winner
        index, picked = problem.winner.params["index"], answer.blocks[0].index if answer.blocks else None
        if picked != index:
            self._dropped.add(entry)
            instead = answer.reason or f"it ran solution {picked}"
            for member in self._winners(entry):
                reason = f"the library does not pick solution {index} from the override file: {instead}"
                self._withdraw(member, Status.DEFAULT_KEPT, reason)

    def _winners(self, entry: FileEntry) -> list[TaskResult]:
        return [problem for member in entry.members if (problem := self._problems[member.key]).winner]


def _api(problem: TaskResult) -> str | None:
    """The logged interface, unless it is the C one that YAML runs use."""
    return api if (api := problem.origin.get("api")) in ("cpp", "mix") else None


def _with_totals(result: Result, problems: Sequence[TaskResult]) -> Result:
    weights_us = [p.calls * (p.default_us or p.estimated_us or 0.0) for p in problems]
    changed = [
        (p.calls, Comparison(p.default_us, p.tuned_us, 0.0, p.speedup_ci, ()))
        for p in problems
        if p.winner and p.default_us and p.tuned_us and p.speedup_ci
    ]
    unchanged_us = sum(us for p, us in zip(problems, weights_us, strict=True) if not p.winner)
    speedup, speedup_ci = total_speedup(unchanged_us, changed)
    total_us = sum(weights_us)
    shared = [
        replace(p, share=us / total_us if us else None) for p, us in zip(problems, weights_us, strict=True)
    ]
    return replace(result, speedup=speedup, speedup_ci=speedup_ci, problems=tuple(shared))
