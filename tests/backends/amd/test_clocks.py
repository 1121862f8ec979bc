"""--lock-clocks, with stand-ins for sudo, amd-smi and the HIP runtime."""

import signal
import subprocess

import pytest

from tests.backends.amd.support import Bench, install, is_running, line, path_with, rule, tune
from tests.support.cli import COMMAND, environment
from tests.support.waiting import until

SUDO = """
import os, sys
assert sys.argv[1] == "-n"
if os.environ.get("NEEDS_PASSWORD"):
    sys.exit("sudo: a password is required")
os.execv(sys.argv[2], sys.argv[2:])
"""
AMD_SMI = """
import os, sys
command, capped = sys.argv[1], sys.argv[0] + ".capped"
if sys.argv[1:] == ["list", "--json"]:
    print('[{"gpu": 0, "bdf": "0000:0a:00.0"}, {"gpu": 1, "bdf": "0000:c1:00.0"}]')
    print('[{"ai_nic": 0, "bdf": "0000:0b:00.0"}]')
elif sys.argv[1:] == ["metric", "-g", "1", "--perf-level"]:
    level = "AMDSMI_DEV_PERF_LEVEL_" + ("DETERMINISM" if os.path.exists(capped) else "AUTO")
    print("GPU: 1\\n    PERF_LEVEL:", "N/A" if os.environ.get("REFUSES") == command else level)
else:
    print(*sys.argv[1:], file=open(sys.argv[0] + ".log", "a"))
    if os.environ.get("REFUSES") == command:  # with status 0, as the original
        print(f"GPU: 1\\n    PERFDETERMINISM: [AMDSMI_STATUS_NOT_SUPPORTED] Unable to {command} it\\n")
    elif os.environ.get("IGNORES") != command:
        open(capped, "w") if command == "set" else os.remove(capped)
"""
# HIP numbers the two GPUs the other way round.
HIP = """
#include <string.h>
int hipDeviceGetPCIBusId(char *out, int size, int device) {
    strncpy(out, device ? "0000:0A:00.0" : "0000:C1:00.0", size);
    return 0;
}
"""
CAP, UNDO = "set -g 1 --perf-determinism 1900", "reset -g 1 --perf-determinism"


@pytest.fixture
def machine(tmp_path):
    rocm = tmp_path / "rocm"
    install(tmp_path / "path/sudo", SUDO)
    install(tmp_path / "path/amd-smi", AMD_SMI)
    (rocm / "lib").mkdir(parents=True)
    (rocm / "hip.c").write_text(HIP)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", rocm / "lib/libamdhip64.so", rocm / "hip.c"], check=True)
    return {"PATH": path_with(tmp_path / "path"), "ROCM_PATH": rocm, "HOTSHAPE_CACHE": tmp_path / "cache"}


def changes(tmp_path):
    log = tmp_path / "path/amd-smi.log"
    return log.read_text().splitlines() if log.exists() else []


def hanging_run(tmp_path, machine):
    bench = Bench(tmp_path / "hangs", rule({"M": 100}, hang=[100]))
    (tmp_path / "hangs.log").write_text(line(100))
    arguments = ["tune", "hangs.log", "--hipblaslt", bench.path, "--lock-clocks", "--bench-timeout", "5m"]
    process = subprocess.Popen([*COMMAND, *arguments], cwd=tmp_path, env=environment(**machine))
    until(lambda: (bench.folder / "hung").exists() and (bench.folder / "hung").read_text())
    return process, int((bench.folder / "hung").read_text())


def test_the_gpu_is_matched_by_address_capped_and_released(tmp_path, machine):
    bench = Bench(tmp_path / "bin")
    done, _ = tune(tmp_path, bench, line(100), "--stablize_gpu", env=machine)
    assert done.returncode == 0 and changes(tmp_path) == [CAP, UNDO]
    assert all(run["env"]["HIP_FORCE_DEV_KERNARG"] == "1" for run in bench.runs if "yaml" in run["options"])


def test_nothing_is_measured_if_sudo_refuses(tmp_path, machine):
    bench = Bench(tmp_path / "bin")
    done, _ = tune(tmp_path, bench, line(100), "--lock-clocks", env={**machine, "NEEDS_PASSWORD": 1})
    assert done.returncode == 2 and "a password is required" in done.stderr
    assert not any(entry["M"] == 100 for entry in bench.entries) and "still capped" not in done.stderr


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"REFUSES": "set"}, "Unable to set it"),
        ({"IGNORES": "set"}, "its performance level is AUTO"),
        ({"REFUSES": "metric"}, "shows no performance level"),
    ],
)
def test_nothing_is_measured_if_the_cap_fails_with_status_0(tmp_path, machine, fault, cause):
    bench = Bench(tmp_path / "bin")
    done, _ = tune(tmp_path, bench, line(100), "--lock-clocks", env=machine | fault)
    assert done.returncode == 2 and cause in done.stderr and "still capped" not in done.stderr
    assert not any(entry["M"] == 100 for entry in bench.entries) and UNDO not in changes(tmp_path)


@pytest.mark.parametrize("fault", ["REFUSES", "IGNORES"])
def test_a_cap_that_was_not_lifted_is_named_and_left_to_the_next_run(tmp_path, machine, fault):
    bench = Bench(tmp_path / "bin", rule({"M": 100}, times={}))
    done, _ = tune(tmp_path, bench, line(100), "--lock-clocks", env=machine | {fault: "reset"})
    assert "is still capped" in done.stderr
    tune(tmp_path, bench, line(100), env=machine)
    assert changes(tmp_path) == [CAP, UNDO, UNDO] and not (tmp_path / "path/amd-smi.capped").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_releases_the_cap(tmp_path, machine, number):
    process, _ = hanging_run(tmp_path, machine)
    process.send_signal(number)
    assert process.wait(60) == 130 and changes(tmp_path) == [CAP, UNDO]


def test_the_next_run_releases_a_killed_runs_cap_but_not_a_living_ones(tmp_path, machine):
    bench = Bench(tmp_path / "bin", rule({"M": 100}, times={}))
    process, hung = hanging_run(tmp_path, machine)
    # With the same locks it would wait for the hanging run's turn on the GPU to end.
    tune(tmp_path, bench, line(100), env=machine | {"HOTSHAPE_LOCKS": tmp_path / "other locks"})
    process.kill()
    process.wait()
    until(lambda: not is_running(hung))
    assert changes(tmp_path) == [CAP]
    done, _ = tune(tmp_path, bench, line(100), env=machine)
    assert changes(tmp_path) == [CAP, UNDO] and "An earlier run left the clock" in done.stderr
