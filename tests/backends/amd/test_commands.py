"""`capture`, `tune` and `run` in turn, from the command line, on a stand-in program and library."""

import json
import shutil

import pytest

from tests.backends.amd.support import STAND_INS, Bench, install, line, path_with
from tests.support.cli import hotshape

CALLS = (line(100), line(100), line(200, beta=1))
DEFAULT, WINNER = "100", "102"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    Bench(folder / "bin")
    install(folder / "bin" / "app", (STAND_INS / "application.py").read_text())
    env = {"PATH": path_with(folder / "bin"), "HIPBLASLT_LOG_LEVEL": 1}
    captured = hotshape("capture", "-o", "calls.json", "--", "app", *CALLS, cwd=folder, env=env)
    assert (captured.returncode, captured.stdout.split()) == (0, [DEFAULT] * 3)
    tuned = hotshape("tune", "calls.json", "--backend", "hipblaslt", "--budget", "10m", cwd=folder, env=env)
    assert tuned.returncode == 0, tuned.stderr
    return folder


@pytest.fixture
def run(machine, tmp_path):
    shutil.copytree(machine / "tuned", tmp_path / "tuned")

    def run(*calls, flags=(), **variables):
        env = {"PATH": path_with(machine / "bin"), **variables}
        return hotshape(
            "run", "tuned", "--report", "r.json", *flags, "--", "app", *calls, cwd=tmp_path, env=env
        )

    return run


def rows(path, *names):
    return sorted(tuple(row[name] for name in names) for row in json.loads(path.read_text())["problems"])


def test_captured_calls_run_their_winners_and_the_program_keeps_its_status(machine, run, tmp_path):
    assert rows(machine / "calls.json", "m", "calls") == [(100, 2), (200, 1)]
    done = run(*CALLS, line(300), STAND_IN_STATUS=7, HIPBLASLT_LOG_LEVEL=1)
    assert (done.returncode, done.stdout.split()) == (7, [WINNER] * 3 + [DEFAULT])
    assert rows(tmp_path / "r.json", "m", "hits", "misses") == [(100, 2, 0), (200, 1, 0), (300, 0, 1)]
    assert rows(tmp_path / "tuned/misses.json", "m", "calls") == [(300, 1)]
    assert "UNVERIFIED" not in done.stderr


def test_an_untuned_call_that_gets_anothers_row_is_named(run, tmp_path):
    done = run(line(100, beta=1))
    assert done.stdout.split() == [WINNER]
    assert "cannot tell TN 100x64x512 bf16 beta from a tuned problem" in done.stderr
    assert rows(tmp_path / "tuned/misses.json", "m", "beta_zero") == [(100, False)]


def test_compare_has_a_side_without_winners_though_they_are_set_already(run, tmp_path):
    done = run(
        line(100), flags=["--compare", 2], HIPBLASLT_TUNING_OVERRIDE_FILE=tmp_path / "tuned/tuning.txt"
    )
    assert sorted(done.stdout.split()) == [DEFAULT, DEFAULT, WINNER, WINNER]
    assert rows(tmp_path / "r.json", "calls", "hits") == [(2, 2)]


def test_check_is_refused_before_the_program_starts(run):
    done = run(line(100), flags=["--check"])
    assert (done.returncode, done.stdout) == (2, "")
    assert "--check is for NVIDIA" in done.stderr
