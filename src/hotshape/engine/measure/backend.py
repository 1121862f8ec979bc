"""The seam between the engine and a device. A back end lives in a worker process."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

from hotshape.engine.measure.watch import Watch
from hotshape.records.device import Device
from hotshape.records.job import Batch, Survey
from hotshape.records.space import Candidate
from hotshape.records.task import Task
from hotshape.records.trial import Baseline, CandidateError, Drift, Trial, Verification

# The regime in which winners are chosen and their gain is reported: operands that are not in any cache.
COLD = "cold"
# Launched one by one from the host. A winner that loses only here is kept, for use inside graphs.
EAGER = "eager"
# Both sides in short turns, at the one low clock that a heated card leaves them.
HEATED = "heated"
# Each side alone for long, at the clock that its own draw of power leaves it.
SUSTAINED = "sustained"

Rounds = Sequence[Sequence[Candidate]]


class Backend(Protocol):
    """Every method announces risky work with `watch.begin`. `verify` and `sample` raise CandidateError
    for the candidate that they announced last; the others report failures as records.
    """

    @property
    def device(self) -> Device: ...

    def baselines(self, tasks: Sequence[Task], watch: Watch) -> Iterator[Baseline]:
        """Time defaults in order, for as long as `watch` allows but at least the first."""

    def survey(self, task: Task, watch: Watch) -> Survey: ...

    def screen(self, batches: Sequence[Batch], watch: Watch) -> Iterator[Trial | Drift]:
        """Time candidates cheaply, for as long as `watch` allows but at least the first.

        Trials of candidates that nobody asked for are welcome.
        """

    def adopt(self, task: Task, candidate: Candidate, plan: dict[str, Any], watch: Watch) -> None:
        """From now on run this stored plan for the candidate. Raises CandidateError if it does not fit."""

    def verify(self, task: Task, candidate: Candidate, watch: Watch) -> Verification: ...

    def sample(self, task: Task, rounds: Rounds, regime: str, watch: Watch) -> list[list[float]]:
        """µs a call, in exactly the order given. A round shares its buffers; the next gets others."""

    def other_regimes(self, task: Task, candidate: Candidate) -> dict[str, int]:
        """Regimes beside COLD in which a winner must not lose, with the number of rounds for each."""

    def plan(self, task: Task, candidate: Candidate) -> dict[str, Any]:
        """What deployment needs to run the candidate, as JSON."""

    def conditions(self) -> dict[str, str | int]:
        """Clocks and throttling at this moment, as far as they can be read."""


@runtime_checkable
class Batching(Protocol):
    """For a back end that starts a process for each call: `verify` and cold `sample` for many tasks."""

    def verify_each(
        self, pairs: Sequence[tuple[Task, Candidate]], watch: Watch
    ) -> Sequence[Verification | CandidateError]: ...

    def sample_each(
        self, requests: Sequence[tuple[Task, Rounds]], watch: Watch
    ) -> Sequence[list[list[float]] | CandidateError]: ...
