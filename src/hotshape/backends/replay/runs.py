"""One strategy on one recorded space. It sees a configuration's time only by spending an evaluation on it."""

import math
import os
import random
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from hotshape.backends.replay.recording import Recording, read_recording
from hotshape.engine.search.standings import pooled, standings
from hotshape.engine.search.strategy import DEFAULT_STRATEGY, Strategy, check_strategy, make_strategy
from hotshape.errors import InputError
from hotshape.records.space import Config, Value
from hotshape.workload.values import quoted

SCHEMA = 1


class ReplayRun(msgspec.Struct, frozen=True, kw_only=True):
    seed: int
    # The best is the one that looked fastest, and is judged by its recorded time.
    fraction_of_optimum: float
    best: dict[str, Value] | None
    best_us: float | None
    cost_s: float  # what the evaluations took when they were recorded
    tried: list[dict[str, Value]]


class Replay(msgspec.Struct, frozen=True, kw_only=True):
    strategy: str
    configurations: int
    optimum_us: float
    fraction_of_optimum: float  # the mean over the runs
    runs: list[ReplayRun]

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **msgspec.to_builtins(self)}


def replay_file(
    file: str | os.PathLike[str],
    *,
    max_fevals: int = 100,
    seeds: Sequence[int] = (0,),
    strategy: str | None = None,
    warm_start: Sequence[str | os.PathLike[str]] = (),
    noise_percent: float = 0.0,
    budget_s: float | None = None,
    by_time: bool = False,
) -> Replay:
    """The arguments are the flags of `hotshape kernel replay`. Raises InputError."""
    check_strategy(strategy)
    for holds, complaint in (
        (max_fevals >= 1, f"--max-fevals is {max_fevals}, but a run needs at least 1."),
        (len(seeds) >= 1, "--seeds must be at least 1."),
        (min(seeds, default=0) >= 0, "A seed cannot be negative."),
        (0 <= noise_percent <= 100, f"--noise is {noise_percent:g}, but it is a percentage from 0 to 100."),
        (budget_s is None or budget_s > 0, "The budget must be longer than zero; give one such as 90s."),
    ):
        if not holds:
            raise InputError(complaint)
    recording = read_recording(Path(file))
    if recording.other_objective and not by_time:
        raise InputError(
            f"{file} was tuned for the objective {quoted(recording.other_objective)}, but a replay seeks the "
            "least time; add --by-time to replay its times all the same."
        )
    if budget_s and not any(entry.cost_s for entry in recording.entries.values()):
        raise InputError(f"{file} records no costs to charge; leave --budget out.")
    advice = advice_from([read_recording(Path(path)) for path in warm_start], recording)
    space, runs = recording.space(), []
    for seed in seeds:
        search = make_strategy(strategy, space, seed)
        search.advise(advice)
        runs.append(play(recording, search, seed, max_fevals, noise_percent / 100, budget_s))
    return Replay(
        strategy=strategy or DEFAULT_STRATEGY,
        configurations=len(recording.entries),
        optimum_us=recording.best_us,
        fraction_of_optimum=statistics.fmean(run.fraction_of_optimum for run in runs),
        runs=runs,
    )


def advice_from(donors: Sequence[Recording], recording: Recording) -> Mapping[Config, float]:
    """A parameter that only one side has does no harm if the recording's side has a single value for it."""
    columns = zip(recording.names, zip(*recording.entries, strict=True), strict=True)
    values = {name: set(column) for name, column in columns} if donors else {}
    fixed = {name: next(iter(choices)) for name, choices in values.items() if len(choices) == 1}
    opinions = []
    for donor in donors:
        times: dict[Config, float] = {}
        if missing := [name for name in recording.names if name not in donor.names and name not in fixed]:
            raise InputError(
                f"{donor.path} lacks {', '.join(missing)}, which {recording.path} varies; "
                "warm-start from a recording of the same kernel."
            )
        for config, entry in donor.entries.items():
            params = dict(zip(donor.names, config, strict=True)) | fixed
            here = tuple(params[name] for name in recording.names)
            times[here] = min(entry.us or math.inf, times.get(here, math.inf))
        opinions.append((1.0, standings(times)))
    return pooled(opinions)


def play(
    recording: Recording,
    strategy: Strategy,
    seed: int,
    max_fevals: int,
    noise: float = 0.0,
    budget_s: float | None = None,
) -> ReplayRun:
    """Costs are told to the strategy only under a budget; without one, every evaluation costs the same."""
    rng, cost_s = random.Random(seed), 0.0
    seen: dict[Config, float] = {}
    while len(seen) < max_fevals and cost_s < (budget_s or math.inf) and (asked := strategy.ask(1)):
        entry = recording.entries[asked[0]]
        us = entry.observe(noise, rng)
        strategy.tell(asked[0], us, entry.cost_s if budget_s else 0.0)
        seen[asked[0]] = us or math.inf
        cost_s += entry.cost_s
    best = min(seen, key=seen.__getitem__)
    best_us = recording.entries[best].us
    return ReplayRun(
        seed=seed,
        fraction_of_optimum=recording.best_us / best_us if best_us else 0.0,
        best=dict(zip(recording.names, best, strict=True)) if best_us else None,
        best_us=best_us,
        cost_s=cost_s,
        tried=[dict(zip(recording.names, config, strict=True)) for config in seen],
    )
