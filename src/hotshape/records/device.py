"""A device as its worker found it."""

from typing import NamedTuple

import msgspec

from hotshape.records.subject import Subject
from hotshape.records.task import Task
from hotshape.support.digests import digest

# Entries of `Device.versions` that say how winners were built and timed, and against what default.
# A stored winner stays right, and deployed, when they change.
_MEASURING = frozenset(
    {"method", "kernels", "driver", "nvrtc", "numpy", "blas"}
    | {"iterations", "iters", "cold_iters", "rotating_mib", "clock_cap_mhz"}
)

_HEAVY_SHARE = 0.5  # of the time, spent on arithmetic at the peak rate
LEAST_HOT_US = 50.0  # shorter calls, launched one by one, do not keep the GPU busy


class Roofline(msgspec.Struct, frozen=True):
    """Rates that no kernel on the device will pass by much."""

    bytes_per_s: float
    flops_per_s: dict[str, float]  # by `Task.arithmetic`
    launch_us: float = 0.0

    def memory_us(self, work: Task | Subject) -> float:
        return work.data_bytes / self.bytes_per_s * 1e6

    def arithmetic_us(self, work: Task | Subject) -> float:
        rate = self.flops_per_s.get(work.arithmetic) or max(self.flops_per_s.values())
        return work.flops / rate * 1e6

    def floor_us(self, work: Task | Subject) -> float:
        return max(self.memory_us(work), self.arithmetic_us(work)) + self.launch_us

    def is_heavy(self, work: Task | Subject, us: float) -> bool:
        """Whether a kernel that takes `us` does so much arithmetic that power limits the clock."""
        return self.arithmetic_us(work) >= _HEAVY_SHARE * us

    def reaches_power_limit(self, work: Task | Subject, us: float = 0.0) -> bool:
        """Whether a run of such calls would. Without `us`, whether any kernel for this work could."""
        return self.arithmetic_us(work) >= LEAST_HOT_US and self.is_heavy(work, us)


class Limits(NamedTuple):
    """What the user allows a winner to do."""

    workspace_bytes: int
    reduced_precision: bool
    same_bits: bool

    def is_as_exact_as(self, other: "Limits") -> bool:
        return self.reduced_precision <= other.reduced_precision and self.same_bits >= other.same_bits


class Device(msgspec.Struct, frozen=True, kw_only=True):
    id: str  # as `--devices` names it, such as cuda:0
    backend: str
    model: str
    # Libraries, compilers, source hashes and measuring settings: a change in any retires old timings.
    versions: dict[str, str]
    # A digest of each family's kernel source. A change retires only that family's timings.
    families: dict[str, str] = {}
    details: dict[str, str | int] = {}  # for people and for deployment; no part of the key
    roofline: Roofline | None = None
    startup_s: float = 0.0  # what each batch costs before it measures anything
    batch_s: float = 0.0  # how long a batch of trials must last to keep the compilers' cores busy
    verification: str = "exact probes and random inputs"

    @property
    def key(self) -> str:
        """Equal for devices whose timings may be pooled."""
        return digest([self.backend, self.model, self.versions])

    @property
    def platform(self) -> str:
        """Equal for devices of one model and library, on which the same winners are right or wrong."""
        settings = _MEASURING.union(Limits._fields)
        libraries = {name: value for name, value in self.versions.items() if name not in settings}
        return digest(["platform", self.backend, self.model, libraries])

    @property
    def hardware(self) -> str:
        """Takes the place of `platform` for standalone subjects."""
        return digest(["hardware", self.backend, self.model, self.versions.get("sm_count")])

    def platform_for(self, subject: Subject) -> str:
        return self.hardware if subject.standalone else self.platform

    @property
    def limits(self) -> Limits:
        workspace = self.versions.get("workspace_bytes", "")
        return Limits(
            workspace_bytes=int(workspace) if workspace.isdecimal() else 0,
            reduced_precision=self.versions.get("reduced_precision") == "true",
            same_bits=self.versions.get("same_bits") == "true",
        )

    def shares_faults_of(self, other: "Device", subject: Subject | None) -> bool:
        """Whether what failed on the other fails here too. Under stricter limits, right results may fail."""
        if subject and subject.standalone:
            return self.hardware == other.hardware and self.limits.same_bits >= other.limits.same_bits
        return self.platform == other.platform and self.limits.is_as_exact_as(other.limits)

    def differences_from(self, other: "Device") -> dict[str, tuple[str, str]]:
        """Of the model and the versions, each as the other's and then this one's."""
        theirs, ours = ({"model": each.model, **each.versions} for each in (other, self))
        pairs = {name: (theirs.get(name, "none"), ours.get(name, "none")) for name in theirs | ours}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}

    def floor_us(self, task: Task) -> float:
        return self.roofline.floor_us(task) if self.roofline else 0.0
