"""A simulated device on which each task has its own best corner of a grid."""

from collections import defaultdict

import msgspec

from hotshape.records.space import DEFAULT, Family, Parameter, Space
from tests.support.simulation import SimulatedBackend, task

SPACE = Space(tuple(Parameter(name, tuple(range(1, 13))) for name in "wxyz"))
IDEAL = {"w": 3, "x": 10, "y": 7, "z": 2}


def shape(name, size=1000, floor_us=50.0, **fields):
    return msgspec.structs.replace(task(name, **fields), sizes=(size,), data_bytes=floor_us)


class Landscape(SimulatedBackend):
    """The ideal takes 0.8 of the default's time, and each step away from it adds 0.05."""

    noise = 0.002

    def __init__(self, **versions):
        super().__init__()
        self.device.versions.update(versions)
        self.tried = defaultdict(list)  # by task, in order

    def families(self, task):
        return (Family("grid", SPACE),)

    def factor(self, task, candidate):
        ideal = task.subject.fields.get("ideal", IDEAL)
        return 0.8 + 0.05 * sum(abs(value - ideal[name]) for name, value in candidate.params)

    def true_us(self, task, candidate, regime):
        if candidate == DEFAULT:
            return task.subject.fields["us"]
        if candidate not in self.tried[task.key]:
            self.tried[task.key].append(candidate)
        return task.subject.fields["us"] * self.factor(task, candidate)

    def trials_until(self, key, params):
        return 1 + [candidate.values for candidate in self.tried[key]].index(params)
