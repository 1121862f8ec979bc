"""In a result folder, only what hotshape wrote is replaced or deleted."""

import os
import shutil
import sqlite3

import pytest

import hotshape as package
from hotshape.errors import InputError
from tests.backends.amd import support as amd
from tests.deploy.support import contents, gpu, tuned
from tests.engine.ranges.support import layer
from tests.promises.support import released
from tests.support.cli import hotshape

SHAPES = "m,n,k,dtype\n8,2,8,f32\n"
THEIRS = {
    "results.csv": SHAPES,
    "results.json": '{"schema": 1, "accuracy": 0.9}',
    "report.html": "<!doctype html><title>Q3</title>",
}


def tune(folder, workload=None):
    workload = workload or package.read_workload(shapes="8x2x8", dtype="f32")
    return package.tune(workload, folder, backend="cpu")


@pytest.mark.parametrize("name", THEIRS)
@pytest.mark.parametrize("command", ["tune", "merge"])
def test_a_users_file_is_refused_before_anything_is_written(tmp_path, command, name):
    tuned(layer([8]), tmp_path / "tuned", gpu())
    (tmp_path / name).write_text(THEIRS[name])
    given = ["tuned"] if command == "merge" else ["--shape", "8x2x8", "--dtype", "f32", "--backend", "cpu"]
    done = hotshape(command, *given, "--out", ".", "--report", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"{name} would be replaced" in done.stderr
    assert contents(tmp_path) == {name: THEIRS[name].encode()}


@pytest.mark.parametrize("kind", ["fifo", "folder", "dangling link", "link to an empty file"])
def test_what_is_no_plain_file_is_refused(tmp_path, kind):
    path = tmp_path / "results.json"
    if kind.startswith("link"):
        (tmp_path / "theirs").touch()
    {"fifo": os.mkfifo, "folder": os.mkdir}.get(kind, lambda path: path.symlink_to("theirs"))(path)
    with pytest.raises(InputError, match="would be replaced"):
        tune(tmp_path)


def test_our_own_table_is_not_replaced_where_it_is_a_copy_or_the_input(tmp_path):
    tuned(layer([8]), folder := tmp_path / "tuned", gpu())
    before = contents(folder)
    with pytest.raises(InputError, match="is an input"):
        tune(folder, folder / "results.csv")
    assert "is an input" in hotshape("tune", "results.csv", "--out", ".", cwd=folder).stderr
    assert contents(folder) == before
    shutil.copy(folder / "results.csv", tmp_path)
    with pytest.raises(InputError, match=r"results\.csv would be replaced"):
        tune(tmp_path)


def test_a_users_database_is_left_alone(tmp_path):
    sqlite3.connect(tmp_path / "store.sqlite").execute("CREATE TABLE records (name)").connection.close()
    before = contents(tmp_path)["store.sqlite"]
    with pytest.raises(InputError, match=r"store\.sqlite would be replaced"):
        tune(tmp_path)
    assert contents(tmp_path)["store.sqlite"] == before


def test_files_that_a_run_need_not_write_stay(tmp_path):
    names = ("results.2.csv", "results.4.csv", "report.html", ".store.yaml", ".report.partial", "tuning.txt")
    theirs = {name: f"Git Version: {name}".encode() for name in names}
    for name, content in theirs.items():
        (tmp_path / name).write_bytes(content)
    for model in ("one", "two"):
        tuned(layer([8]), tmp_path, gpu(model=model))
    assert contents(tmp_path).items() > theirs.items()
    assert ",one," in (tmp_path / "results.3.csv").read_text()


@pytest.mark.parametrize("other_results", [False, True])
def test_an_override_file_from_amds_own_tools_is_refused(tmp_path, other_results):
    (tmp_path / "out").mkdir()
    if other_results:
        tuned(layer([8]), tmp_path / "out", gpu())
    (tmp_path / "out" / "tuning.txt").write_text("Git Version: 1a2b3c4d-dirty\n")
    before = contents(tmp_path / "out")
    done, _ = amd.tune(tmp_path, amd.Bench(tmp_path / "bin"), amd.line(100))
    assert "tuning.txt would be replaced" in done.stderr
    with pytest.raises(InputError, match=r"tuning\.txt would be replaced"):
        package.merge(released("amd", tmp_path / "released") / "tuned", tmp_path / "out")
    assert contents(tmp_path / "out") == before


def test_report_replaces_only_a_report(tmp_path):
    folder = released("amd", tmp_path) / "tuned"
    (page,) = package.write_report(folder).pages
    package.write_report(folder)
    page.write_text(THEIRS["report.html"])
    for out in (None, page):
        with pytest.raises(InputError, match="would be replaced"):
            package.write_report(folder, out=out)
    assert page.read_text() == THEIRS["report.html"]


def test_kernel_tune_refuses_a_users_file(tmp_path):
    released("kernel", tmp_path)
    (folder := tmp_path / "mine" / "transpose").mkdir(parents=True)
    (folder / "results.json").write_text(THEIRS["results.json"])
    done = hotshape("kernel", "tune", "tuning_transpose.py", "--output-dir", "mine", cwd=tmp_path)
    assert done.returncode
    assert "results.json would be replaced" in done.stderr
    assert contents(folder) == {"results.json": THEIRS["results.json"].encode()}
