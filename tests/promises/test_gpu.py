"""The kernels and algorithms that release 0.1.0 stored still run, on the GPU that they were tuned on."""

import importlib.util
import json
import sys

import pytest

from tests.backends.cuda.machines import real_machine
from tests.promises.support import released
from tests.support.cli import hotshape

PROGRAM = """
import json, sys, torch
for trans_a, m, n, k in json.loads(sys.argv[1]):
    x, w = (torch.randint(-1, 2, shape, device="cuda").bfloat16() for shape in ((n, k), (k, m)))
    w = w.T.contiguous().T if trans_a == "T" else w
    for _ in range(5):
        assert torch.equal(x @ w, (x.double() @ w.double()).bfloat16())
"""


@pytest.mark.gpu
def test_every_winner_from_an_h100_runs_under_pytorch(tmp_path):
    real_machine()
    if not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    folder, report = released("h100", tmp_path) / "tuned", tmp_path / "report.json"
    rows = [row for row in json.loads((folder / "results.json").read_text())["problems"] if row["winner"]]
    sizes = json.dumps([[row[name] for name in ("trans_a", "m", "n", "k")] for row in rows])
    done = hotshape("run", folder, "--check", "--report", report, "--", sys.executable, "-c", PROGRAM, sizes)
    if "the winners are for" in done.stderr:
        pytest.skip("they are for an H100 80GB HBM3 and cuBLAS 13.1.0")
    assert done.returncode == 0, done.stderr
    served = [row for row in json.loads(report.read_text())["problems"] if row["a_type"] == "bf16"]
    assert [(row["hits"], row["disagreed"]) for row in served] == [(5, 0)] * 12, done.stderr
