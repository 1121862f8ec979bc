"""What `run` needs for AMD: the check beforehand, the variables, and the counts afterwards."""

import shutil

import pytest

from hotshape.backends.hipblaslt.program import probe
from hotshape.deploy.amd_run import AmdRun
from hotshape.store.result_files import read_results
from tests.amd.support import Bench, line, tune


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("amd")
    tune(folder, Bench(folder / "bin"), line(100))
    return folder


def ran(m, index):
    return line(m, extra=f"--algo_method index --solution_index {index} --activation_type none")


@pytest.mark.parametrize(
    ("machine", "refusal"),
    [
        ({}, None),
        ({"revision": "ffff"}, "has ffff"),
        ({"target": "gfx950:xnack-"}, "this machine has gfx950"),
    ],
)
def test_another_revision_or_architecture_is_refused(folder, machine, refusal):
    Bench(folder / "bin", **machine)
    probe.cache_clear()
    found = AmdRun(folder / "out", read_results(folder / "out")).check()
    assert refusal in found if refusal else found is None


def test_a_moved_folder_works_and_a_damaged_file_is_refused(folder, tmp_path):
    moved = shutil.copytree(folder / "out", tmp_path / "moved")
    run = AmdRun(moved, read_results(moved))
    assert run.environment(None) == {"HIPBLASLT_TUNING_OVERRIDE_FILE": str(moved / "tuning.txt")}
    (moved / "tuning.txt").write_bytes((moved / "tuning.txt").read_bytes().replace(b"\n", b"\r\n"))
    assert "version line" in run.check()


def test_each_process_is_counted_from_its_own_log(folder, tmp_path):
    run = AmdRun(folder / "out", read_results(folder / "out"))
    pattern = run.environment(tmp_path)["HIPBLASLT_LOG_FILE"]
    stale = "[Error] The hipBLASLt git version and the override file git version are not the same.\n"
    logs = {
        7: ran(100, 102) * 3 + ran(100, 100) + ran(200, 102) * 2 + ran(100, 102)[:90],  # killed within a line
        8: "",
        9: stale + ran(100, 102),
    }
    for process, text in logs.items():
        (tmp_path / pattern.replace("%i", str(process))).write_text(text)
    assert [(u.process, u.problem.m, u.hits, u.misses, u.fallbacks) for u in run.counts(tmp_path)] == [
        (7, 100, 3, 0, {"solution 100 ran instead": 1}),
        (7, 200, 0, 2, {}),
        (9, 100, 0, 0, {"the application's hipBLASLt is another build, and ignored the file": 1}),
    ]
