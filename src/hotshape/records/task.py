"""The engine's unit of work. The engine never looks inside `subject`; only back ends do."""

from typing import Any

import msgspec

from hotshape.records.problem import Origin, Problem
from hotshape.support.digests import digest


class Task(msgspec.Struct, frozen=True, kw_only=True):
    key: str  # covers all that could change a timing, and not the weight
    label: str
    calls: float
    subject: dict[str, Any]
    # Tasks of one kind share winners, the more so the nearer their sizes are.
    kind: str = ""
    sizes: tuple[int, ...] = ()
    # For the roofline; zero where it is not known.
    flops: float = 0.0
    data_bytes: float = 0.0
    arithmetic: str = ""


class Gemm(msgspec.Struct, frozen=True, omit_defaults=True):
    """The subject of a GEMM task."""

    problem: Problem
    origin: Origin = Origin()

    @classmethod
    def of(cls, task: Task) -> "Gemm":
        return msgspec.convert(task.subject, cls)

    def task(self, calls: float) -> Task:
        problem, subject = self.problem, msgspec.to_builtins(self)
        return Task(
            key=digest(subject),
            label=problem.label,
            calls=calls,
            subject=subject,
            kind=f"gemm {problem.trans_a}{problem.trans_b} {problem.arithmetic}",
            sizes=(problem.m, problem.n, problem.k, problem.batch),
            flops=problem.flops,
            data_bytes=problem.data_bytes,
            arithmetic=problem.arithmetic,
        )
