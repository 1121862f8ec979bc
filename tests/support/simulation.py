"""Simulated devices on a virtual clock, behind the real scheduler, screening and statistics."""

import math
import random

import numpy as np

from hotshape.backends.replay.pool import VirtualPool
from hotshape.engine import session as engine
from hotshape.engine.measure.bench import Bench, BenchBackend
from hotshape.records.device import Device, Roofline
from hotshape.records.job import Survey
from hotshape.records.settings import Settings
from hotshape.records.space import DEFAULT, Family, Parameter, Space
from hotshape.records.subject import Opaque
from hotshape.records.task import Task
from hotshape.records.trial import Verification
from hotshape.store.database import Store


def task(name, us=100.0, calls=1, **subject):
    """A task whose default takes `us`, and whose roofline is half of that."""
    subject = Opaque({"name": name, "us": us, **subject})
    return Task(key=name, label=name, calls=calls, subject=subject, data_bytes=us / 2, kind="simulated")


def line_family(size):
    """The candidates x = 0, 1, … as the family `line`."""
    listed = np.arange(size, dtype="<u2").tobytes()
    return Family("line", Space((Parameter("x", tuple(range(size))),), listed=listed))


class SimulatedBackend(BenchBackend):
    """Override `true_us` to give candidates their times, and `disturbance` to change the noise."""

    size = 32
    noise = 0.01
    overhead_s = 1e-3  # of each sample

    def __init__(self, device="sim:0", seed=0):
        super().__init__()
        self.device = Device(
            id=device, backend="sim", model="simulated", versions={}, roofline=Roofline(1e6, {"": 1.0})
        )
        self.rng = random.Random(seed)
        self.now_s = 0.0

    def open(self, task, watch):
        return SimulatedBench(self, task)

    def families(self, task):
        return (line_family(self.size),)

    def true_us(self, task, candidate, regime):
        return task.subject.fields["us"]

    def disturbance(self, slot):
        return math.exp(self.rng.gauss(0, self.noise))

    def is_correct(self, task, candidate):
        return True

    def regimes(self, task, candidate):
        return {}


class SimulatedBench(Bench):
    verify_s = 1e-3

    def __init__(self, backend, task):
        self.backend = backend
        self.task = task

    def survey(self):
        return Survey(self.task.key, self.backend.families(self.task))

    def build(self, candidate):
        pass

    def time(self, candidate, launches, slot, regime):
        us = self.backend.true_us(self.task, candidate, regime) * self.backend.disturbance(slot)
        self.backend.now_s += self.backend.overhead_s + launches * us * 1e-6
        return us

    def verify(self, candidate):
        self.backend.now_s += self.verify_s
        correct = candidate == DEFAULT or self.backend.is_correct(self.task, candidate)
        return Verification(correct, reason="" if correct else "planted")

    def other_regimes(self, candidate):
        return self.backend.regimes(self.task, candidate)

    def plan(self, candidate):
        return {}


def simulate(tasks, folder, *backends, **settings):
    settings.setdefault("strategy", "random_sample")
    with Store(folder) as store:
        pool = VirtualPool(backends or [SimulatedBackend()])
        return engine.run(tasks, pool, store, Settings(**settings), started=0.0)
