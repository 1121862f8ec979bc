"""Choose one solution for each entry of the override file, by the weighted time of the calls that it serves.

As in the search, choosing and proving use different samples. Each step is one bench run for many entries.
"""

import random
import statistics
from collections.abc import Sequence
from typing import Any

import msgspec

from hotshape.backends.hipblaslt import spelling, tolerance
from hotshape.backends.hipblaslt.backend import plan_of
from hotshape.backends.hipblaslt.entries import FileEntry
from hotshape.backends.hipblaslt.output import Block
from hotshape.backends.hipblaslt.requests import Request
from hotshape.backends.hipblaslt.runner import Answer, Runner
from hotshape.measure.statistics import compare, refusal
from hotshape.result import TaskResult, gemm_of
from hotshape.trial import Comparison, Outcome

_RACE_ROUNDS = 3
_CONFIRM_ROUNDS = 12
_STEPS = 3

_Sample = tuple[str, int | None]  # a member's key and a solution; None is its default
_Samples = dict[_Sample, list[Answer]]


class Effect(msgspec.Struct, frozen=True):
    """What an entry does to one problem."""

    comparison: Comparison
    error: float
    plan: dict[str, Any]


class Decision(msgspec.Struct, frozen=True, omit_defaults=True):
    index: int | None = None  # None: no entry, for the reason given
    reason: str = ""
    effects: dict[str, Effect] = {}  # by task; none where the solution is the default, or does not apply


def expected_s(runner: Runner, entries: Sequence[FileEntry]) -> float:
    """A guess at the wall time of `settle`."""
    seconds = _STEPS * runner.installation.startup_s * max(len(entry.members) for entry in entries)
    for entry in entries:
        samples = _RACE_ROUNDS * (len(entry.candidates) + 1) + 2 * _CONFIRM_ROUNDS
        for gemm in map(gemm_of, entry.members):
            seconds += samples * runner.recipe.expected_s(Request(gemm)) + runner.recipe.expected_s(
                Request(gemm, verify=True)
            )
    return seconds


def settle(
    runner: Runner, entries: Sequence[FileEntry], min_gain: float, rng: random.Random
) -> dict[FileEntry, Decision]:
    decisions = {entry: Decision(reason=why) for entry in entries if (why := _obstacle(runner, entry))}
    field = {entry: entry.candidates for entry in entries if entry not in decisions}
    race = _sample(runner, {e: (e.members, indices) for e, indices in field.items()}, _RACE_ROUNDS, rng)
    ranked = {entry: _ranked(entry, race) for entry in field}
    chosen, errors = _first_correct(runner, ranked, race)
    affected = {entry: (_affected(entry, index, race), [index]) for entry, index in chosen.items()}
    proof = _sample(runner, affected, _CONFIRM_ROUNDS, rng)
    for entry in field:
        if entry in chosen:
            decisions[entry] = _judge(affected[entry][0], chosen[entry], proof, errors, min_gain)
        else:
            decisions[entry] = Decision(
                reason="no solution was both correct and faster for all its calls together"
            )
    return decisions


def _obstacle(runner: Runner, entry: FileEntry) -> str | None:
    for member in entry.members:
        if why := spelling.obstacle(gemm_of(member).problem, runner.installation.columns):
            return f"it would also serve a call that cannot be timed ({why})"
    return None


def _sample(
    runner: Runner,
    field: dict[FileEntry, tuple[list[TaskResult], list[int]]],
    rounds: int,
    rng: random.Random,
) -> _Samples:
    """Each member's default and solutions, round by round; a random half of the rounds run backwards."""
    requests: dict[Request, _Sample] = {}
    for members, indices in field.values():
        for member in members:
            gemm, order = gemm_of(member), [None, *indices]
            for step in rng.sample([1, -1] * ((rounds + 1) // 2), rounds):
                requests |= {Request(gemm, index): (member.key, index) for index in order[::step]}
    answers = dict(runner.answers(list(requests)))
    samples: _Samples = {}
    for request, sample in requests.items():
        samples.setdefault(sample, []).append(answers[request])
    return samples


def _blocks(answers: Sequence[Answer]) -> list[Block]:
    """One for each round, or none unless every round was timed."""
    timed = [a.blocks[0] for a in answers if a.outcome is Outcome.OK and a.blocks[0].us]
    return timed if len(timed) == len(answers) else []


def _affected(entry: FileEntry, index: int, race: _Samples) -> list[TaskResult]:
    """The library runs the default where the entry's solution does not support the call."""
    return [
        member
        for member in entry.members
        if not all(a.outcome is Outcome.UNSUPPORTED and not a.blocks for a in race[member.key, index])
        and not any(block.index == index for block in _blocks(race[member.key, None]))
    ]


def _ranked(entry: FileEntry, race: _Samples) -> list[int]:
    """The solutions that save time and fail for no member, the best first."""
    savings = {}
    for index in entry.candidates:
        pairs = [
            (member.calls, _blocks(race[member.key, None]), _blocks(race[member.key, index]))
            for member in _affected(entry, index, race)
        ]
        if all(default and tuned for _, default, tuned in pairs):
            savings[index] = sum(
                calls * (_median_us(default) - _median_us(tuned)) for calls, default, tuned in pairs
            )
    return sorted((index for index in savings if savings[index] > 0), key=lambda index: -savings[index])


def _median_us(blocks: Sequence[Block]) -> float:
    return statistics.median(block.number("us") for block in blocks)


def _first_correct(
    runner: Runner, ranked: dict[FileEntry, list[int]], race: _Samples
) -> tuple[dict[FileEntry, int], dict[str, float]]:
    """For each entry the best solution that is right for every member, and the members' errors."""
    chosen: dict[FileEntry, int] = {}
    errors: dict[str, float] = {}
    while trying := {e: indices.pop(0) for e, indices in ranked.items() if indices and e not in chosen}:
        requests = {}
        for entry, index in trying.items():
            for member in _affected(entry, index, race):
                if member.winner and member.verified and member.winner.params["index"] == index:
                    errors[member.key] = member.error or 0.0
                else:
                    requests[Request(gemm_of(member), index, verify=True, sample_us=0)] = entry, member
        for request, answer in runner.answers(list(requests)):
            entry, member = requests[request]
            verdict = answer.outcome is Outcome.OK and tolerance.judge(request.gemm.problem, answer.blocks[0])
            if verdict and verdict.passed:
                errors[member.key] = verdict.error
            else:
                trying.pop(entry, None)
        chosen |= trying
    return chosen, errors


def _judge(
    members: Sequence[TaskResult], index: int, proof: _Samples, errors: dict[str, float], min_gain: float
) -> Decision:
    effects = {}
    for member in members:
        default, tuned = _blocks(proof[member.key, None]), _blocks(proof[member.key, index])
        if not (default and tuned):
            return Decision(reason=f"solution {index} could not be timed again")
        rounds = [(a.number("us"), b.number("us")) for a, b in zip(default, tuned, strict=True)]
        effects[member.key] = Effect(compare(rounds), errors[member.key], plan_of(tuned[-1]))

    def total_us(number: int, side: int) -> float:
        return sum(member.calls * effects[member.key].comparison.rounds[number][side] for member in members)

    together = compare([(total_us(number, 0), total_us(number, 1)) for number in range(_CONFIRM_ROUNDS)])
    if why := refusal(together, min_gain):
        return Decision(reason=f"solution {index} was refused: {why}")
    return Decision(index, effects=effects)
