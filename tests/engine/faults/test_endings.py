"""However a run or its worker ends, what was measured is kept and the same command completes it."""

import contextlib
import os
import random
import signal
import time

import pytest

from tests.engine.faults.sandbox import until


@pytest.fixture
def midway(sandbox):
    """A run that cannot end, since its candidate 30 hangs."""
    sandbox.script |= {"size": 40, "faults": {"30": "hang"}}
    process = sandbox.start()
    until(lambda: sandbox.journal("fault"))
    del sandbox.script["faults"]
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_what_was_measured_and_writes_the_results(sandbox, midway, number):
    midway.send_signal(number)
    sandbox.finish(midway, 130)
    sandbox.assert_no_process_is_left()
    assert sandbox.result()["interrupted"]
    assert sandbox.result()["problems"][0]["trials"] == len(sandbox.trials()) > 0
    sandbox.assert_the_same_command_completes()


def test_a_job_scheduler_that_signals_every_process_gets_no_candidate_blamed(sandbox, midway):
    for pid in sorted(sandbox.processes(), reverse=True):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    sandbox.finish(midway, 130)
    sandbox.assert_no_process_is_left()
    sandbox.assert_the_same_command_completes()
    assert not sandbox.result()["problems"][0]["failures"]


def test_a_killed_coordinator_takes_even_a_hung_worker_along(sandbox, midway):
    midway.kill()
    sandbox.assert_no_process_is_left()
    assert not (sandbox.out / "results.json").exists()
    sandbox.assert_the_same_command_completes()


def test_a_second_run_into_the_folder_is_refused_and_harms_nothing(sandbox, midway):
    assert "Another run is writing" in sandbox.run(status=2)
    midway.terminate()
    sandbox.finish(midway, 130)
    assert sandbox.trials()
    sandbox.assert_the_same_command_completes()


@pytest.mark.parametrize("victim", ["coordinator", "worker"])
def test_a_kill_at_a_random_moment_loses_nothing(sandbox, victim):
    sandbox.script |= {"size": 40, "sample_s": 0.001}
    sandbox.write_problems(2)
    process, moment = sandbox.start(), random.randrange(1, 300)
    entry = until(lambda: sandbox.journal()[moment:])[0]
    with contextlib.suppress(ProcessLookupError):
        os.kill(process.pid if victim == "coordinator" else entry["pid"], signal.SIGKILL)
    process.communicate()
    sandbox.assert_no_process_is_left()
    if victim == "worker":
        assert process.returncode == 0
        sandbox.assert_complete()
    sandbox.assert_the_same_command_completes()
    assert not any(problem["failures"] for problem in sandbox.result()["problems"])


def test_the_budget_holds_while_a_candidate_hangs(sandbox):
    sandbox.script |= {"faults": dict.fromkeys(map(str, range(12)), "hang")}
    budget_s = 3
    while not sandbox.journal("fault"):  # on a slow machine the budget may end before anything hangs
        sandbox.run("--budget", budget_s)
        ended, spent_s, budget_s = time.monotonic(), budget_s, budget_s * 3
    allowed_s = spent_s + max(2, spent_s / 10)
    assert spent_s <= sandbox.result()["elapsed_s"] <= allowed_s
    assert ended - sandbox.journal()[-1]["at"] <= allowed_s
    assert not sandbox.result()["problems"][0]["failures"]  # our own cut says nothing about the candidate
    sandbox.assert_no_process_is_left()
