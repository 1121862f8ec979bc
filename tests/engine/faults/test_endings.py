"""However a run or its worker ends, what was measured is kept and the same command completes it."""

import contextlib
import os
import random
import signal
import time

import pytest

from tests.engine.faults.rig import until


@pytest.fixture
def midway(rig):
    """A run that cannot end, since its candidate 30 hangs."""
    rig.script |= {"size": 40, "faults": {"30": "hang"}}
    process = rig.start()
    until(lambda: rig.journal("fault"))
    del rig.script["faults"]
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_what_was_measured_and_writes_the_results(rig, midway, number):
    midway.send_signal(number)
    rig.finish(midway, 130)
    rig.assert_no_process_is_left()
    assert rig.result()["interrupted"]
    assert rig.result()["problems"][0]["trials"] == len(rig.trials()) > 0
    rig.assert_the_same_command_completes()


def test_a_job_scheduler_that_signals_every_process_gets_no_candidate_blamed(rig, midway):
    for pid in sorted(rig.processes(), reverse=True):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    rig.finish(midway, 130)
    rig.assert_no_process_is_left()
    rig.assert_the_same_command_completes()
    assert not rig.result()["problems"][0]["failures"]


def test_a_killed_coordinator_takes_even_a_hung_worker_along(rig, midway):
    midway.kill()
    rig.assert_no_process_is_left()
    assert not (rig.out / "results.json").exists()
    rig.assert_the_same_command_completes()


def test_a_second_run_into_the_folder_is_refused_and_harms_nothing(rig, midway):
    assert "Another run is writing" in rig.run(status=2)
    midway.terminate()
    rig.finish(midway, 130)
    assert rig.trials()
    rig.assert_the_same_command_completes()


@pytest.mark.parametrize("victim", ["coordinator", "worker"])
def test_a_kill_at_a_random_moment_loses_nothing(rig, victim):
    rig.script |= {"size": 40, "sample_s": 0.001}
    rig.write_problems(2)
    process, moment = rig.start(), random.randrange(1, 300)
    entry = until(lambda: rig.journal()[moment:])[0]
    with contextlib.suppress(ProcessLookupError):
        os.kill(process.pid if victim == "coordinator" else entry["pid"], signal.SIGKILL)
    process.communicate()
    rig.assert_no_process_is_left()
    if victim == "worker":
        assert process.returncode == 0
        rig.assert_complete()
    rig.assert_the_same_command_completes()
    assert not any(problem["failures"] for problem in rig.result()["problems"])


def test_the_budget_holds_while_a_candidate_hangs(rig):
    rig.script |= {"faults": dict.fromkeys(map(str, range(12)), "hang")}
    budget_s = 3
    while not rig.journal("fault"):  # on a slow machine the budget may end before anything hangs
        rig.run("--budget", budget_s)
        ended, spent_s, budget_s = time.monotonic(), budget_s, budget_s * 3
    allowed_s = spent_s + max(2, spent_s / 10)
    assert spent_s <= rig.result()["elapsed_s"] <= allowed_s
    assert ended - rig.journal()[-1]["at"] <= allowed_s
    assert not rig.result()["problems"][0]["failures"]  # our own cut says nothing about the candidate
    rig.assert_no_process_is_left()
