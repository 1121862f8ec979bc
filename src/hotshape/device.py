"""A device as its worker found it."""

import msgspec

from hotshape.task import Task, digest


class Roofline(msgspec.Struct, frozen=True):
    """Rates that no kernel on the device will pass by much."""

    bytes_per_s: float
    flops_per_s: dict[str, float]  # by `Task.arithmetic`
    launch_us: float = 0.0

    def memory_us(self, task: Task) -> float:
        return task.data_bytes / self.bytes_per_s * 1e6

    def arithmetic_us(self, task: Task) -> float:
        rate = self.flops_per_s.get(task.arithmetic) or max(self.flops_per_s.values())
        return task.flops / rate * 1e6

    def floor_us(self, task: Task) -> float:
        return max(self.memory_us(task), self.arithmetic_us(task)) + self.launch_us


class Device(msgspec.Struct, frozen=True, kw_only=True):
    id: str  # as `--devices` names it, such as cuda:0
    backend: str
    model: str
    # Libraries, compilers, source hashes and measuring settings: a change in any retires old timings.
    versions: dict[str, str]
    details: dict[str, str | int] = {}  # for people and for deployment; no part of the key
    roofline: Roofline | None = None
    startup_s: float = 0.0  # what each batch costs before it measures anything
    verification: str = "exact probes and random inputs"

    @property
    def key(self) -> str:
        """Equal for devices whose timings may be pooled."""
        return digest([self.backend, self.model, self.versions])

    def differences_from(self, other: "Device") -> dict[str, tuple[str, str]]:
        """Of the model and the versions, each as the other's and then this one's."""
        theirs, ours = ({"model": each.model, **each.versions} for each in (other, self))
        pairs = {name: (theirs.get(name, "none"), ours.get(name, "none")) for name in theirs | ours}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}

    def floor_us(self, task: Task) -> float:
        return self.roofline.floor_us(task) if self.roofline else 0.0
