"""The fraction of the optimum that each strategy reaches on recorded spaces, beside the peers.

    python -m benchmarks.search SPACES [--seeds 10] [--only surrogate warm random_sample]

SPACES holds Kernel Tuner cache files named KERNEL__GPU.json.gz. The peers take part where they are
installed (kernel_tuner==1.5.0, optuna). A warm start takes the kernel's other GPUs in turn.
"""

import argparse
import functools
import importlib.util
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.search_peers import KernelTuner, optuna_tried
from hotshape.backends.replay.recording import Recording, read_recording
from hotshape.backends.replay.runs import advice_from, play
from hotshape.engine.search.strategy import DEFAULT_STRATEGY, STRATEGIES, make_strategy
from hotshape.records.space import Config

BUDGETS = (25, 50, 100, 200)
COLD_TARGETS, WARM_TARGET, CPU_TARGET_MS = (0.83, 0.90, 0.95, 0.98), 0.93, 3
KERNEL_TUNER = ("adaptive_tabu_greywolf", "hybrid_vndx", "genetic_algorithm")  # its best three here
ONE_CHIP = {"RTX_2080_Ti", "RTX_Titan"}  # between which transfer would be too easy

Method = Callable[[int, int], list[Config]]  # what is tried, given a seed and a budget


def ours(recording: Recording, strategy: str, donors: list[Recording]) -> Method:
    space, advice = recording.space(), [advice_from([donor], recording) for donor in donors] or [{}]

    def tried(seed: int, budget: int) -> list[Config]:
        search = make_strategy(strategy, space, seed)
        search.advise(advice[seed % len(advice)])
        return [tuple(params.values()) for params in play(recording, search, seed, budget).tried]

    return tried


def methods(recording: Recording, donors: list[Recording], only: list[str]) -> dict[str, Method]:
    found = {name: ours(recording, name, []) for name in STRATEGIES if name != "brute_force"}
    if donors:
        found["warm"] = ours(recording, DEFAULT_STRATEGY, donors)
    if importlib.util.find_spec("kernel_tuner") and (not only or "kernel_tuner" in only):
        tuner = KernelTuner(recording)
        found |= {f"kernel_tuner {name}": functools.partial(tuner.tried, name) for name in KERNEL_TUNER}
    if importlib.util.find_spec("optuna"):
        found["optuna"] = functools.partial(optuna_tried, recording)
    return {name: method for name, method in found.items() if not only or name.split()[0] in only}


def score(name: str, method: Method, recording: Recording, seed: int) -> list[float]:
    """The fraction at each budget, then the CPU ms for each evaluation."""
    started = time.process_time()
    longest = method(seed, BUDGETS[-1])
    cpu_ms = (time.process_time() - started) * 1e3 / len(longest)
    # Kernel Tuner's strategies plan by the budget, so each budget gets its own run.
    runs = [method(seed, b) if name.startswith("kernel_tuner") else longest for b in BUDGETS[:-1]] + [longest]
    bests = (
        min(recording.entries[config].us or math.inf for config in run[:budget])
        for run, budget in zip(runs, BUDGETS, strict=True)
    )
    return [*(recording.best_us / best for best in bests), cpu_ms]


def report(scores: dict[str, dict[str, np.ndarray]]) -> None:
    """`scores` has, for each method and space, a row for each seed."""
    print(f"{'':38}spaces", *(f"{f'@{budget}':>6}" for budget in BUDGETS), " CPU ms")
    print(f"{'target, cold':44}", *(f"{target:6.2f}" for target in COLD_TARGETS), f"{CPU_TARGET_MS:7}")
    print(f"{'target, warm':44} {WARM_TARGET:6.2f}")
    for name, by_space in scores.items():
        *fractions, cpu_ms = np.mean(list(by_space.values()), axis=(0, 1))
        print(f"{name:38}{len(by_space):6}", *(f"{value:6.3f}" for value in fractions), f"{cpu_ms:7.2f}")
    if DEFAULT_STRATEGY in scores and "random_sample" in scores:
        print("\nLead over random search, with * where it trails by more than two standard errors:")
        for space, own in scores[DEFAULT_STRATEGY].items():
            gaps = (own - scores["random_sample"][space]).T[:-1]
            errors = [statistics.stdev(gap) / math.sqrt(len(gap)) for gap in gaps]
            cells = (
                f"{g.mean():+6.3f}{'*' * bool(g.mean() < -2 * e)}" for g, e in zip(gaps, errors, strict=True)
            )
            print(f"{space:44}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("spaces", type=Path)
    parser.add_argument("--seeds", type=int, default=10, choices=range(2, 1000), metavar="N")
    parser.add_argument(
        "--only", nargs="+", default=[], choices=[*STRATEGIES, "warm", "kernel_tuner", "optuna"]
    )
    arguments = parser.parse_args()
    paths = sorted(arguments.spaces.glob("*__*.json.gz"))
    recordings = {tuple(p.name.removesuffix(".json.gz").split("__")): read_recording(p) for p in paths}
    scores: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for (kernel, gpu), recording in recordings.items():
        donors = [r for (k, g), r in recordings.items() if k == kernel and g != gpu and {g, gpu} != ONE_CHIP]
        for name, method in methods(recording, donors, arguments.only).items():
            rows = [score(name, method, recording, seed) for seed in range(arguments.seeds)]
            scores[name][f"{kernel} on {gpu}"] = np.array(rows)
    report(scores)


if __name__ == "__main__":
    main()
