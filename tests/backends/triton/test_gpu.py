"""The whole way on a real GPU, beside a GEMM of the same program."""

import json
import sys

import pytest

from hotshape import read_workload
from hotshape.store.result_files import read_results
from tests.backends.cuda.machines import real_machine
from tests.backends.source.support import EXAMPLES
from tests.backends.triton.support import HERE, needs_triton
from tests.support.cli import hotshape

pytestmark = [pytest.mark.gpu, needs_triton]
PROGRAM = ("--", sys.executable, HERE / "gpu_program.py")
SOFTMAX = """
import torch
from tuning_softmax import softmax
x = torch.randn(32768, 128, device="cuda")
out = torch.empty_like(x)
for _ in range(5):
    softmax[(32768,)](x, out, 128, 1)
torch.testing.assert_close(out, x.softmax(1))
"""


def succeeds(*arguments, **options):
    ended = hotshape(*arguments, **options)
    print(ended.stdout, ended.stderr)
    assert ended.returncode == 0
    return ended


def test_launches_are_captured_tuned_served_checked_and_verified(tmp_path):
    real_machine()
    succeeds("capture", "-o", "calls.json", *PROGRAM, cwd=tmp_path)
    rows = json.loads((tmp_path / "calls.json").read_bytes())["problems"]
    launches = {row["kernel"]: row for row in rows if "kernel" in row}
    assert launches.keys() == {"scale", "add_to", "summed", "described"} and len(rows) == 5
    assert all(row["measured_us"] and row["calls"] > 12 for row in launches.values())  # replays count
    succeeds("tune", "calls.json", "--budget", "25s", "--keep-snapshots", cwd=tmp_path)
    ended = succeeds("run", "tuned", "--check", "--report", "run.json", *PROGRAM, cwd=tmp_path)
    used = {row.get("kernel"): row for row in json.loads((tmp_path / "run.json").read_bytes())["problems"]}
    for kernel in ("scale", "add_to"):
        assert (used[kernel]["hits"], used[kernel]["checked"], used[kernel]["disagreed"]) == (6, 3, 0)
    assert "timed" not in ended.stdout
    checked = hotshape("verify", "tuned", "--json", cwd=tmp_path)
    print(checked.stdout, checked.stderr)
    assert "scale" in checked.stdout and '"wrong"' not in checked.stdout


def test_a_long_kernel_is_profiled_without_its_snapshots_and_judged_at_the_power_limit(tmp_path):
    real_machine()
    program = ("--", sys.executable, HERE / "hot_program.py")
    succeeds("capture", "-o", "calls.json", *program, cwd=tmp_path)
    time = read_workload(tmp_path / "calls.json").gpu_time
    assert sum(time.by_noun_us.values()) > 0.95 * time.total_us
    succeeds("tune", "calls.json", "--budget", "30s", "--free-constant", "product.COLS", cwd=tmp_path)
    row = max(read_results(tmp_path / "tuned").problems, key=lambda row: row.calls)
    print(row.speedup, row.winner.params, row.winner.other_regimes)
    assert row.winner.other_regimes["sustained"] >= 1
    succeeds("run", "tuned", "--check", "--report", "run.json", *program, cwd=tmp_path)
    used = {row.get("kernel"): row for row in json.loads((tmp_path / "run.json").read_bytes())["problems"]}
    assert (used["product"]["checked"], used["product"]["disagreed"]) == (3, 0)


def test_a_winner_of_kernel_tune_runs_in_a_program(tmp_path):
    real_machine()
    succeeds("kernel", "tune", EXAMPLES / "tuning_softmax.py", "--budget", "20s", cwd=tmp_path)
    program = ("--", sys.executable, "-c", f"import sys; sys.path.append({str(EXAMPLES)!r})\n{SOFTMAX}")
    assert "5 of 5 calls" in succeeds("run", "output/softmax", *program, cwd=tmp_path).stderr


def at_the_power_limit(cublaslt):
    """Whether a product and a wait reach it, and by how much the product is then slower."""
    import torch

    from hotshape.backends.cuda.device.libraries import find_library
    from hotshape.backends.triton.measuring.machines import NvidiaGpu

    gpu = NvidiaGpu(0, str(find_library("nvrtc", 13)))
    x, out = (torch.randn(8192, 8192, device="cuda").half() for _ in range(2))
    waiting, product = lambda: torch.cuda._sleep(10**6), lambda: torch.mm(x, x, out=out)
    waiting(), product(), gpu.wait()
    times = [min(gpu.time(launch, 0) for _ in range(3)) for launch in (waiting, product)]
    reached = list(map(gpu.reaches_power_limit, (waiting, product), times))
    return reached, gpu.sustained(product, times[1]) / times[1]


def test_arithmetic_is_found_to_reach_the_power_limit_and_waiting_is_not():
    reached, slowdown = real_machine().scenario(at_the_power_limit)
    print(slowdown)
    assert reached == [False, True] and 1.02 < slowdown < 2
