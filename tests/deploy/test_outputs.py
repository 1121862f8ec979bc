"""`capture` and `run` lose no file of the user's, and no call that was captured."""

import json
import os
import signal
import stat
import subprocess
import sys

import pytest

import hotshape as package
from hotshape.commands import capture as capturing
from tests.backends.amd.support import line
from tests.backends.cuda.machines import build_app
from tests.support.cli import COMMAND, environment, hotshape


def logging(body):
    """A program with hipBLASLt's log open as `log`, and one call in `line`."""
    opening = "log = open(os.environ['HIPBLASLT_LOG_FILE'].replace('%i', '7'), 'wb', buffering=0)"
    return [sys.executable, "-c", f"import os, time; line = {line(64).encode()!r}; {opening}\n{body}"]


@pytest.fixture(params=["capture", "run"])
def write(request, tuned):
    """Runs a program of one call, and has that counted in a file."""

    def capture(path, *program):
        return package.capture(program or [build_app(), "one"], path)

    def run(path, *program):
        return package.run(tuned, program or [build_app(), "one"], report=path)

    return capture if request.param == "capture" else run


def test_an_earlier_output_is_replaced_through_a_link_and_keeps_its_mode(write, tmp_path):
    target, link = tmp_path / "private.json", tmp_path / "link.json"
    write(target, build_app(), "one", "one")
    target.chmod(0o600)
    link.symlink_to(target)
    write(link)
    assert link.is_symlink()
    assert (json.loads(target.read_text())["calls"], stat.S_IMODE(target.stat().st_mode)) == (1, 0o600)


def test_a_fifo_is_written_into(write, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:  # noqa: PTH123
        write(fifo)
        assert json.loads(reader.read())["calls"] == 1
    assert fifo.is_fifo()


def test_a_device_stays_a_device(write, tmp_path):
    try:
        os.mknod(null := tmp_path / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        null.write_bytes(b"")
    except PermissionError:
        pytest.skip("this user cannot make a device node")
    assert write(null).status == 0
    assert null.is_char_device()


def test_a_descriptor_keeps_what_was_written_to_it(write, tmp_path):
    with (tmp_path / "out.txt").open("ab", buffering=0) as out:
        out.write(b"the program's own\n")
        write(f"/dev/fd/{out.fileno()}")
    first, _, rest = (tmp_path / "out.txt").read_text().partition("\n")
    assert (first, json.loads(rest)["calls"]) == ("the program's own", 1)


@pytest.mark.parametrize("name", ["tuned/results.json", "tuned/results.csv", "serve.sh", "tuned", "absent/x"])
def test_any_other_file_is_refused_before_the_program_starts(write, tmp_path, name):
    (script := tmp_path / "serve.sh").write_text(f"#!/bin/sh\ntouch {tmp_path}/started\n")
    script.chmod(0o755)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(package.HotshapeError, match=name.partition("/")[0]):
        write(tmp_path / name, script)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_a_capture_and_a_report_do_not_replace_each_other(tuned, tmp_path):
    program, calls, report = [build_app(), "one"], tmp_path / "calls.json", tmp_path / "report.json"
    package.capture(program, calls)
    package.run(tuned, program, report=report)
    assert hotshape("capture", "-o", report, "--", *program).returncode == 2
    assert hotshape("run", tuned, "--report", calls, "--", *program).returncode == 2


def test_what_the_program_itself_writes_there_is_kept(write, tmp_path):
    path = tmp_path / "out.json"
    write(path, "sh", "-c", '"$0" one; echo mine > "$1"', build_app(), path)
    assert path.read_text() == "mine\n"


@pytest.mark.parametrize("scenario", ["miss", "one"])
def test_a_misses_file_of_the_users_is_neither_replaced_nor_deleted(tuned, scenario):
    (tuned / "misses.json").write_text('{"mine": 1}')
    result = package.run(tuned, [build_app(), scenario])
    assert (tuned / "misses.json").read_text() == '{"mine": 1}'
    assert any("were not saved" in notice for notice in result.notices) == (scenario == "miss")


def test_a_plans_file_of_the_users_is_kept_and_the_winners_still_run(tuned):
    (tuned / "plans.bin").write_text("mine")
    assert package.run(tuned, [build_app(), "one"]).proof.hits == 1
    with pytest.raises(package.HotshapeError, match="not written by hotshape"):
        package.run_environment(tuned)
    assert (tuned / "plans.bin").read_text() == "mine"


def test_a_log_that_is_cut_off_is_no_whole_capture(tmp_path):
    calls = tmp_path / "calls.json"
    done = hotshape("capture", "-o", calls, "--", *logging("log.write(line * 5 + line[:40])"))
    assert (done.returncode, calls.exists()) == (1, False)
    assert "INCOMPLETE" in done.stderr
    (kept,) = tmp_path.iterdir()
    assert str(kept) in done.stderr
    assert package.read_workload(kept).calls == 5


def test_a_disk_that_filled_up_is_noticed_though_the_log_ends_with_a_whole_line(tmp_path):
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m none "$0" && exec "$@"', tmp_path]
    if subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small file system")
    fill = f"log.write(line); open({str(tmp_path / 'other')!r}, 'wb', buffering=0).write(bytes(2**21))"
    command = [*mounted, *COMMAND, "capture", "-o", tmp_path / "calls.json", "--", *logging(fill)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment())
    assert done.returncode == 1
    assert "The disk filled up" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_the_logs_are_read_loses_nothing(tmp_path, monkeypatch, number):
    def interrupted(*files, **options):
        signal.raise_signal(number)
        return package.read_workload(*files, **options)

    monkeypatch.setattr(capturing, "read_workload", interrupted)
    said = []
    package.capture(logging("log.write(line * 3)"), tmp_path / "calls.json", warn=said.append)
    assert package.read_workload(tmp_path / "calls.json").calls == 3
    assert "Still reading" in said[0]
