"""Learning from the neighbours in a run, from --warm-start, and from the folder's own past."""

import shutil
import sqlite3

import msgspec
import pytest

from hotshape.backends.replay.pool import VirtualPool
from hotshape.engine.session import run
from hotshape.errors import InputError
from hotshape.records.settings import Settings
from hotshape.records.space import Family
from hotshape.store.database import Store
from hotshape.store.result_files import write_results
from tests.engine.search.landscape import IDEAL, SPACE, Landscape, shape
from tests.support.cli import ROOT, hotshape
from tests.support.simulation import simulate

OTHER_IDEAL = {"w": 11, "x": 2, "y": 1, "z": 9}


def tune(tasks, folder, backend, *warm_start, max_trials=150):
    folders = tuple(map(str, warm_start))
    return simulate(tasks, folder, backend, strategy=None, max_trials=max_trials, warm_start=folders)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier #1?")
    result = tune([shape("t"), shape("huge", 10**6, ideal=OTHER_IDEAL)], folder, Landscape(library="1"))
    assert [problem.winner.params for problem in result.problems] == [IDEAL, OTHER_IDEAL]
    write_results(folder, result)
    return folder


def test_a_light_task_starts_from_a_heavy_neighbour_of_its_kind(tmp_path):
    stranger = msgspec.structs.replace(shape("stranger"), kind="other")
    backend = Landscape()
    tune([shape("heavy", calls=400), shape("light", 1200), stranger], tmp_path, backend)
    assert backend.trials_until("light", IDEAL) <= 12 < 25 < backend.trials_until("stranger", IDEAL)


def test_a_warm_start_takes_the_nearest_shape_first_and_leaves_its_folder_alone(earlier, tmp_path):
    before, backend = contents(earlier), Landscape(gpu="another")
    tune([shape("new", 900_000, ideal=OTHER_IDEAL)], tmp_path, backend, earlier, max_trials=4)
    assert [candidate.values for candidate in backend.tried["new"][:2]] == [OTHER_IDEAL, IDEAL]
    assert contents(earlier) == before


@pytest.mark.parametrize("names_itself", [False, True])
def test_after_an_upgrade_the_old_winner_is_tried_first_and_timed_afresh(earlier, tmp_path, names_itself):
    folder, backend = shutil.copytree(earlier, tmp_path / "copy"), Landscape(library="2")
    (problem,) = tune([shape("t", us=70)], folder, backend, *[folder] * names_itself, max_trials=4).problems
    assert backend.trials_until("t", IDEAL) == 1
    assert problem.tuned_us == pytest.approx(0.8 * 70, rel=0.01)


def test_a_results_file_alone_gives_its_winners(earlier, tmp_path):
    backend = Landscape()
    tune(
        [shape("t")], tmp_path / "out", backend, shutil.copy(earlier / "results.json", tmp_path), max_trials=4
    )
    assert backend.trials_until("t", IDEAL) == 1


def test_a_run_that_is_still_open_can_be_learned_from(tmp_path):
    with Store(tmp_path / "open") as store:
        run([shape("t")], VirtualPool([Landscape()]), store, Settings(max_trials=150), started=0.0)
        backend = Landscape(library="2")
        tune([shape("t")], tmp_path / "out", backend, tmp_path / "open", max_trials=4)
    assert backend.trials_until("t", IDEAL) == 1


def test_an_old_winner_that_the_space_now_forbids_is_not_tried(earlier, tmp_path):
    class Narrower(Landscape):
        def families(self, task):
            return (Family("grid", msgspec.structs.replace(SPACE, restrictions=("w != 3",))),)

    backend = Narrower()
    (problem,) = tune([shape("t")], tmp_path, backend, earlier, max_trials=20).problems
    assert all(candidate.values["w"] != 3 for candidate in backend.tried["t"])
    assert problem.speedup == pytest.approx(1 / 0.85, rel=0.01)


def test_a_warm_start_with_nothing_to_offer_is_pointed_out(earlier, tmp_path):
    stranger = msgspec.structs.replace(shape("stranger"), kind="other")
    (notice,) = tune([stranger], tmp_path, Landscape(), earlier, max_trials=4).notices
    assert f"{earlier} has nothing" in notice


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("missing", "does not exist"),
        ("empty", "holds no results"),
        ("junk", "not a database"),
        ("newer", "format 99"),
    ],
)
def test_a_bad_warm_start_stops_the_run_before_anything_is_measured(tmp_path, fault, complaint):
    bad, backend = tmp_path / "bad", Landscape()
    if fault != "missing":
        bad.mkdir()
    if fault == "junk":
        (bad / "store.sqlite").write_text("junk" * 100)
    if fault == "newer":
        sqlite3.connect(bad / "store.sqlite").execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(InputError, match=complaint):
        tune([shape("t")], tmp_path / "out", backend, bad)
    assert backend.now_s == 0


def test_the_command_keeps_earlier_results_when_the_warm_start_is_bad(earlier, tmp_path):
    out = shutil.copytree(earlier, tmp_path / "out")
    workload = ROOT / "src" / "hotshape" / "examples" / "skinny_f32.csv"
    process = hotshape("tune", workload, "--backend", "cpu", "--out", out, "--warm-start", tmp_path / "typo")
    assert process.returncode == 2
    assert process.stderr.splitlines()[-1].startswith(f"hotshape: Cannot warm-start from {tmp_path / 'typo'}")
    assert contents(out) == contents(earlier)
