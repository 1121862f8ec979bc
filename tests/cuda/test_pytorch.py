"""The preloaded runtime under a real PyTorch: every way in, threads, and many graphs on a nearly full GPU."""

import json
import subprocess
import sys

import msgspec
import pytest

from hotshape.device import Device
from hotshape.problem import Problem
from tests.cuda.machines import open_backend
from tests.cuda.winners import write_winners
from tests.support.cli import hotshape

pytestmark = pytest.mark.gpu
M, N, K = 256, 32, 4096
PROBLEMS = [
    *(Problem.of(M, N, K, dtype, trans_a="T") for dtype in ("bf16", "f32", "tf32")),
    Problem.of(M, N, K, "f16", trans_a="T", bias_type="f16"),
    Problem.of(M, N, K, "f64", trans_a="T", batch=2),
]
PROGRAM = f"""
import threading, torch
def operands(dtype, *batch):
    return (torch.randint(-1, 2, (*batch, rows, {K}), device="cuda").to(dtype) for rows in ({N}, {M}))
def right(y, x, w):  # small integers, so every order of addition is exact
    return torch.equal(y.cpu().double(), (x.cpu().double() @ w.cpu().double().mT).to(y.dtype).double())

x, w = operands(torch.float16)
assert right(torch.nn.functional.linear(x, w, torch.zeros({M}, device="cuda").half()), x, w)
x, w = operands(torch.float64, 2)
assert right(x @ w.mT, x, w)
for torch.backends.cuda.matmul.allow_tf32 in (True, False):
    x, w = operands(torch.float32)
    assert right(x @ w.T, x, w)

pairs = [tuple(operands(torch.bfloat16)) for _ in range(64)]
outputs = [torch.empty({N}, {M}, device="cuda", dtype=torch.bfloat16) for _ in pairs]
streams = [torch.cuda.Stream() for _ in range(4)]
def work(index):
    with torch.cuda.stream(streams[index]):
        for (x, w), y in list(zip(pairs, outputs))[index::4]:
            torch.mm(x, w.T, out=y)
torch.cuda.synchronize()
threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads], torch.cuda.synchronize()
assert all(right(y, *pair) for y, pair in zip(outputs, pairs))

graphs = [torch.cuda.CUDAGraph() for _ in pairs]
with torch.cuda.stream(streams[0]):
    torch.mm(pairs[0][0], pairs[0][1].T, out=outputs[0])
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - 340 * 2**20, dtype=torch.uint8, device="cuda")
    for graph, (x, w), y in zip(graphs, pairs, outputs):
        graph.capture_begin()
        torch.mm(x, w.T, out=y)
        graph.capture_end()
[y.zero_() for y in outputs], torch.cuda.synchronize()
# The first graphs got scratch of their own, so they may run side by side. The rest share PyTorch's.
for index, graph in enumerate(graphs):
    with torch.cuda.stream(streams[index % 4 if index < 8 else 0]):
        graph.replay()
torch.cuda.synchronize()
assert all(right(y, *pair) for y, pair in zip(outputs, pairs))
"""


def split_plans(cublaslt):
    """For each problem a verified plan that needs scratch memory, whatever its speed."""
    from hotshape.measure.watch import Watch
    from hotshape.search.task_search import TaskSearch
    from hotshape.task import Gemm
    from hotshape.trial import CandidateError

    backend, watch = open_backend(cublaslt), Watch(lambda event: None)
    backend.rig = backend.rig._replace(generated=())

    def plan(task):
        for candidate in TaskSearch(backend.survey(task, watch), "random_sample", 0).ask(3000):
            try:
                if 1 < candidate.values["split_k"] <= 4 and backend.verify(task, candidate, watch).passed:
                    return backend.plan(task, candidate)
            except CandidateError:
                pass
        raise AssertionError(f"{task.label} has no split")

    return msgspec.to_builtins(backend.device), [plan(Gemm(problem).task(1)) for problem in PROBLEMS]


def test_pytorch_gets_right_answers_from_the_winners(gpu, tmp_path):
    if subprocess.run(
        [sys.executable, "-c", "import importlib.metadata as m; m.version('torch')"]
    ).returncode:
        pytest.skip("PyTorch is not installed")
    device, plans = gpu.scenario(split_plans)
    folder = write_winners(
        tmp_path / "tuned", msgspec.convert(device, Device), dict(zip(PROBLEMS, plans, strict=True))
    )
    done = hotshape(
        "run", folder, "--check", "--report", tmp_path / "proof.json", "--", sys.executable, "-c", PROGRAM
    )
    assert done.returncode == 0, done.stderr
    rows = json.loads((tmp_path / "proof.json").read_text())["problems"]
    assert len(rows) == len(PROBLEMS), done.stderr
    assert all(
        row["hits"] and row["checked"] and not row["misses"] and not row["disagreed"] for row in rows
    ), done.stderr
    graphed = rows[0]
    assert graphed["calls"] == 129
    assert graphed["hits"] >= 65 + 8
    assert list(graphed["fallbacks"]) == ["no scratch memory"], done.stderr
