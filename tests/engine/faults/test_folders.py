"""A result folder that is full, read-only, damaged, or from another version."""

import ctypes
import os
import resource
import shutil
import sqlite3

import pytest

from hotshape.errors import InputError
from hotshape.records.result import Status
from hotshape.store.database import Store
from hotshape.store.result_files import read_results, write_results
from tests.support.simulation import SimulatedBackend, simulate, task

PAGE = 4096


def test_a_disk_that_fills_up_ends_the_run_with_a_sentence_and_loses_nothing(sandbox):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    sandbox.script |= {"size": 400}
    journal, sandbox.script["journal"] = sandbox.script["journal"], os.devnull
    assert "make room" in sandbox.run(status=1, preexec_fn=small_disk)
    sandbox.script["journal"] = journal
    sandbox.assert_no_process_is_left()
    assert 0 < len(sandbox.trials()) < 400
    sandbox.assert_the_same_command_completes()


def test_a_read_only_folder_is_refused_and_left_as_it_is(sandbox):
    def without_privilege():
        ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)  # root gives up CAP_DAC_OVERRIDE; others never had it

    sandbox.run()
    before = {path: path.read_bytes() for path in sandbox.out.iterdir()}
    sandbox.out.chmod(0o555)
    assert "read-only" in sandbox.run(status=2, preexec_fn=without_privilege)
    assert {path: path.read_bytes() for path in sandbox.out.iterdir()} == before
    sandbox.out.chmod(0o755)
    sandbox.assert_the_same_command_completes()


def test_damaged_files_are_mended_by_the_same_command(sandbox):
    sandbox.run()
    (sandbox.out / "results.json").write_text('{"schema": 1, "pro')
    (sandbox.out / ".results.json.0123abcd.partial").touch()
    with (sandbox.out / "store.sqlite").open("r+b") as file:
        file.write(b"\xff" * PAGE)
    assert "was damaged" in sandbox.run()
    assert read_results(sandbox.out).count(Status.IMPROVED)
    assert (sandbox.out / "damaged-1.sqlite").read_bytes().startswith(b"\xff")
    assert not list(sandbox.out.glob(".*partial"))


class Wide(SimulatedBackend):
    size = 300


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    simulate([task("a"), task("b")], folder, Wide(), strategy="brute_force")
    return folder


def records(folder):
    with Store(folder) as store:
        return list(store.records(Wide().device.key))


@pytest.mark.parametrize("damage", ["header", "schema", "records", "cut short"])
def test_a_damaged_store_is_kept_aside_and_measured_again(sound, tmp_path, damage):
    content = (sound / "store.sqlite").read_bytes()
    start = {"header": 0, "schema": 100, "records": len(content) - 2 * PAGE}.get(damage)
    if start is None:
        content = content[: len(content) // 2 + 100]
    else:
        content = content[:start] + b"\xff" * 64 + content[start + 64 :]
    (tmp_path / "store.sqlite").write_bytes(content)
    result = simulate([task("a"), task("b")], tmp_path, Wide(), strategy="brute_force")
    assert "was damaged" in result.notices[0]
    assert (tmp_path / "damaged-1.sqlite").stat().st_size == len(content)
    assert [problem.trials for problem in result.problems] == [300, 300]


def test_a_damaged_record_is_measured_again(sound, tmp_path):
    content = (sound / "store.sqlite").read_bytes().replace(b'[["x",250]]', b'[["x"\xff250]]')
    (tmp_path / "store.sqlite").write_bytes(content)
    assert len(records(tmp_path)) == len(records(sound)) - 2
    result = simulate([task("a"), task("b")], tmp_path, Wide(), strategy="brute_force")
    assert [problem.trials for problem in result.problems] == [300, 300]


@pytest.mark.parametrize("name", ["store.sqlite", "results.json"])
def test_a_folder_from_a_newer_version_is_refused_and_left_as_it_is(tmp_path, name):
    write_results(tmp_path, simulate([task("t")], tmp_path))
    path = tmp_path / name
    if name == "store.sqlite":
        sqlite3.connect(path).execute("PRAGMA user_version = 2").connection.close()
    else:
        path.write_text(path.read_text().replace('"schema": 1', '"schema": 2'))
    before = path.read_bytes()
    with pytest.raises(InputError, match="newer hotshape"):
        Store(tmp_path)
    assert path.read_bytes() == before


def test_a_folder_of_version_1_is_still_read_and_resumed(tmp_path, request):
    fixture = request.path.with_name("version_1")
    shutil.copy(fixture / "results.json", tmp_path)
    db = sqlite3.connect(tmp_path / "store.sqlite")
    db.executescript((fixture / "store.sql").read_text())
    db.close()
    backend = SimulatedBackend()
    backend.size = 8
    resumed = simulate([task("t")], tmp_path, backend)
    assert backend.now_s == 0
    assert resumed.problems == read_results(tmp_path).problems
    assert resumed.problems[0].winner.params == {"x": 7}
