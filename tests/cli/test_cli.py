"""The command line as a whole: bad input, progress, the result files, `devices` and `--help`."""

import contextlib
import csv
import json
import os
import pty
import re
import subprocess
import sys

import pytest

from tests.support.cli import COMMAND, environment, hotshape

HEADER = "trans_a,trans_b,m,n,k,dtype,calls\n"


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """A folder with shapes.csv and its result in out, and the process that tuned it."""
    folder = tmp_path_factory.mktemp("earlier")
    (folder / "shapes.csv").write_text(HEADER + "T,N,8,2,8,f32,3\nN,N,8,2,8,f16,1\n")
    done = hotshape("tune", "shapes.csv", "--backend", "cpu", "--out", "out", cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder, done


BAD_INPUT = {
    "missing file": (None, [], "bad.csv"),
    "empty file": (b"", [], "bad.csv"),
    "binary file": (bytes(range(256)) * 8, [], "bad.csv"),
    "negative size": (HEADER.encode() + b"T,N,-8,2,8,f32,1\n", [], "-8"),
    **{
        " ".join(flags): (HEADER.encode() + b"T,N,8,2,8,f32,1\n", flags, words)
        for *flags, words in [
            ("--budget", "soon", "not a duration"),
            ("--budget", "0s", "longer than zero"),
            ("--cast", "f7", "Cannot cast"),
            ("--devices", "cpu:9999", "9999"),
        ]
    },
}


@pytest.mark.parametrize("name", BAD_INPUT)
def test_bad_input_gets_one_line_and_leaves_an_earlier_result_whole(earlier, tmp_path, name):
    content, flags, words = BAD_INPUT[name]
    if content is not None:
        (tmp_path / "bad.csv").write_bytes(content)
    out = earlier[0] / "out"
    before = {path: path.read_bytes() for path in out.iterdir()}
    done = hotshape("tune", "bad.csv", "--backend", "cpu", "--out", out, *flags, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith("hotshape: ")
    assert words in line
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_falling_back_to_the_processor_is_said_unless_it_was_asked_for(earlier, tmp_path):
    no_gpu = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    assert "No GPU was found" in hotshape("tune", "--shape", "8x2x8", cwd=tmp_path, env=no_gpu).stderr
    assert "No GPU was found" not in earlier[1].stderr


def test_progress_in_a_pipe_is_plain_lines_apart_from_the_table(earlier):
    _, done = earlier
    assert "\x1b" not in done.stderr + done.stdout
    assert re.search(r"^\[ +\d+ of 120 s\] \w+ on .*problems timed", done.stderr, re.MULTILINE)
    assert "problems timed" not in done.stdout
    assert "TN 8x2x8 f32" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("Whole workload: ")


def test_progress_on_a_terminal_is_live_and_gives_the_cursor_back(earlier, tmp_path):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "tune", earlier[0] / "shapes.csv", "--backend", "cpu", "--out", tmp_path, "--json"]
    env = environment(TERM="xterm", COLUMNS=120)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux ends a terminal's output
            while chunk := os.read(ours, 65536):
                shown += chunk
        os.close(ours)
        assert len(json.load(process.stdout)["problems"]) == 2
    assert process.returncode == 0
    assert b"speed-up" in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")


def test_the_csv_says_what_the_json_does(earlier):
    out = earlier[0] / "out"
    rows = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    problems = json.loads((out / "results.json").read_text())["problems"]
    assert sorted(row["status"] for row in rows) == ["default_kept", "unsupported"]
    for row, problem in zip(rows, problems, strict=True):
        for name in ("m", "n", "k", "trans_a", "a_type", "calls", "default_us", "speedup", "reason"):
            assert row[name] == ("" if problem[name] is None else str(problem[name]))


def test_devices_lists_the_usable_cores_and_what_is_missing():
    cpu = json.loads(hotshape("devices", "--json").stdout)["backends"]["cpu"]
    assert list(cpu["devices"]) == [f"cpu:{index}" for index in range(len(os.sched_getaffinity(0)))]
    assert not cpu["missing"]
    done = hotshape("devices", env={"CC": "no-such-compiler"})
    assert done.returncode == 0
    cores, remedy = done.stdout.partition("cpu: not usable\n")[2].splitlines()
    assert "cpu:0" in cores and list(cpu["devices"])[-1] in cores and "apt install gcc" in remedy


@pytest.mark.parametrize("arguments", [["--help"], ["tune", "--help"]], ids=" ".join)
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(), check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "rich", "scipy", "sklearn"}


def test_a_run_that_measured_nothing_gives_no_speedup_and_fails(tmp_path):
    shape = ("--shape", "8x2x8", "--dtype", "f32")
    done = hotshape("tune", *shape, "--backend", "cpu", "--budget", "0.01s", "--out", tmp_path)
    assert done.returncode == 1
    assert "×" not in done.stdout
    assert "No problem was measured" in done.stderr


def test_the_shell_completes_commands_and_flags():
    for typed, offered in (("hotshape opt", "optimize"), ("hotshape kernel tune --bud", "--budget")):
        words = {"COMP_WORDS": typed, "COMP_CWORD": typed.count(" ")}
        assert hotshape(env={"_HOTSHAPE_COMPLETE": "complete_bash", **words}).stdout.split() == [offered]
