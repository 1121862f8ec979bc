"""`hotshape capture`, and the whole way from it through `tune` to `run`."""

import json
import signal
import subprocess
import sys

import pytest

import hotshape as package
from tests.backends.cuda.machines import build_app
from tests.support.cli import COMMAND, environment, hotshape


@pytest.fixture
def calls(tmp_path):
    return tmp_path / "calls.json"


def test_the_calls_of_all_processes_are_merged_with_their_library(standin, calls):
    ranks = ["sh", "-c", '"$0" one one & "$0" one miss; wait; exit 3', build_app()]
    done = hotshape("capture", "-o", calls, "--", *ranks, env={"CUBLASLT_LOG_LEVEL": 0})
    assert (done.returncode, done.stdout.count("one: default")) == (3, 3)
    assert "only calls were counted" in done.stderr
    workload = package.read_workload(calls)
    assert [(entry.problem.n, entry.calls) for entry in workload.entries] == [(8, 3), (9, 2), (10, 2)]
    assert (workload.library.path, workload.library.version) == (standin.cublaslt, "130100")
    assert list(calls.parent.iterdir()) == [calls]


def test_captured_calls_are_tuned_with_the_programs_library_and_then_hit(standin, calls, tmp_path):
    hotshape("capture", "-o", calls, "--", build_app(), "entries")
    done = hotshape("tune", calls, "--out", tmp_path / "tuned", "--json", env=standin.env)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["devices"][0]["details"]["library"] == standin.cublaslt
    assert "10 of 10 GEMM calls" in hotshape("run", tmp_path / "tuned", "--", build_app(), "entries").stderr


def test_tune_stops_at_another_version_than_the_program_loaded(standin, calls, tmp_path):
    hotshape("capture", "-o", calls, "--", build_app(), "one")
    done = standin.tune(calls, "--out", tmp_path / "tuned", env={"STANDIN_VERSION": 130200})
    assert done.returncode == 2
    assert "ran with cuBLAS 130100" in done.stderr
    assert not (tmp_path / "tuned" / "results.json").exists()


def test_an_amd_programs_log_is_recorded(calls):
    line = "hipblaslt-bench -m 64 -n 8 -k 32 --transA T --transB N -r bf16_r --compute_type f32_r\n"
    script = (
        "import os; assert os.environ['HIPBLASLT_LOG_MASK'] == '32'; "
        f"open(os.environ['HIPBLASLT_LOG_FILE'].replace('%i', '7'), 'w').write({line!r} * 4)"
    )
    assert hotshape("capture", "-o", calls, "--", sys.executable, "-c", script).returncode == 0
    assert package.read_workload(calls).calls == 4


def test_when_nothing_is_recorded_the_reasons_are_given_and_the_file_is_kept(calls):
    hotshape("capture", "-o", calls, "--", build_app(), "one")
    earlier = calls.read_text()
    assert "loaded neither" in hotshape("capture", "-o", calls, "--", "true").stderr
    assert "but made no GEMM call" in hotshape("capture", "-o", calls, "--", build_app()).stderr
    assert calls.read_text() == earlier


def test_a_missing_program_has_a_shells_status(calls):
    done = hotshape("capture", "-o", calls, "--", "no-such-program")
    assert (done.returncode, done.stderr.count("\n")) == (127, 1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_program_and_its_death_is_passed_on(calls, number):
    program = ["sh", "-c", '"$0" one; exec sleep 60', build_app()]
    with subprocess.Popen(
        [*COMMAND, "capture", "-o", calls, "--", *program],
        stdout=subprocess.PIPE,
        env=environment(),
        start_new_session=True,
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
    assert process.returncode == -number
    assert package.read_workload(calls).calls == 1


def test_gpus_of_two_models_each_run_their_own_winners(standin, calls, tmp_path):
    env = standin.env | {"STANDIN_GPUS": 2, "STANDIN_NAME_1": "Other"}
    hotshape("capture", "-o", calls, "--", build_app(), "one")
    assert hotshape("tune", calls, "--out", tmp_path / "tuned", "--devices", "all", env=env).returncode == 0
    done = hotshape("run", tmp_path / "tuned", "--", build_app(), "second gpu", "one", env=env)
    assert done.stdout == "second gpu: tuned\none: tuned\n"
    exported = hotshape("export", tmp_path / "tuned", "--format", "tunableop", "-o", tmp_path / "x.csv")
    assert exported.returncode == 2
    assert "--model" in exported.stderr


@pytest.mark.parametrize(("cover", "below"), [("auto", "tuned"), ("none", "default")])
def test_a_winner_serves_token_counts_that_the_log_lacked(standin, tmp_path, cover, below):
    rows = "".join(f"N,N,48,{n},64,2,f32\n" for n in (*range(18, 33, 2), 200))
    (tmp_path / "shapes.csv").write_text(
        "trans_a,trans_b,m,n,k,batch,dtype\n" + rows + "N,N,480,64,640,1,f32\n" * 200
    )
    options = ["--out", tmp_path / "tuned", "--min-share", 0, "--cover-tokens", cover]
    assert standin.tune(tmp_path / "shapes.csv", *options).returncode == 0
    lines = hotshape("run", tmp_path / "tuned", "--", build_app(), "range").stdout.splitlines()
    assert lines == [f"range: {below}"] * 3 + ["range: tuned"] * 15 + [f"range: {below}"]
    assert (",True,18,32" in (tmp_path / "tuned" / "results.csv").read_text()) == (cover == "none")


def test_without_room_for_the_counters_nothing_is_written(standin, tmp_path):
    """Or the kernels' times alone would pass for a program without a GEMM."""
    limited = ["sh", "-c", 'ulimit -f 2000; "$0" "model 30"', build_app(traced=True)]
    done = hotshape("capture", "-o", tmp_path / "calls.json", "--", *limited, env=standin.env)
    assert (done.returncode, "INCOMPLETE" in done.stderr) == (1, True)
    assert not list(tmp_path.iterdir())
