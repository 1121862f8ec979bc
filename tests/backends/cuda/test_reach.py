"""What `capture` records, `run` serves: the rarer entry points, and row-major layouts."""

import subprocess
from pathlib import Path

import msgspec

import hotshape as package
from hotshape.backends.cuda import runtime
from hotshape.backends.cuda.device import libraries
from hotshape.records.device import Device
from hotshape.records.subject import Gemm
from hotshape.records.task import Task
from tests.backends.cuda.machines import loaded_driver, open_backend
from tests.backends.cuda.winners import write_winners
from tests.support.cli import hotshape


def build(cublaslt, program):
    open_backend(cublaslt)
    classic = libraries.classic_beside(Path(cublaslt))
    linking = [classic, cublaslt, loaded_driver(), f"-Wl,-rpath,{classic.parent}"]
    source = Path(__file__).with_name("reach.c")
    subprocess.run(["cc", "-O1", f"-I{runtime.__path__[0]}", source, *linking, "-o", program], check=True)


def heuristic_plans(cublaslt, calls):
    backend, plans = open_backend(cublaslt), []
    backend.resources = backend.resources._replace(generated=())
    for entry in package.read_workload(calls).entries:
        bench = backend.open(Task.of(Gemm(entry.problem)), None)
        bench.build(first := bench.heuristic_list()[0])
        plans.append(bench.plan(first))
    return msgspec.to_builtins(backend.device), plans


def test_each_way_in_is_captured_and_then_served_with_the_right_answer(machine, tmp_path):
    program, calls = tmp_path / "reach", tmp_path / "calls.json"
    machine.scenario(build, program=str(program))
    done = hotshape("capture", "--no-profile", "-o", calls, "--", program, env=machine.env)
    assert (done.returncode, done.stdout) == (0, "32 layouts\n"), done.stderr
    assert "cublasSgemmBatched: it takes arrays of pointers" in done.stderr
    entries = package.read_workload(calls).entries
    assert {(e.problem.m, e.problem.n) for e in entries} == {(48, 24), (24, 48)}
    assert sum(e.calls for e in entries if e.problem.arithmetic == "tf32") == 1

    device, plans = machine.scenario(heuristic_plans, calls=str(calls))
    winners = dict(zip((entry.problem for entry in entries), plans, strict=True))
    folder = write_winners(tmp_path / "tuned", msgspec.convert(device, Device), winners)
    done = hotshape("run", folder, "--", program, env=machine.env)
    assert (done.returncode, done.stdout) == (0, "32 layouts\n"), done.stderr
    assert "Winners ran in 36 of 37 GEMM calls" in done.stderr
    assert "1 of cublasSgemmBatched: it takes arrays of pointers" in done.stderr
