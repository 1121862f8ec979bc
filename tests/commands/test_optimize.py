"""`hotshape optimize` from end to end, on stand-ins whose kernels take known times.

A step of the program has two tunable GEMMs, one that is passed on, five small kernels and its attention.
"""

import importlib.util
import json
import multiprocessing
import re
import shlex
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from msgspec.structs import replace

import hotshape as package
from hotshape.backends.usage import Proof, Usage
from hotshape.commands import optimize as optimizing
from hotshape.commands.capture import CaptureResult
from hotshape.commands.run import RunResult
from hotshape.deploy.publishing import retire
from hotshape.store.result_files import read_results
from hotshape.workload.model import Entry, Workload
from tests.backends.amd import support as amd
from tests.backends.cuda.machines import build_app, real_machine, standin_machine
from tests.report import made_up
from tests.support.cli import ROOT, environment, hotshape

GEMM_US, SAVING = 20 + 48 * 8 * 64e-4, 0.1
STEP_US = 3 * GEMM_US + 5 * 2 + 30
GAIN = STEP_US / (STEP_US - 2 * SAVING * GEMM_US)
# The user stops the run with the winners, and the program handles that with a status of its own.
INTERRUPTED = '[ -n "$HOTSHAPE_PLANS" ] || exit 0; trap "" TERM; kill -TERM $PPID;'


@pytest.fixture
def model():
    return [build_app(traced=True), "model 30"]


@pytest.fixture
def optimize(monkeypatch, tmp_path):
    for name, value in standin_machine().env.items():
        monkeypatch.setenv(name, str(value))
    usual = {"out": tmp_path / "tuned", "pairs": 2, "report": False}
    # The loader reads LD_LIBRARY_PATH only when a process starts.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda command, **options: pool.submit(package.optimize, command, **usual | options).result()


def test_the_forecast_and_the_proof_are_what_the_programs_own_timer_shows(optimize, model, tmp_path):
    result = optimize(model, metric=r"([0-9.]+) us a step")
    gain = result.proof.gain
    assert (result.conclusion, gain.per_step, gain.coverage, gain.saving_served) == ("faster", True, 1, 1)
    own = gain.figure.before / gain.figure.after
    assert [own, result.forecast.speedup, gain.comparison.speedup] == pytest.approx([GAIN] * 3, abs=1e-3)
    assert gain.comparison.default_us == pytest.approx(STEP_US, abs=0.1)
    assert gain.problems[0].before_us / gain.problems[0].after_us == pytest.approx(1 / 0.9, abs=1e-3)
    folder = tmp_path / "tuned"
    assert package.read_workload(folder / "misses.json").calls == 20  # of one run

    table = read_results(folder)
    assert table.proven_gain.comparison == gain.comparison
    retire(folder, table.devices[0], table.problems[:1], "verify found it wrong")
    assert read_results(folder).proven_gain is None


def test_winners_that_slow_the_program_are_not_left_deployed(model, tmp_path):
    env = standin_machine().env | {"STANDIN_HARM_US": 6}
    done = hotshape("optimize", "--pairs", 2, "--", *model, env=env, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stderr.startswith("hotshape: The program will be started up to 6 times")
    assert done.stdout.count("us a step") == 6
    assert f"Forecast for the program: {GAIN:.3f}×" in done.stdout
    assert "SLOWER" in done.stderr and "NOT deployed" in done.stderr
    assert hotshape("run", tmp_path / "tuned", "--", build_app(), "one").stdout == "one: default\n"
    (row,) = json.loads((tmp_path / "tuned/results.json").read_text())["problems"]
    assert row["reason"] == "the program was slower with its winners"


def test_nothing_is_tuned_where_under_one_percent_could_be_gained(optimize, model, tmp_path):
    result = optimize([model[0], "model 5000"])
    assert (result.conclusion, result.tuning) == ("no_room", None)
    assert [path.name for path in (tmp_path / "tuned").iterdir()] == ["calls.json"]


def test_without_a_profile_nothing_is_forecast_and_the_steps_still_prove_the_gain(optimize, model):
    result = optimize([*model, "wait"], profile=False, duration="0.5s")
    assert (result.conclusion, result.forecast, result.proof.gain.problems) == ("faster", None, ())
    assert result.proof.comparison.speedup == pytest.approx(GAIN, abs=1e-3)


def test_a_program_that_fails_is_not_tuned(optimize, model):
    result = optimize(["sh", "-c", '"$0" "$1"; exit 3', *model])
    assert (result.conclusion, result.status, result.tuning) == ("stopped", 3, None)


@pytest.mark.parametrize(
    ("ending", "conclusion", "status", "kernel"),
    [
        ('[ -z "$HOTSHAPE_PLANS" ] || kill -ABRT $$', "failed", -6, "default"),
        ('[ -z "$HOTSHAPE_PLANS" ] || [ -z "$HOTSHAPE_RECORD" ] || exit 3', "failed", 3, "default"),
        ('[ -z "$HOTSHAPE_PLANS" ] || exit 130', "stopped", 130, "tuned"),
        *((f"{INTERRUPTED} exit {status}", "stopped", -15, "tuned") for status in (0, 1)),
        ('[ -n "$HOTSHAPE_PLANS$HOTSHAPE_RECORD" ] || exit 3', "stopped", 3, "tuned"),
    ],
    ids=[
        "with the winners",
        "with them and the profiler",
        "interrupted",
        "Ctrl-C, 0",
        "Ctrl-C, 1",
        "without them",
    ],
)
def test_winners_with_which_the_program_fails_are_not_left_deployed(
    optimize, model, tmp_path, ending, conclusion, status, kernel
):
    result = optimize(["sh", "-c", f'"$0" "$1"; {ending}', *model])
    assert (result.conclusion, result.status) == (conclusion, status)
    assert hotshape("run", tmp_path / "tuned", "--", build_app(), "one").stdout == f"one: {kernel}\n"


def test_all_that_the_failed_run_had_from_the_hook_is_withdrawn(tmp_path, monkeypatch):
    """That is a new winner, an earlier one, and an autotuner's choice. Another program's winner stays."""

    def won(launch):
        row = made_up.row_of(launch, 9.0, 3.0)
        plan = {"changes": {}, "grid": [1, 1, 1], "own_grid": [1, 1, 1], "device": "GPU"}
        return replace(row, winner=replace(row.winner, plan=plan))

    new, earlier, foreign = (won(made_up.launch(n=n)) for n in "123")
    own = [new, made_up.row_of(replace(made_up.launch({"BLOCK": "16"}), kernel="summed"), 9.0)]
    device = replace(made_up.GPU, versions={"cublaslt": "130100", "sm_count": "4"})
    made_up.save(tmp_path, made_up.table([*own, earlier, foreign], device))
    proof = Proof.of([Usage(row.subject, 0, hits=1) for row in (new, earlier)])
    stages = {
        "_gpu_backend": "cuda",
        "capture": CaptureResult(status=0, workload=Workload(tuple(Entry(row.subject, 1) for row in own))),
        "tune": made_up.table(own, device),
        "run": RunResult(status=3, proof=proof, failed_with_winners=True),
    }
    for name, answer in stages.items():
        monkeypatch.setattr(optimizing, name, lambda *_, answer=answer, **__: answer)
    assert package.optimize(["true"], tmp_path, report=False).conclusion == "failed"
    kernels = json.loads((tmp_path / "hook.json").read_text())["winners"]["triton"]
    assert list(kernels) == ["scale"]
    assert [plan["sizes"] for plan in kernels["scale"]["abc 3.6.0"]["plans"]] == [{"n": 3}]


# Logs its call as hipBLASLt does, and prints a rate that depends on the solution.
ON_AMD = """
import os, sys
tuned = "HIPBLASLT_TUNING_OVERRIDE_FILE" in os.environ
with open(os.environ["HIPBLASLT_LOG_FILE"].replace("%i", str(os.getpid())), "w") as log:
    log.write(sys.argv[1 + tuned] * 3)
print(sys.argv[3] if tuned else 100, "tokens/s")
"""


@pytest.mark.parametrize(("rate", "conclusion", "rows"), [(110, "faster", 1), (90, "slower", 0)])
def test_on_amd_the_log_is_the_capture_and_the_programs_figure_the_proof(tmp_path, rate, conclusion, rows):
    amd.Bench(tmp_path / "bin")
    calls = [amd.line(100, extra=f"--algo_method index --solution_index {index}") for index in (100, 102)]
    command = ["--pairs", 2, "--metric", r"(\d+) tokens/s", "--", sys.executable, "-c", ON_AMD, *calls, rate]
    done = hotshape("optimize", *command, env={"PATH": amd.path_with(tmp_path / "bin")}, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert f"100 without the winners, {rate} with" in done.stderr and "Winners ran in 6 of 6" in done.stderr
    assert ("NOT deployed" in done.stderr) == (conclusion == "slower")
    assert f"which is {'better' if rate > 100 else 'worse'}." in done.stderr
    assert "Forecast" not in done.stdout + done.stderr
    assert sum(len(amd.override_rows(path)) for path in tmp_path.glob("tuned/tuning.txt")) == rows


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pairs": 1}, "at least 2 pairs"),
        ({"metric": "("}, "no regular expression"),
        ({"duration": 0}, "zero"),
        ({"budget": "soon"}, "soon"),
        ({"cover_tokens": "many"}, "many"),
        ({"devices": "7"}, "device.*7"),
    ],
)
def test_bad_input_is_refused_before_the_program_starts(optimize, tmp_path, options, words):
    with pytest.raises(package.HotshapeError, match=words):
        optimize(["touch", tmp_path / "started"], **options)
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize(("flag", "words"), [("--same-bits", "on AMD"), ("--out=mine", "report.html")])
def test_what_tuning_would_refuse_is_refused_before_the_program_starts(tmp_path, flag, words):
    amd.Bench(tmp_path / "bin")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/report.html").write_text("mine")
    env = {"PATH": amd.path_with(tmp_path / "bin")}
    done = hotshape("optimize", "--report", flag, "--", "touch", "started", env=env, cwd=tmp_path)
    assert (done.returncode, words in done.stderr, (tmp_path / "started").exists()) == (2, True, False)


@pytest.mark.skipif(bool(shutil.which("rocminfo")), reason="this machine may have an AMD GPU")
def test_without_a_gpu_it_says_what_is_missing(tmp_path):
    env = standin_machine().env | {"STANDIN_GPUS": 0}
    done = hotshape("optimize", "--", "touch", "started", env=env, cwd=tmp_path)
    assert done.returncode and "needs a GPU" in done.stderr and done.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_the_benchmark_sets_the_proof_beside_the_programs_own_timer(model, tmp_path):
    step_us = f"float(__import__('subprocess').check_output({list(map(str, model))}).split()[0])"
    (tmp_path / "app.py").write_text(f"print({step_us} / 1e3, 'ms a step')")
    command = [
        sys.executable,
        "-m",
        "benchmarks.optimizing",
        tmp_path / "app.py",
        "--overlap",
        "--pairs",
        "2",
    ]
    shown = subprocess.check_output(command, env=environment(**standin_machine().env), text=True)
    assert f"proof {GAIN:.3f}; own timer {GAIN:.3f};" in shown and shown.endswith("capture's cost +0.0%\n")


def serving():
    """The commands of a real server and of its load."""
    real_machine()
    if not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    return (
        [sys.executable, str(ROOT / "benchmarks/programs" / name), port] for name in ("serve.py", "load.py")
    )


@pytest.mark.gpu
def test_on_a_gpu_a_servers_winners_arrive_and_the_proof_is_its_loads_own_figure(tmp_path):
    server, load = serving()
    flags = "--drive", shlex.join(load), "--metric", "([0-9.]+) tokens/s", "--pairs", 2
    done = hotshape("optimize", *flags, "--", *server, cwd=tmp_path)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    gain = read_results(tmp_path / "tuned").proven_gain
    assert gain.per_step and gain.saving_served >= 0.99 and "Never ran" not in done.stderr
    own = float(re.search("([0-9.]+) times as much", done.stderr)[1])
    assert gain.comparison.speedup == pytest.approx(own, abs=0.01)


@pytest.mark.gpu
def test_on_a_gpu_a_server_under_an_endless_load_is_captured_for_a_while(tmp_path):
    server, load = serving()
    endless = f"while {shlex.join(load)}; do :; done; false"
    captured = package.capture(server, tmp_path / "calls.json", drive=endless, duration="5s")
    assert captured.status == 0
    assert {entry.problem.n for entry in captured.workload.entries if entry.calls > 16} == {1, 2, 4, 8}
