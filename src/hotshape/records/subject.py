"""What is tuned. Another kind of kernel is one more record here, listed in `Subject`."""

from typing import Any

import msgspec

from hotshape.records.problem import SIZE_LIMIT, Origin, Problem
from hotshape.support.digests import digest

TAG = "type"


class _Subject(msgspec.Struct, frozen=True, tag_field=TAG):
    @property
    def label(self) -> str:
        """A short name for people; not unique."""
        raise NotImplementedError

    @property
    def key(self) -> str:
        return digest(self)

    @property
    def kind(self) -> str:
        """Subjects of one kind share winners, the more so the nearer their `dimensions` are."""
        return ""

    @property
    def dimensions(self) -> tuple[int, ...]:
        return ()

    @property
    def tokens(self) -> int | None:
        return None

    @property
    def flops(self) -> float:
        """For the roofline, like `data_bytes`. Zero where it is not known."""
        return 0.0

    @property
    def data_bytes(self) -> float:
        return 0.0

    @property
    def arithmetic(self) -> str:
        """The kind of multiplication, which decides the peak rate."""
        return ""

    def to_row(self) -> dict[str, Any]:
        """Its part of a row in results.json, so no field may share its name with one of `TaskResult`."""
        row: dict[str, Any] = msgspec.to_builtins(self)
        return row


class Gemm(_Subject, frozen=True, tag="gemm"):
    problem: Problem
    origin: Origin = Origin()

    @property
    def label(self) -> str:
        return self.problem.label

    @property
    def key(self) -> str:
        origin = msgspec.structs.replace(self.origin, tunableop_keys=())
        return digest({"problem": self.problem, "origin": origin})

    @property
    def kind(self) -> str:
        return f"gemm {self.problem.trans_a}{self.problem.trans_b} {self.arithmetic}"

    @property
    def dimensions(self) -> tuple[int, ...]:
        return self.problem.m, self.problem.n, self.problem.k, self.problem.batch

    @property
    def tokens(self) -> int:
        return self.problem.tokens

    @property
    def flops(self) -> float:
        return self.problem.flops

    @property
    def data_bytes(self) -> float:
        return self.problem.data_bytes

    @property
    def arithmetic(self) -> str:
        return self.problem.arithmetic

    def to_row(self) -> dict[str, Any]:
        return {**msgspec.to_builtins(self.problem), "origin": msgspec.to_builtins(self.origin)}


class KernelCase(_Subject, frozen=True, tag="kernel"):
    """One case of a user's kernel. Its task's key also covers the kernel's source."""

    algorithm: str
    types: dict[str, str]
    sizes: dict[str, int]
    smaller: list[dict[str, int]] = []  # sizes at which a winner must not lose

    @property
    def label(self) -> str:
        return " ".join([self.algorithm, *self.types.values(), *(f"{n}={s}" for n, s in self.sizes.items())])

    @property
    def kind(self) -> str:
        return f"kernel {self.algorithm}"

    @property
    def dimensions(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())

    def to_row(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


class Opaque(_Subject, frozen=True, tag="opaque"):
    """Known only to its back end: a replayed or simulated task, or a kind that a later version added."""

    fields: dict[str, Any] = {}

    @property
    def label(self) -> str:
        return str(self.fields.get("name", "unnamed"))

    def to_row(self) -> dict[str, Any]:
        return self.fields


Subject = Gemm | KernelCase | Opaque
TAGS = frozenset(each.__struct_config__.tag for each in _Subject.__subclasses__())


def as_gemm(subject: Subject) -> Gemm:
    """For code that is only ever given GEMMs, unless a file is damaged. Raises ValueError."""
    if not isinstance(subject, Gemm):
        raise ValueError(f"{subject.label} is no GEMM")
    return subject


def subject_of_row(row: dict[str, Any]) -> Subject:
    """The inverse of `to_row`, where GEMMs and kernels' cases have no tag. Raises ValueError."""
    if str(row.get(TAG)) in TAGS:
        tagged: Subject = msgspec.convert(row, Subject)
        return tagged
    if TAG not in row and "algorithm" in row:
        return msgspec.convert(row, KernelCase)
    if TAG in row or row.keys().isdisjoint(Problem.__struct_fields__):
        return Opaque({name: value for name, value in row.items() if name != "origin"})
    gemm = Gemm(msgspec.convert(row, Problem), msgspec.convert(row.get("origin", {}), Origin))
    if not all(0 < size < SIZE_LIMIT for size in gemm.dimensions):
        raise ValueError(f"{gemm.label} has a size that is out of range")
    return gemm


def stored_subject(fields: dict[str, Any]) -> Subject:
    """From a stored task. 0.1.0 wrote no tags, and a GEMM's fields under `problem`. Raises ValueError."""
    if TAG not in fields and isinstance(problem := fields.get("problem"), dict):
        fields = problem | {"origin": fields.get("origin", {})}
    return subject_of_row(fields)
