"""The order in which cuBLASLt's configurations are tried, and the script that learns it."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

from hotshape.backends.cuda.gemm.algorithm import TILES, Algorithm
from hotshape.backends.cuda.gemm.prior import SHIPPED, Prior, promise
from hotshape.errors import InputError
from hotshape.records.problem import Problem
from scripts.learn_prior import read_recording
from tests.support.cli import ROOT, environment


def columns_of(algorithm_id, clusters=(2, 3, 5)):
    choices = itertools.product((0, 10, 15, 20, 23, 24, 9999), (1, 2, 8, 64), (0, 1, 100), clusters)
    rows = [
        Algorithm(algorithm_id, tile, split_k, custom=custom, stages=35, cluster=cluster).candidate.values
        for tile, split_k, custom, cluster in choices
    ]
    return {name: np.array([row[name] for row in rows], np.uint16) for name in rows[0]}


def first(problem, columns, sm_count=132):
    row = promise(problem, sm_count, columns).argmax()
    return {name: int(values[row]) for name, values in columns.items()}


@pytest.mark.parametrize(
    ("dtype", "sm_count", "columns"),
    [("bf16", 132, columns_of(66)), ("f8e4m3", 148, columns_of(67)), ("tf32", 108, columns_of(6, (0,)))],
)
def test_large_problems_start_with_large_tiles_and_deep_ones_with_split_k(dtype, sm_count, columns):
    large = first(Problem.of(8192, 8192, 2048, dtype), columns, sm_count)
    assert (large["tile_m"] * large["tile_n"] >= 128 * 128, large["split_k"]) == (True, 1)
    assert first(Problem.of(128, 16, 32768, dtype), columns, sm_count)["split_k"] > 1
    assert first(Problem.of(128, 128, 512, dtype, batch=1024), columns, sm_count)["split_k"] == 1


@pytest.mark.parametrize("size", [1, 2**31 - 1])
def test_extreme_problems_get_finite_scores(size):
    problem = Problem.of(size, size, size, "f64")
    assert np.isfinite(promise(problem, 1, columns_of(3))).all()
    assert len(promise(problem, 132, {name: values[:0] for name, values in columns_of(3).items()})) == 0


@pytest.mark.parametrize("sizes", [(5120, 1, 3200), (4096, 77, 4096), (4096, 4096, 1024)])
def test_a_long_list_keeps_the_favourites_that_judging_every_row_would_find(monkeypatch, sizes):
    tiles = np.array([tile for tile in TILES.values() if tile[0]])
    tile, cluster, split, custom = np.indices((len(tiles), 6, 5, 8)).reshape(4, -1)
    columns = {"tile_m": tiles[tile, 0], "tile_n": tiles[tile, 1], "split_k": 1 + split, "custom": custom}
    columns |= {"cluster_m": 2 ** (cluster % 3), "cluster_n": 1 + cluster // 3}
    columns |= {"id": np.full_like(tile, 66), "tile_k": np.full_like(tile, 64)}
    problem = Problem.of(*sizes, "bf16")
    quick = np.argsort(-promise(problem, 132, columns))
    monkeypatch.setattr("hotshape.backends.cuda.gemm.prior._SHORTLIST", len(tile))
    thorough = np.argsort(-promise(problem, 132, columns))
    assert len(set(thorough[:32]) & set(quick[:64])) >= 29


def test_a_prior_of_another_format_is_refused(tmp_path):
    path = tmp_path / "prior.json"
    path.write_text(SHIPPED.read_text().replace('"version":1', '"version":2'))
    with pytest.raises(InputError, match="has format 2"):
        Prior.load(path)


def test_a_learned_prior_leads_to_a_winner_on_a_weight_that_it_has_not_seen(test_data, tmp_path):
    for path in (test_data / "spaces" / "h100-cublaslt").glob("NN_*_n[18]_k[35]*.csv"):
        (tmp_path / path.name).symlink_to(path)
    command = [ROOT / "scripts" / "learn_prior.py", tmp_path, "--hold-out", "NN_m6400_n8_k5120"]
    subprocess.run([sys.executable, *command, "-o", tmp_path / "p.json"], check=True, env=environment())
    prior, unseen = Prior.load(tmp_path / "p.json"), read_recording(tmp_path / "NN_m6400_n8_k5120.csv")
    assert len(prior.learned_from) == 4
    assert not any("m6400" in name for name in prior.learned_from)
    order = np.argsort(-prior.promise(unseen.problem, 132, unseen.columns))
    assert np.median(unseen.relative_time[order[:32]]) < 1.05 < 1.5 < np.median(unseen.relative_time)
