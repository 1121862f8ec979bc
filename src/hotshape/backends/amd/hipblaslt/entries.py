"""Group a result's problems into the override file's entries, and say which solutions each could have."""

import bisect
import dataclasses
from collections.abc import Iterable, Sequence

from hotshape.backends.amd.hipblaslt import spelling
from hotshape.backends.amd.hipblaslt.spelling import OverrideKey
from hotshape.records.device import Device
from hotshape.records.problem import Problem
from hotshape.records.result import Result, Status, TaskResult, Winner
from hotshape.records.trial import Outcome

# The sizes that follow the token count: n, or k in a weight's gradient.
_TOKEN_SIZES = ("n", "k")
UNSETTLED = "the run ended before its override entry was settled"


@dataclasses.dataclass(eq=False)
class FileEntry:
    """The problems that one row would serve."""

    members: list[TaskResult]
    candidates: list[int]  # the members' own winners, or else those of the nearest token counts

    @property
    def weight_us(self) -> float:
        return sum(member.before_us for member in self.members)


def key_of(problem: Problem, layout: str) -> OverrideKey:
    return OverrideKey.of(spelling.cells(problem), with_b_type=layout != "rows")


def layout_of(device: Device) -> str:
    return str(device.details.get("override_layout", ""))


def by_entry(table: Result) -> dict[OverrideKey, list[TaskResult]]:
    """The table's problems, by the row of the override file that would serve them."""
    entries: dict[OverrideKey, list[TaskResult]] = {}
    for row in table.gemm_rows:
        entries.setdefault(key_of(row.gemm.problem, layout_of(table.devices[0])), []).append(row)
    return entries


def settled_winner(table: Result, members: Sequence[TaskResult]) -> Winner | None:
    """The entry's solution, if each of its problems verified it or is known not to be changed by it."""
    winner = next((member.winner for member in members if member.winner), None)
    if winner is None:
        return None
    for member in members:
        if member.winner:
            agrees = member.verified and member.winner.params == winner.params
            agrees = agrees and not member.winner.plan.get("not_picked")
        else:
            agrees = _is_unaffected(table, member, winner)
        if not agrees:
            return None
    return winner


def unsettled_count(table: Result) -> int:
    """The entries that have a winner but get no row."""
    tuned = [members for members in by_entry(table).values() if any(member.winner for member in members)]
    return sum(settled_winner(table, members) is None for members in tuned)


def _is_unaffected(table: Result, member: TaskResult, winner: Winner) -> bool:
    """Whether the solution is the problem's default anyway, or the library refuses it for the problem."""
    if member.default == f"solution {winner.params['index']}":
        return True
    if member.reason == UNSETTLED and not table.merged:
        return True  # the winner is an earlier run's, whose row has served this call all along
    if "variants" in winner.plan:
        return member.key in winner.plan.get("unaffected", ())
    # Release 0.1.0 kept no such list, but its local `tune` left winners only in settled entries.
    if (member.reason or "").endswith("leaves it as it was"):
        return True
    if table.merged or any(notice.startswith("For the override file, run this") for notice in table.notices):
        return False
    from_that_release = "physical_number" not in table.devices[0].details
    return from_that_release or not member.failures.keys() - {Outcome.UNSUPPORTED}


def file_entries(table: Result) -> list[FileEntry]:
    """Those that have a candidate: first the ones with winners of their own, and the heaviest first."""
    entries = {}
    for key, members in by_entry(table).items():
        indices = (int(member.winner.params["index"]) for member in members if member.winner)
        entries[key] = FileEntry(members, list(dict.fromkeys(indices)))
    tuned = {key: entry for key, entry in entries.items() if entry.candidates}
    for size in _TOKEN_SIZES:
        families: dict[OverrideKey, list[tuple[int, list[int]]]] = {}
        for key, entry in sorted(tuned.items(), key=lambda item: int(getattr(item[0], size))):
            families.setdefault(_family_of(key, size), []).append((int(getattr(key, size)), entry.candidates))
        for key, entry in entries.items():
            if not entry.candidates and all(map(_unsearched, entry.members)):
                family = families.get(_family_of(key, size), [])
                place = bisect.bisect(family, int(getattr(key, size)), key=lambda pair: pair[0])
                neighbours = family[max(0, place - 1) : place + 1]
                entry.candidates = list(dict.fromkeys(i for _, indices in neighbours for i in indices))
    ranked = sorted(entries.items(), key=lambda item: (item[0] not in tuned, -item[1].weight_us))
    return [entry for _, entry in ranked if entry.candidates]


def _unsearched(result: TaskResult) -> bool:
    untried = result.status is Status.DEFAULT_KEPT and not result.trials
    return untried or result.status in (Status.BELOW_THRESHOLD, Status.OUT_OF_BUDGET)


def _family_of(key: OverrideKey, size: str) -> OverrideKey:
    return key._replace(**{size: ""})


def related_count(problems: Iterable[Problem], layout: str) -> int:
    """How many problems share their entry, or all but their token count, with another."""
    keys = [key_of(problem, layout) for problem in problems]
    return max(len(keys) - len({_family_of(key, size) for key in keys}) for size in _TOKEN_SIZES)
