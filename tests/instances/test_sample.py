import datetime
import hashlib
import itertools
import json
import random
import statistics

import pytest

from hotshape.instances.manifest import Build
from hotshape.instances.sampling import sample
from tests.support.cli import hotshape

AXES = {
    "tile_m": [16, 32, 64, 128, 256],
    "tile_n": [16, 32, 64, 128, 256],
    "tile_k": [32, 64, 128],
    "pipeline": ["mem", "compv3", "compv4"],
    "pad_m": [False, True],
    "stages": [1, 2, 3, 4],
}
EVERY = [dict(zip(AXES, values, strict=True)) for values in itertools.product(*AXES.values())]
FEASIBLE = [i for i in EVERY if i["tile_m"] * i["tile_n"] * i["stages"] <= 65536]


def values_of(instances):
    return {pair for instance in instances for pair in instance.items()}


def mean_gap(instances):
    """To the nearest neighbour, counting the axes on which they differ."""
    pairs = [[sum(a[x] != b[x] for x in AXES) for b in instances if b is not a] for a in instances]
    return statistics.mean(map(min, pairs))


@pytest.mark.parametrize("budget", [5, 6, 40, len(FEASIBLE) - 1])
def test_every_value_is_covered_and_the_count_is_exact(budget):
    for seed in range(3):
        positions, _, uncovered = sample(FEASIBLE, budget, seed)
        assert positions == sorted(set(positions)) and len(positions) == budget and not uncovered
        assert values_of(FEASIBLE[p] for p in positions) == values_of(FEASIBLE)


def test_a_cover_that_greed_misses_is_found():
    rng = random.Random(0)
    planted = [dict.fromkeys("abcdefgh", value) for value in range(4)]
    instances = [*({name: rng.randrange(4) for name in "abcdefgh"} for _ in range(40)), *planted]
    assert all(sample(instances, 4, seed).positions == [40, 41, 42, 43] for seed in range(5))


def test_too_small_a_budget_says_what_is_missing():
    assert len(sample(EVERY, 4, 0).uncovered) == 2
    assert sample(EVERY, 0, 0).positions == []


def test_instances_lie_further_apart_than_random_ones_and_the_seed_fixes_them():
    chosen = sample(FEASIBLE, 60, 1).positions
    by_chance = max(mean_gap(random.Random(seed).sample(FEASIBLE, 60)) for seed in range(10))
    assert mean_gap([FEASIBLE[p] for p in chosen]) > by_chance
    assert chosen == sample(FEASIBLE, 60, 1).positions != sample(FEASIBLE, 60, 2).positions


def test_the_daily_seed_is_composable_kernels():
    day = datetime.date(2026, 1, 15)
    assert Build("any", "fp16", "rcr", "gfx942", "").daily_seed(day) == 2639538163
    assert Build("", "", "", "b; a;b", "").daily_seed(day) == Build("", "", "", "a;b", "").daily_seed(day)


def test_the_manifest_lists_what_was_printed(tmp_path):
    (tmp_path / "feasible.json").write_text(json.dumps(FEASIBLE))
    flags = ["--dtype", "fp16", "--layout", "rcr", "--arch", "gfx942", "--seed", 7, "-o", "out"]
    chosen = json.loads(hotshape("budget", "sample", "feasible.json", "-n", 9, *flags, cwd=tmp_path).stdout)
    manifest = json.loads((tmp_path / "out/chosen_instances_gemm_universal_fp16_rcr.json").read_text())
    assert (manifest["version"], manifest["seed"], manifest["instance_count"]) == ("1.0", 7, 9)
    for instance, listed in zip(chosen, manifest["instances"], strict=True):
        assert (
            listed["instance_hash"]
            == hashlib.sha256(json.dumps(instance, sort_keys=True).encode()).hexdigest()[:16]
        )
        assert listed["tile_m"] == instance["tile_m"] and "stages" not in listed


def test_a_small_table_is_taken_whole_and_a_bad_one_refused(tmp_path):
    (tmp_path / "set.csv").write_text("tile_m,pipeline\n64,mem\n64,mem\n128,compv3\n")
    done = hotshape("budget", "sample", "set.csv", "-n", 5, cwd=tmp_path)
    assert json.loads(done.stdout) == [
        {"tile_m": 64, "pipeline": "mem"},
        {"tile_m": 128, "pipeline": "compv3"},
    ]
    assert (
        json.loads((tmp_path / "chosen_instances_gemm_universal.json").read_text())["sampler_method"]
        == "full"
    )
    (tmp_path / "set.csv").write_text("tile_m,pipeline\n64\n")
    done = hotshape("budget", "sample", "set.csv", "-n", 5, cwd=tmp_path)
    assert done.returncode == 2 and "line 2" in done.stderr
