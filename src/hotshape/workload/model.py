"""A workload: distinct problems, each with its number of calls."""

from typing import Any

import msgspec

from hotshape.problem import Library, Origin, Problem


class Entry(msgspec.Struct, frozen=True):
    problem: Problem
    calls: int
    origin: Origin = Origin()  # the one with the most calls, where the program has several


class Skipped(msgspec.Struct, frozen=True):
    file: str
    line: int
    reason: str


class Workload(msgspec.Struct, frozen=True):
    entries: tuple[Entry, ...]  # in a stable order
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()  # what was assumed or left out, to be said once
    library: Library | None = None  # where `capture` recorded it

    @property
    def calls(self) -> int:
        return sum(entry.calls for entry in self.entries)

    def to_json(self) -> dict[str, Any]:
        problems = [{**msgspec.to_builtins(entry.problem), "calls": entry.calls} for entry in self.entries]
        return {
            "schema": 1,
            "calls": self.calls,
            "skipped": msgspec.to_builtins(self.skipped),
            "problems": problems,
        }

    def cast(self, dtype: str) -> "Workload":
        """The same shapes in another type; problems that become equal are merged."""
        calls: dict[Problem, int] = {}
        for entry in self.entries:
            problem = entry.problem.cast(dtype)
            calls[problem] = calls.get(problem, 0) + entry.calls
        return msgspec.structs.replace(self, entries=tuple(Entry(*item) for item in calls.items()))
