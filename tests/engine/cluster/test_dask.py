"""`tune --scheduler` against a real Dask scheduler and workers."""

import json
import logging
import shutil
import signal
import socket
import subprocess
import time

import pytest

import hotshape
from hotshape.engine.workers.cluster_link import Cluster
from hotshape.engine.workers.cluster_pool import _quiet_dask
from hotshape.records.job import Lost, Ready
from tests.engine.faults.sandbox import Dask
from tests.support.cli import ROOT
from tests.support.waiting import until


def test_machines_join_and_die_and_a_crash_stays_in_its_worker(sandbox, dask):
    sandbox.script |= {"size": 40, "faults": {"3": "segfault"}}
    # The first machine gets stuck, so the run can only end once it is gone and another has joined.
    first = dask.worker(SCRIPT=json.dumps(sandbox.script | {"faults": {"3": "segfault", "30": "hang"}}))
    run = sandbox.start("--scheduler", dask.address)
    until(lambda: any(entry["x"] == 30 for entry in sandbox.journal("fault")))
    first.kill()
    second = dask.worker()
    assert "is lost" in sandbox.finish(run)
    sandbox.assert_complete()
    (problem,) = sandbox.result()["problems"]
    assert problem["failures"] == {"crashed": 1}
    assert sum(entry["x"] == 3 for entry in sandbox.journal("fault")) == 1
    assert problem["winner"]["device"] == f"{socket.gethostname()}/scripted:0"
    assert second.poll() is None
    sandbox.assert_no_process_is_left(but=dask.pids)
    assert not [path for path in sandbox.folder.glob("machine*/**/*") if path.suffix in (".sqlite", ".json")]


def test_a_killed_coordinator_frees_the_devices_and_a_dead_scheduler_ends_the_run(sandbox, dask):
    sandbox.script |= {"size": 40, "models": ["A", "A"], "faults": {"30": "hang"}}
    dask.worker("GPU=2")
    run = sandbox.start("--scheduler", dask.file)
    until(lambda: sandbox.journal("fault"))
    run.kill()
    sandbox.assert_no_process_is_left(but=dask.pids)
    run = sandbox.start("--scheduler", dask.file)
    until(lambda: len(sandbox.journal("fault")) == 2)
    dask.scheduler.kill()
    assert "Run the same command again" in sandbox.finish(run, 1)
    assert sandbox.result()["problems"][0]["trials"] == len(sandbox.trials()) > 0
    sandbox.assert_no_process_is_left(but=dask.pids)
    del sandbox.script["faults"]
    sandbox.assert_the_same_command_completes()


def test_a_machine_that_falls_silent_is_given_up(sandbox, dask):
    from hotshape.engine.workers.cluster_pool import DaskPool

    def next_event(kind):
        return until(lambda: [e for name, e in pool.poll(0.1) if name and isinstance(e, kind)])[0]

    worker, arguments = dask.worker(), {"backend": "scripted", "devices": None, "options": {}}
    pool = DaskPool(Cluster(dask.address), "hotshape.backends.registry:offered_specs", arguments)
    try:
        next_event(Ready)
        pool.silence_s = 2
        time.sleep(1)  # for the call that is under way, which has the longer limit
        worker.send_signal(signal.SIGSTOP)
        assert "does not answer" in next_event(Lost).reason
    finally:
        pool.close()


def test_a_worker_with_another_build_is_refused(sandbox, dask):
    other = shutil.copytree(ROOT / "src" / "hotshape", sandbox.folder / "other" / "hotshape")
    (other / "later.py").write_text("# one more file\n")
    dask.worker(PYTHONPATH=f"{other.parent}:{ROOT}")
    errors = sandbox.run("--scheduler", dask.address, status=2)
    assert f"it has hotshape {hotshape.__version__} (build" in errors
    assert not sandbox.journal()


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_tls_settings_are_passed_through(sandbox):
    pytest.importorskip("distributed")
    cert, key = sandbox.folder / "cert.pem", sandbox.folder / "key.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*request, "-keyout", key, "-out", cert], check=True, capture_output=True)
    tls = ("--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key)
    dask = Dask(sandbox, *tls)
    assert dask.address.startswith("tls://")
    dask.worker()
    sandbox.run("--scheduler", dask.address.removeprefix("tls://"), *tls)
    sandbox.assert_complete()


def test_bad_cluster_flags_get_a_sentence(sandbox):
    pytest.importorskip("distributed")
    assert "neither an address nor" in sandbox.run("--scheduler", sandbox.folder / "absent.json", status=2)
    assert "--tls-ca-file" in sandbox.run("--scheduler", "127.0.0.1:1", "--tls-cert", __file__, status=2)
    assert not sandbox.out.exists()


def test_a_scheduler_that_does_not_answer_ends_the_run_with_a_sentence(sandbox):
    pytest.importorskip("distributed")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"The Dask scheduler at {address}" in sandbox.run("--scheduler", address, status=2)


@pytest.mark.parametrize("name", ["distributed.client", "distributed.core", "tornado.application"])
def test_dasks_own_tracebacks_are_held_back_only_during_a_run(name):
    logger = logging.getLogger(name)
    with _quiet_dask():
        assert not logger.isEnabledFor(logging.ERROR)
    assert logger.isEnabledFor(logging.ERROR)
