"""No solution that is known to be wrong, or that was not checked for the calls it serves, gets a row."""

import json
import shutil

import pytest
from msgspec.structs import replace

from hotshape.backends.amd import hardware
from hotshape.backends.amd.hipblaslt.entries import by_entry
from hotshape.backends.amd.hipblaslt.override import override_text
from hotshape.backends.amd.hipblaslt.variants import variants
from hotshape.records.problem import Problem
from hotshape.store.result_files import read_results
from tests.backends.amd.support import Bench, line, override_rows, path_with, rule, tune, winner
from tests.promises.support import released
from tests.support.cli import hotshape

VARIANTS = {
    100: {"beta": 1},
    200: {"bias_vector": True},
    300: {"activation_type": "gelu"},
    400: {"lda": 513},
    500: {"ldd": 516},
}


def solutions(path):
    return {int(row["m"]): int(row["solution_index"]) for row in override_rows(path)}


def test_a_solution_that_fails_on_a_variant_gives_way_and_one_that_refuses_it_stays(tmp_path):
    bench = Bench(
        tmp_path / "bin",
        *(rule({"M": m, **when}, errors={102: 0.05}) for m, when in VARIANTS.items()),
        rule({"M": 600, "activation_type": "relu"}, crash=[102]),
        rule({"M": 700, "bias_vector": True}, times={100: 100}, errors={102: 0.05}),
        rule({"M": 800, "bias_vector": True}, crash=[100, 102]),  # the library has no such call at all
        rule({"M": 900, "beta": 1}, errors={102: 0.05, 103: 0.05}),
    )
    _, problems = tune(tmp_path, bench, "".join(line(m) for m in range(100, 1000, 100)))
    expected = {**dict.fromkeys(VARIANTS, 103), 600: 103, 700: 102, 800: 102}
    assert solutions(tmp_path / "out/tuning.txt") == expected
    assert (winner(problems[900, 64, True]), problems[900, 64, True]["failures"]) == (None, {"wrong": 2})
    checked = problems[700, 64, True]["winner"]["plan"]["variants"]
    assert "another beta" in checked and "a bias" not in checked


def test_variants_are_valid_calls_of_the_same_sizes_and_types():
    problem = Problem.of(
        30, 20, 10, "f8e4m3", batch=4, stride_b=0, lda=64, bias_type="f32", activation="relu"
    )
    found = variants(problem)
    assert {"no bias", "the activation none", "packed leading dimensions"} <= found.keys()
    for variant in found.values():
        assert variant != problem and variant.stride_b == 0
        for ours, theirs in zip(
            (variant.a, variant.c, variant.d), (problem.a, problem.c, problem.d), strict=True
        ):
            assert ours[:3] == theirs[:3] and ours.ld >= ours.rows and ours.stride >= ours.ld * ours.cols


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    tune(folder, Bench(folder / "bin"), line(100) + line(200) + line(300))
    return folder


@pytest.fixture
def here(first, tmp_path):
    shutil.copytree(first / "out", tmp_path / "out")
    return tmp_path


def test_merge_drops_a_row_that_the_other_folder_found_wrong_or_cannot_agree_on(here):
    (other := here / "other").mkdir()
    rules = (rule({"M": 100}, errors={102: 0.05, 103: 0.05}), rule({"M": 200}, times={100: 100, 5: 50}))
    tune(other, Bench(other / "bin", *rules), line(100) + line(200, beta=1))
    done = hotshape("merge", other / "out", "--out", here / "out")
    assert "they are not settled: 1" in done.stderr + done.stdout
    assert solutions(here / "out/tuning.txt") == {300: 102}
    hotshape("export", here / "out", "--format", "quicktune", "-o", here / "export")
    assert solutions(here / "export/tuning.txt") == {300: 102}


def test_a_winner_that_verify_retires_leaves_every_file_and_tune_finds_another(here):
    shutil.copy(here / "out/tuning.txt", mine := here / "mine.txt")
    rules = (rule({"M": 100, "beta": 1}, errors={102: 0.05}), rule({"M": 200}, errors={102: 0.05, 103: 0.05}))
    bench = Bench(here / "bin", *rules)
    assert hotshape("verify", here / "out", "--hipblaslt", bench.path).returncode == 1
    assert solutions(here / "out/tuning.txt") == {300: 102}
    tune(here, bench, line(100) + line(200) + line(300), env={"HIPBLASLT_TUNING_FILE": mine})
    assert solutions(here / "out/tuning.txt") == solutions(mine) == {100: 103, 300: 102}


def test_tuning_a_missed_variant_alone_settles_it_with_the_earlier_problem(here):
    bench = Bench(here / "bin", rule({"M": 100, "beta": 1}, times={100: 100}))
    tune(here, bench, line(100, beta=1))
    assert solutions(here / "out/tuning.txt") == {100: 102, 200: 102, 300: 102}
    done = hotshape("run", here / "out", "--print-env", env={"PATH": path_with(here / "bin")})
    assert done.returncode == 0 and not list((here / "out").glob("*.old"))


def test_winners_of_the_first_release_are_verified_on_variants_when_it_resumes(tmp_path):
    folder = released("amd", tmp_path) / "tuned"
    before = {(row["m"], row["n"]) for row in override_rows(folder / "tuning.txt")}
    bench = Bench(tmp_path / "bin", rule({"activation_type": "gelu"}, errors={102: 0.05}))
    hotshape("tune", tmp_path / "calls.log", "--out", folder, "--hipblaslt", bench.path, "--budget", "10m")
    rows = override_rows(folder / "tuning.txt")
    assert {(row["m"], row["n"]) for row in rows} == before
    assert {row["solution_index"] for row in rows} == {"103"}


def test_a_borrowed_solution_is_judged_again_though_its_lender_has_another(tmp_path):
    log = line(100, 64) * 1000 + line(100, 65) + line(100, 66)
    tune(tmp_path, Bench(tmp_path / "bin"), log, "--min-share", 5)
    assert [row["solution_index"] for row in override_rows(tmp_path / "out/tuning.txt")] == ["102"] * 3
    (tmp_path / "out/store.sqlite").unlink()  # as with the first release, only results.json names them
    rules = (rule({"N": 64}, times={100: 100, 5: 50}), rule({"N": 66, "beta": 1}, errors={102: 0.05}))
    tune(tmp_path, Bench(tmp_path / "bin", *rules), log, "--min-share", 5)
    rows = override_rows(tmp_path / "out/tuning.txt")
    assert {row["n"]: row["solution_index"] for row in rows} == {"64": "5", "65": "102"}


def test_an_entry_of_the_first_release_with_a_call_that_it_leaves_alone_is_settled_unless_merged(tmp_path):
    table = read_results(released("amd", tmp_path) / "tuned")
    _, other = next(members for members in by_entry(table).values() if len(members) > 1)
    alone = replace(other.withdrawn(""), failures={"wrong": 1})
    table = replace(table, problems=tuple(alone if row is other else row for row in table.problems))
    assert override_text(table).count(",102,") == 3
    assert override_text(replace(table, merged=True)).count(",102,") == 2


def test_a_users_own_tuning_file_and_same_bits_are_refused_before_measuring(tmp_path):
    bench = Bench(tmp_path / "bin")
    done, _ = tune(tmp_path, bench, line(100), "--same-bits")
    assert done.returncode == 2 and "--same-bits cannot be checked" in done.stderr
    (tmp_path / "out").mkdir()
    (mine := tmp_path / "out/tuning.txt").write_text(text := "Git Version: 1a2b3c4d-dirty\n    T,N\n")
    assert tune(tmp_path, bench, line(100))[0].returncode == 2 and mine.read_text() == text
    assert all(entry["M"] != 100 for entry in bench.entries)


def test_a_gpu_has_one_number_for_its_lock_however_a_process_sees_it(first, monkeypatch):
    assert "physical_number" in json.loads((first / "out/results.json").read_text())["devices"][0]["details"]
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "4,5,6")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "2")
    assert hardware.physical_number(0) == "6"
