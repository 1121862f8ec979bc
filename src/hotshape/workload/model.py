"""A workload: distinct problems, each with its number of calls."""

from collections.abc import Mapping
from typing import Any

import msgspec

from hotshape.errors import InputError
from hotshape.records.problem import Library, Origin, Problem

SCHEMA = 1
_CASTS = ("f16", "bf16", "f32", "tf32", "f64")


class NoCallsError(InputError):
    """The input could be read, but holds no GEMM call."""


class Entry(msgspec.Struct, frozen=True):
    problem: Problem
    calls: int
    origin: Origin = Origin()  # the one with the most calls, where the program has several
    measured_us: float | None = None  # for one call, where the file has times

    def to_json(self) -> dict[str, Any]:
        return {
            **msgspec.to_builtins(self.problem),
            "calls": self.calls,
            "origin": msgspec.to_builtins(self.origin),
            "measured_us": self.measured_us,
        }


class Skipped(msgspec.Struct, frozen=True):
    file: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}"


class KernelTime(msgspec.Struct, frozen=True):
    """GPU time in a trace that belongs to no problem."""

    name: str
    launches: int
    total_us: float
    gemm: bool  # a library's, by its name; a replayed graph launches GEMMs that have no shape


class GpuTime(msgspec.Struct, frozen=True):
    """All the time that traces saw on the GPU."""

    by_problem_us: dict[Problem, float]
    other: tuple[KernelTime, ...]  # the largest first

    @property
    def total_us(self) -> float:
        return sum(self.by_problem_us.values()) + sum(kernel.total_us for kernel in self.other)


class Workload(msgspec.Struct, frozen=True):
    """The distinct problems that `read_workload` found, each with its number of calls."""

    entries: tuple[Entry, ...]  # in a stable order
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()  # what was assumed or left out, to be said once
    library: Library | None = None  # where `capture` recorded it
    gpu_time: GpuTime | None = None  # where a trace recorded it
    shapeless: dict[str, int] = {}  # calls of GEMM functions that have no single shape, by name
    withheld: dict[str, str] = {}  # stray text by its stand-in; for the terminal, never for a file

    @property
    def calls(self) -> int:
        return sum(entry.calls for entry in self.entries)

    def to_json(self) -> dict[str, Any]:
        optional = {"library": msgspec.to_builtins(self.library), "shapeless": self.shapeless}
        return {
            "schema": SCHEMA,
            "calls": self.calls,
            **{name: value for name, value in optional.items() if value},
            "skipped": msgspec.to_builtins(self.skipped),
            "problems": [entry.to_json() for entry in self.entries],
        }

    def cast(self, dtype: str) -> "Workload":
        """The same shapes in another type; problems that become equal are merged."""
        if dtype not in _CASTS:
            raise InputError(f"Cannot cast to {dtype!r}; choose from {', '.join(_CASTS)}.")
        calls: dict[Problem, int] = {}
        for entry in self.entries:
            problem = entry.problem.cast(dtype)
            calls[problem] = calls.get(problem, 0) + entry.calls
        entries = tuple(Entry(*item) for item in calls.items())
        return msgspec.structs.replace(self, entries=entries, gpu_time=None)

    def weight_tokens(self, weights: Mapping[int, int]) -> "Workload":
        """Multiply the calls of each problem whose token count, n, is a key of `weights`.

        A log shows the calls inside a CUDA graph once, however often the graph is replayed. A token
        count that matches nothing is mentioned in `notes`.
        """
        if not all(type(number) is int and number > 0 for pair in weights.items() for number in pair):
            raise InputError("Token counts and their weights must be whole numbers above 0.")
        entries = tuple(
            msgspec.structs.replace(entry, calls=entry.calls * weights.get(entry.problem.n, 1))
            for entry in self.entries
        )
        present = {entry.problem.n for entry in entries}
        unmatched = [
            f"No problem has {tokens} tokens (n), so that weight is unused; the nearest count is "
            f"{min(present, key=lambda n: abs(n - tokens), default=0)}."
            for tokens in weights
            if tokens not in present
        ]
        return msgspec.structs.replace(self, entries=entries, notes=(*self.notes, *unmatched))
