"""Learn the order in which to try cuBLASLt's configurations, from recorded samples of its spaces.

    python scripts/learn_prior.py SPACES                       # the prior that ships
    python scripts/learn_prior.py SPACES --hold-out NN_m1280_n1_k5120 -o prior.json
    python scripts/learn_prior.py SPACES --folds 4 -o FOLDER   # and judge each on what it has not seen

SPACES holds a CSV for each bf16 shape, such as NN_m1280_n1_k5120.csv. Shapes that share a weight matrix
(m and k) are near twins, so they are always held out together.
"""

import argparse
import json
import re
import statistics
import warnings
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits

from hotshape.backends.cuda.gemm.algorithm import Algorithm
from hotshape.backends.cuda.gemm.prior import SHIPPED, Columns, Fit, Floats, Layer, Prior
from hotshape.records.problem import Problem

NETWORKS = 3
EPOCHS = 25
TRIALS = (8, 32, 128)
# The column of a recording for each field of Algorithm.
ATTRIBUTES = {
    "id": "algo_id",
    "tile": "tile_id",
    "split_k": "split_k",
    "reduction": "reduction",
    "swizzle": "swizzle",
    "custom": "custom",
    "stages": "stages_id",
    "cluster": "cluster_id",
}


class Recording(NamedTuple):
    name: str
    problem: Problem
    columns: Columns
    relative_time: Floats  # to the default's

    @property
    def weight_shape(self) -> tuple[int, int]:
        return self.problem.m, self.problem.k


def read_recording(path: Path) -> Recording:
    trans_a, trans_b, m, n, k = re.fullmatch(r"([NT])([NT])_m(\d+)_n(\d+)_k(\d+)", path.stem).groups()
    problem = Problem.of(int(m), int(n), int(k), "bf16", trans_a=trans_a, trans_b=trans_b)
    table = np.genfromtxt(path, delimiter=",", names=True)
    default = table[table["heuristic_rank"] == 0][0]
    # The finalists' interleaved rounds are the better measurement, and show the effect of sustained load.
    final = table["final_us"] / default["final_us"]
    relative_time = np.where(np.isnan(final), table["screen_us"] / default["screen_us"], final)
    rows = [Algorithm(**{a: int(row[c]) for a, c in ATTRIBUTES.items()}).candidate.values for row in table]
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return Recording(path.stem, problem, columns, relative_time)


def learn(recordings: list[Recording], sm_count: int) -> Prior:
    features = np.hstack([Fit(r.problem, sm_count, r.columns).features() for r in recordings])
    # On this scale, 2% near the best counts as much as 40% among the slow.
    target = np.concatenate(
        [np.log(np.log(r.relative_time / r.relative_time.min()) + 0.04) for r in recordings]
    )
    prior = Prior(
        learned_from=[recording.name for recording in recordings],
        low=rounded(np.nanmin(features, axis=1)),
        high=rounded(np.nanmax(features, axis=1)),
        mean=rounded(np.nanmean(features, axis=1)),
        deviation=rounded(np.maximum(np.nanstd(features, axis=1), 0.3)),
        networks=[],
    )
    inputs, networks = np.ascontiguousarray(prior.scaled(features).T), []
    for seed in range(NETWORKS):
        network = MLPRegressor(
            hidden_layer_sizes=(48, 24),
            alpha=0.03,
            batch_size=256,
            learning_rate_init=3e-3,
            max_iter=EPOCHS,
            random_state=seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(inputs, target.astype(np.float32))
        layers = zip(network.coefs_, network.intercepts_, strict=True)
        networks.append([Layer(rounded(weights.T), rounded(biases)) for weights, biases in layers])
    return msgspec.structs.replace(prior, networks=networks)


def rounded(values: Floats) -> list:
    return (values.astype(float).round(3) + 0.0).tolist()


def speedups(prior: Prior, recording: Recording, sm_count: int) -> list[float]:
    """Over the default: after each number of trials in the prior's order, and for the whole recording."""
    order = np.argsort(-prior.promise(recording.problem, sm_count, recording.columns), kind="stable")
    return [1 / min(1, recording.relative_time[order[:count]].min()) for count in (*TRIALS, None)]


def cross_validate(recordings: list[Recording], folds: int, sm_count: int, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    weights = sorted({recording.weight_shape for recording in recordings})
    index, aligned = {}, []
    print(f"{'speed-up after trials':28}", *(f"{count:>6}" for count in (*TRIALS, "all")))
    for fold in range(min(folds, len(weights))):
        unseen = [r for r in recordings if r.weight_shape in weights[fold::folds]]
        prior = learn([r for r in recordings if r.weight_shape not in weights[fold::folds]], sm_count)
        prior.save(folder / f"fold{fold}.json")
        index[f"fold{fold}.json"] = [recording.name for recording in unseen]
        for recording in unseen:
            row = speedups(prior, recording, sm_count)
            print(f"{recording.name:28}", *(f"{value:6.3f}" for value in row), flush=True)
            if recording.problem.m % 8 == recording.problem.k % 8 == 0:
                aligned.append(row)
    means = (statistics.geometric_mean(column) for column in zip(*aligned, strict=True))
    print(f"{'geometric mean, aligned':28}", *(f"{value:6.3f}" for value in means))
    (folder / "index.json").write_text(json.dumps({"version": 1, "unseen": index}, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("spaces", type=Path)
    parser.add_argument("-o", "--output", type=Path)
    parser.add_argument("--sm-count", type=int, default=132, help="of the GPU that was recorded")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--hold-out", nargs="+", default=[], metavar="SHAPE")
    choice.add_argument("--folds", type=int, help="write this many priors and index.json into the output")
    arguments = parser.parse_args()
    if (arguments.hold_out or arguments.folds is not None) and not arguments.output:
        parser.error("--hold-out and --folds need -o, so that the shipped prior is not replaced")
    if arguments.folds is not None and arguments.folds < 2:
        parser.error("--folds must be at least 2")
    recordings = {
        path.stem: read_recording(path) for path in sorted(arguments.spaces.glob("[NT][NT]_m*.csv"))
    }
    if unknown := set(arguments.hold_out) - set(recordings):
        parser.error(f"{arguments.spaces} has no recording of {', '.join(sorted(unknown))}")
    held_out = {recordings[name].weight_shape for name in arguments.hold_out}
    seen = [recording for recording in recordings.values() if recording.weight_shape not in held_out]
    if not seen:
        parser.error(f"{arguments.spaces} has no recordings to learn from")
    with threadpool_limits(1):
        if arguments.folds:
            cross_validate(seen, arguments.folds, arguments.sm_count, arguments.output)
        else:
            learn(seen, arguments.sm_count).save(arguments.output or SHIPPED)


if __name__ == "__main__":
    main()
