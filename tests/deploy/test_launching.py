"""Bounding a server's run with --for and --drive, and reading a program's figure with --metric."""

import fcntl
import os
import shlex
import signal

import pytest

from hotshape.backends.usage import Pace
from hotshape.deploy.launching import Bounds, launch, metric_pattern
from hotshape.deploy.paces import Run, by_figure


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(script, seconds=None, drive=None, metric=None, has_begun=lambda: True):
    return launch(
        ["sh", "-c", script], os.environ, Bounds(seconds, drive), has_begun, (), metric_pattern(metric)
    )


def test_a_server_is_stopped_with_its_workers_once_it_has_worked_for_the_time(tmp_path):
    script = "flock port sh -c 'touch begun; exec sleep 600' | cat"
    assert run(script, seconds=0.05, has_begun=(tmp_path / "begun").exists).status == 0
    assert (tmp_path / "begun").exists()
    with (tmp_path / "port").open() as port:
        fcntl.flock(port, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_the_load_generator_is_tried_until_the_server_answers(tmp_path):
    server = "until [ -e tries ]; do sleep 0.05; done; touch ready; exec sleep 600"
    assert run(server, drive="[ -e ready ]; status=$?; echo $status >> tries; exit $status").status == 0
    tries = (tmp_path / "tries").read_text().split()
    assert (tries[0], tries[-1], tries.count("0")) == ("1", "0", 1)


@pytest.mark.parametrize(
    ("server", "bounds", "status"),
    [
        ("exit 3", {"seconds": 600}, 3),
        ("exit 3", {"drive": "false"}, 3),
        ("exec sleep 600", {"drive": "no-such-program"}, 127),
    ],
)
def test_a_failure_ends_the_run_with_its_status(server, bounds, status):
    assert run(server, **bounds).status == status


def figure(metric, before, after):
    def printing(text):
        return Run(run(f"printf '%s\\n' {shlex.quote(text)} >&2", metric=metric), Pace({}, {}))

    return by_figure([(printing(before), printing(after))] * 2)


@pytest.mark.parametrize(
    ("metric", "before", "after", "values", "is_better"),
    [
        (r"([\d,.]+) tokens/s", "1,200.5 tokens/s", "1,300 tokens/s", (1200.5, 1300), True),
        (r"step: (\S+)", "step: 5.0ms", "step: 4e0ms", (5, 4), True),
        (r"[\d.]+ s/it", "2.0 s/it", "2.5 s/it", (2, 2.5), False),
        (r"score (\d+)", "score 5", "score 6", (5, 6), None),
        (r"(\d+) ms", "90 ms\n11 ms\n9 ms", "80 ms\n8 ms\n8 ms", (10, 8), True),
    ],
)
def test_a_programs_figure_is_read_and_its_output_passed_on(capfd, metric, before, after, values, is_better):
    found = figure(metric, before, after)
    assert ((found.before, found.after), found.is_better) == (pytest.approx(values), is_better)
    assert capfd.readouterr().err == f"{before}\n{after}\n"


def test_a_run_without_the_figure_gives_none():
    assert figure(r"(\d+) ms", "5 ms", "out of memory") is None


def test_a_server_gets_its_interrupt_although_we_run_as_a_background_job(tmp_path):
    ready, stopped = tmp_path / "ready", tmp_path / "stopped"
    server = f"trap 'touch {stopped}; exit' INT; touch {ready}; while :; do sleep 0.05; done"
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        assert run(server, drive=f"[ -e {ready} ]").status == 0
        assert stopped.exists() and signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGINT, before)
