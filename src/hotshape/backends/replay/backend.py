"""The replay back end: the whole engine on recorded spaces. It runs in a VirtualPool."""

import random
from collections.abc import Mapping
from typing import Any

from hotshape.backends.replay.recording import Recording
from hotshape.engine.measure.bench import Bench, BenchBackend
from hotshape.engine.measure.watch import Watch
from hotshape.records.device import Device, Roofline
from hotshape.records.job import Survey
from hotshape.records.space import DEFAULT, Candidate, Config, Family
from hotshape.records.task import Task
from hotshape.records.trial import CandidateError, Outcome, Verification

FAMILY = "recorded"


class ReplayBackend(BenchBackend):
    """`recordings` has, for each task's key, its space and the configuration that is its default.

    A candidate's first use costs what was recorded, or else `build_s`.
    """

    def __init__(
        self,
        recordings: Mapping[str, tuple[Recording, Config]],
        *,
        roofline: Roofline | None = None,
        noise: float = 0.0,
        build_s: float = 1.0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.device = Device(
            id="replay:0",
            backend="replay",
            model="recordings",
            versions={"noise": str(noise)},
            roofline=roofline,
            verification="as recorded",
        )
        self.recordings, self.noise, self.build_s = recordings, noise, build_s
        self.rng = random.Random(seed)
        self.now_s = 0.0
        self.evaluated: dict[tuple[str, Config], float | None] = {}  # true µs, in the order of first use

    def open(self, task: Task, watch: Watch) -> Bench:
        return _ReplayBench(self, task)


class _ReplayBench(Bench):
    description = "a recorded configuration"

    def __init__(self, backend: ReplayBackend, task: Task) -> None:
        self._backend, self._key = backend, task.key
        self._recording, self._default = backend.recordings[task.key]
        self._family = Family(FAMILY, self._recording.space())

    def survey(self) -> Survey:
        return Survey(self._key, (self._family,))

    def build(self, candidate: Candidate) -> None:
        config = self._config(candidate)
        entry = self._recording.entries[config]
        if (self._key, config) not in self._backend.evaluated:
            self._backend.evaluated[self._key, config] = entry.us
            self._backend.now_s += entry.cost_s or self._backend.build_s
        if entry.us is None:
            raise CandidateError(entry.outcome, "it failed when it was recorded")

    def time(self, candidate: Candidate, launches: int, slot: int, regime: str) -> float:
        us = self._recording.entries[self._config(candidate)].observe(self._backend.noise, self._backend.rng)
        assert us
        self._backend.now_s += launches * us * 1e-6
        return us

    def verify(self, candidate: Candidate) -> Verification:
        return Verification(passed=True)  # what the recording knew to be wrong has failed to build

    def plan(self, candidate: Candidate) -> dict[str, Any]:
        return {}

    def _config(self, candidate: Candidate) -> Config:
        config = self._default if candidate == DEFAULT else self._family.config(candidate)
        if config is None or config not in self._recording.entries:
            raise CandidateError(Outcome.UNSUPPORTED, "it was not recorded")
        return config
