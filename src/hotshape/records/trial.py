"""What measuring yields. Workers send these records, and the store keeps them."""

import enum
from typing import Any

import msgspec

from hotshape.records.space import Candidate


class Outcome(enum.StrEnum):
    OK = "ok"
    UNSUPPORTED = "unsupported"
    BUILD_FAILED = "build_failed"
    WRONG = "wrong"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"


class CandidateError(Exception):
    """A candidate cannot be timed. The worker carries on, unless the outcome is CRASHED."""

    def __init__(self, outcome: Outcome, reason: str) -> None:
        super().__init__(reason)
        self.outcome = outcome


class Baseline(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """The time of a task's default."""

    task: str
    outcome: Outcome
    us: float | None = None
    reason: str = ""
    description: str = ""  # what the default is
    sample_s: float = 0.0  # wall time of one sample
    verify_s: float = 0.0  # estimated wall time of verifying one candidate
    other_regimes_s: float = 0.0  # and of a winner's rounds in the other regimes


class Trial(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """One candidate's screening, or a failure met later, which replaces it."""

    task: str
    candidate: Candidate
    outcome: Outcome
    us: float | None = None
    default_us: float | None = None  # the sentinel: the default's time at that moment
    cost_s: float = 0.0
    reason: str = ""

    @property
    def relative_time(self) -> float | None:
        """Time as a multiple of the default's, which stays comparable while the device drifts."""
        return self.us / self.default_us if self.us and self.default_us else None


class Verification(msgspec.Struct, frozen=True):
    passed: bool
    error: float = 0.0  # the largest error on random inputs, as a share of what is allowed
    reason: str = ""


class Comparison(msgspec.Struct, frozen=True):
    """A candidate against the default, over interleaved rounds."""

    default_us: float
    tuned_us: float
    log_error: float  # standard error of the rounds' mean log ratio
    speedup_ci: tuple[float, float]
    rounds: tuple[tuple[float, float], ...]  # (default, candidate) in µs

    @property
    def speedup(self) -> float:
        return self.default_us / self.tuned_us


class Verdict(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """The judgement on a task's best candidate or, where none won, the verification of its default."""

    task: str
    candidate: Candidate
    accepted: bool
    verification: Verification
    reason: str = ""
    comparison: Comparison | None = None
    other_regimes: dict[str, Comparison] = {}
    plan: dict[str, Any] | None = None  # what deployment needs, in the back end's own form
    device: str = ""
    conditions: dict[str, str | int] = {}  # clocks and throttling
    default_us: float | None = None  # of a verdict on the default: its time in the race that no one won


class Drift(msgspec.Struct, frozen=True, tag=True):
    """The sentinel moved, so what was measured since the last one was measured again."""

    task: str
    device: str
    before_us: float
    after_us: float
    conditions: dict[str, str | int] = {}


class TrialOutline(msgspec.Struct, frozen=True, tag="Trial", gc=False):
    """A stored trial with its candidate left as JSON."""

    candidate: msgspec.Raw
    outcome: Outcome
    us: float | None = None
    default_us: float | None = None
    cost_s: float = 0.0


Record = Baseline | Trial | Verdict | Drift
Outline = Baseline | TrialOutline | Verdict | Drift
