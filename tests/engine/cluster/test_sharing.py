"""Real processes that share a device with each other, or with someone else."""

import itertools
import json
import time
from types import SimpleNamespace

import pytest

from hotshape.engine.measure.device_lock import DeviceLock, place
from hotshape.engine.workers.neighbours import Neighbours
from hotshape.records.device import Device
from tests.backends.cuda.machines import standin_machine
from tests.engine.faults.sandbox import until


def device(name, backend, **details):
    return Device(id=name, backend=backend, model="", versions={}, details=details)


def test_two_runs_never_measure_on_one_device_at_once(sandbox):
    sandbox.script |= {"sample_s": 0.002, "size": 60000}
    runs = [sandbox.start(), sandbox.start("--out", sandbox.folder / "other")]

    def turns():
        return len(list(itertools.groupby(entry["pid"] for entry in sandbox.journal())))

    until(lambda: turns() >= 12)
    for run in runs:
        run.terminate()
        sandbox.finish(run, 130)
    spans = sorted((entry["since"], entry["at"]) for entry in sandbox.journal() if "since" in entry)
    assert all(one[1] <= other[0] for one, other in itertools.pairwise(spans))


def test_waiting_for_a_turn_is_no_hang_and_a_kill_ends_the_turn(sandbox):
    holder = sandbox.start(
        "--out",
        sandbox.folder / "other",
        env={"SCRIPT": json.dumps(sandbox.script | {"faults": {"3": "hang"}})},
    )
    until(lambda: sandbox.journal("fault"))
    waiter = sandbox.start()
    assert any("taking turns" in line for line in waiter.stderr)
    holder.kill()
    sandbox.finish(waiter)
    sandbox.assert_complete()
    assert not sandbox.result()["problems"][0]["failures"]


def test_a_gpu_that_someone_else_keeps_busy_is_set_aside(sandbox):
    busy, idle = ({"other_processes": 1, "busy_percent": percent} for percent in (95, 0))
    sandbox.script |= {"models": ["A"] * 2, "conditions": {"scripted:0": busy, "scripted:1": idle}}
    sandbox.script |= {"sample_s": 0.002, "size": 60000}
    run = sandbox.start("--devices", "all")
    named = next(line for line in run.stderr if "scripted:" in line)
    assert "scripted:0 " in named
    assert "another program keeps it 95% busy" in named
    seen = len(sandbox.journal())
    until(
        lambda: (
            {entry["device"] for entry in sandbox.journal()[seen:][-400:]} == {"scripted:1"}
            and len(sandbox.journal()) > seen + 400
        )
    )
    run.terminate()
    sandbox.finish(run, 130)


def test_a_core_is_busy_when_its_worker_does_not_get_to_run(tmp_path, monkeypatch):
    monkeypatch.setenv("HOTSHAPE_LOCKS", str(tmp_path))
    monkeypatch.setattr("hotshape.engine.workers.neighbours._CORE_WINDOW_S", 0.1)
    backend = SimpleNamespace(device=device("cpu:0", "cpu", core=5))
    neighbours = Neighbours(backend, lock := DeviceLock(backend.device))
    with lock.turn(pytest.fail):
        time.sleep(0.2)
    assert "other programs take" in neighbours.complaint(None)
    lock.held_s, lock.processor_s = 1.0, 0.9
    assert neighbours.complaint(None) is None


def test_a_lock_is_named_for_the_hardware_however_it_is_numbered():
    one, other = (device(f"cuda:{n}", "cuda", pci_address="0000:1B:00.0") for n in (0, 3))
    assert place(one) == place(other) != place(device("cuda:0", "cuda", pci_address="0000:1C:00.0"))
    seen_by_all = place(device("hipblaslt:6", "hipblaslt", physical_number="6"))
    assert place(device("hipblaslt:0", "hipblaslt", physical_number="6")) == seen_by_all


def test_all_gpus_are_used_and_each_model_gets_a_table(sandbox):
    (shapes := sandbox.folder / "gemm.csv").write_text(
        "trans_a,trans_b,m,n,k,dtype,calls\nT,N,48,8,256,bf16,3\n"
    )
    gpus = {"STANDIN_GPUS": 3, "STANDIN_NAME_1": "Other"}
    done = standin_machine().tune(shapes, "--devices", "all", "--out", sandbox.out, env=gpus)
    assert done.returncode == 0, done.stderr
    tables = [sandbox.result(), *sandbox.result()["other_models"]]
    assert [[each["id"] for each in table["devices"]] for table in tables] == [
        ["cuda:0", "cuda:2"],
        ["cuda:1"],
    ]
    assert [table["problems"][0]["status"] for table in tables] == ["improved"] * 2
    assert done.stdout.count("Whole workload") == 2
