"""The preloaded runtime under a real PyTorch: every way in, threads, and many graphs on a nearly full GPU."""

import contextlib
import importlib.util
import json
import sys

import msgspec
import pytest

from hotshape import read_workload
from hotshape.records.device import Device
from hotshape.records.problem import Problem
from tests.backends.cuda.machines import compute_capability, open_backend
from tests.backends.cuda.test_families import direct, staged, streamed
from tests.backends.cuda.winners import write_winners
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
# Each graph got scratch of its own, so they may run side by side.
for index, graph in enumerate(graphs):
    with torch.cuda.stream(streams[index % 4]):
        graph.replay()
torch.cuda.synchronize()
assert all(right(y, *pair) for y, pair in zip(outputs, pairs))

# Together these need more than is free, so they are served only if a graph's scratch goes with it.
(x, w), y = pairs[0], outputs[0]
with torch.cuda.stream(streams[0]):
    for _ in range(2000):
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(), torch.mm(x, w.T, out=y), graph.capture_end(), graph.replay()
        torch.cuda.synchronize()
    del ballast
    torch.cuda.empty_cache()
    for graph in (graphs := [torch.cuda.CUDAGraph() for _ in range(1000)]):
        graph.capture_begin(), torch.mm(x, w.T, out=y), graph.capture_end()
    y.zero_(), [graph.replay() for graph in graphs], torch.cuda.synchronize()
assert right(y, x, w)
"""
GENERATED = {
    Problem.of(520, 5, 2048, "bf16", trans_a="T"): streamed(64, 8, 12, 4),
    Problem.of(523, 3, 2048, "bf16", trans_a="T"): direct(16, 8, 8, 4),
    Problem.of(1001, 300, 523, "bf16", trans_a="T"): staged(128, 128, 4),
    Problem.of(1003, 200, 523, "bf16", trans_a="T"): None,  # the library on repacked operands
}
GENERATED_PROGRAM = f"""
import torch
stream = torch.cuda.Stream()
with torch.cuda.stream(stream):
    torch.ones(8, 8, device="cuda").bfloat16() @ torch.ones(8, 8, device="cuda").bfloat16()
    for m, n, k in {[(p.m, p.n, p.k) for p in GENERATED]}:
        x, w = (torch.empty(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (n, m))
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        x.neg_()
        y = x @ w.T
        graph.capture_end()
        for _ in range(4):
            x.random_(-1, 2), w.random_(-1, 2)
            graph.replay()
            expected = (x.cpu().double() @ w.cpu().double().T).bfloat16()
            assert torch.equal(y.cpu(), expected) and torch.equal((x @ w.T).cpu(), expected)
"""


def split_plans(cublaslt):
    """For each problem a verified plan whatever its speed; all but f64's need scratch memory."""
    from hotshape.engine.measure.watch import Watch
    from hotshape.engine.search.task_search import TaskSearch
    from hotshape.records.subject import Gemm
    from hotshape.records.task import Task
    from hotshape.records.trial import CandidateError

    backend, watch = open_backend(cublaslt), Watch(lambda event: None)
    backend.resources = backend.resources._replace(generated=())

    def plan(task):
        for candidate in TaskSearch(backend.survey(task, watch), "random_sample", 0).ask(3000):
            try:
                splits = 1 < candidate.values["split_k"] <= 4 or task.arithmetic == "f64"
                if splits and backend.verify(task, candidate, watch).passed:
                    return backend.plan(task, candidate)
            except CandidateError:
                pass
        raise AssertionError(f"{task.label} has no split")

    return msgspec.to_builtins(backend.device), [plan(Task.of(Gemm(problem))) for problem in PROBLEMS]


def generated_plans(cublaslt):
    from hotshape.records.subject import Gemm
    from hotshape.records.task import Task

    backend, plans = open_backend(cublaslt), []
    for problem, chosen in GENERATED.items():
        bench = backend.open(Task.of(Gemm(problem)), None)
        candidate = chosen or bench.families["repacked"].heuristic_list()[0]
        bench.build(candidate)
        plans.append(bench.plan(candidate))
    return msgspec.to_builtins(backend.device), plans


def proof_of(gpu, tmp_path, problems, planner, program, env=None):
    if not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    device, plans = gpu.scenario(planner)
    folder = write_winners(
        tmp_path / "tuned", msgspec.convert(device, Device), dict(zip(problems, plans, strict=True))
    )
    flags = "--check", "--report", tmp_path / "proof.json"
    done = hotshape("run", folder, *flags, "--", sys.executable, "-c", program, env=env)
    assert done.returncode == 0, done.stderr
    return json.loads((tmp_path / "proof.json").read_text())["problems"], done


def test_generated_kernels_load_during_a_capture_and_give_right_answers(gpu, tmp_path):
    if gpu.scenario(compute_capability) != "9.0":
        pytest.skip("the generated GEMM kernels need a Hopper GPU")
    rows, done = proof_of(gpu, tmp_path, GENERATED, generated_plans, GENERATED_PROGRAM)
    counts = [(row["hits"], row["checked"], row["disagreed"]) for row in rows if row["hits"]]
    assert counts == [(5, 3, 0)] * len(GENERATED), done.stderr


def test_pytorch_gets_right_answers_from_the_winners(gpu, tmp_path):
    rows, done = proof_of(gpu, tmp_path, PROBLEMS, split_plans, PROGRAM)
    assert len(rows) == len(PROBLEMS), done.stderr
    assert all(
        row["hits"] and row["checked"] and not row["misses"] and not row["disagreed"] for row in rows
    ), done.stderr
    graphed = rows[0]
    assert graphed["hits"] == graphed["calls"] == 3129, done.stderr


BLOCKS_PROGRAM = """
import torch
m, n, k = 1536, 8, 4096
x, w = (torch.randint(-1, 2, (rows, k), device="cuda").to(torch.float8_e4m3fn) for rows in (n, m))
def scales(*shape):  # powers of two, so that every order of addition is exact
    return torch.randint(3, shape, device="cuda").float().exp2()
of_x = scales(k // 128, n).T
for of_w, rows in ((scales(m // 128, k // 128).T, 128), (scales(k // 128, m), 1)):
    right = w.double().T * of_w.repeat_interleave(128, 0).repeat_interleave(rows, 1)
    expected = ((x.double() * of_x.repeat_interleave(128, 1)).cpu() @ right.cpu()).bfloat16()
    for _ in range(5):
        assert torch.equal(torch._scaled_mm(x, w.T, of_x, of_w, out_dtype=torch.bfloat16).cpu(), expected)
"""


def test_block_scales_are_captured_tuned_and_served(gpu, tmp_path):
    if gpu.scenario(compute_capability) != "9.0" or not importlib.util.find_spec("torch"):
        pytest.skip("block scales need PyTorch and a Hopper GPU")
    program, calls, report = (
        (sys.executable, "-c", BLOCKS_PROGRAM),
        tmp_path / "calls.json",
        tmp_path / "r.json",
    )
    for arguments in (
        ("capture", "-o", calls, "--", *program),
        ("tune", calls, "--budget", "15s", "--out", tmp_path / "tuned"),
        ("run", tmp_path / "tuned", "--check", "--report", report, "--", *program),
    ):
        done = hotshape(*arguments)
        assert done.returncode == 0, done.stderr
    rows = json.loads(report.read_text())["problems"]
    served = sorted((row["scale_a"], row["hits"], row["disagreed"]) for row in rows)
    assert served == [("block_128x128", 5, 0), ("block_1x128", 5, 0)], done.stderr


GREEN_PROGRAM = f"""
import torch
x, w = (torch.ones(rows, {K}, device="cuda").bfloat16() for rows in ({N}, {M}))
x @ w.T, torch.cuda.synchronize()
context = torch.cuda.green_contexts.GreenContext.create(num_sms=16, device_id=0)
context.set_context()
x @ w.T, torch.cuda.synchronize()
context.pop_context()
"""


def test_no_winner_runs_in_a_green_context(gpu, tmp_path):
    rows, done = proof_of(gpu, tmp_path, PROBLEMS, split_plans, GREEN_PROGRAM)
    assert (rows[0]["hits"], rows[0]["fallbacks"]) == (1, {"the caller uses only a part of the GPU": 1}), (
        done.stderr
    )


@pytest.mark.parametrize(
    "asking", ["os.environ['VLLM_BATCH_INVARIANT'] = '1'", "os.environ['CUBLAS_WORKSPACE_CONFIG'] = ':16:8'"]
)
def test_no_winner_runs_once_the_program_asks_for_batch_invariance(gpu, tmp_path, asking):
    operands = f"(torch.ones(rows, {K}, device='cuda').bfloat16() for rows in ({N}, {M}))"
    program = f"import os, torch; {asking}; x, w = {operands}; assert (x @ w.T == {K}).all()"
    (row, *_), done = proof_of(gpu, tmp_path, PROBLEMS, split_plans, program)
    assert (row["calls"], row["hits"]) == (1, 0) and "asks for batch invariance" in done.stderr, done.stderr


TF32_PROGRAM = f"""
import torch
torch.backends.cuda.matmul.allow_tf32 = True
x, w = torch.full(({N}, {K}), 1 + 2**-20, device="cuda"), torch.eye({M}, {K}, device="cuda")
assert (x @ w.T == 1 + 2**-20).all()
"""


def test_no_tf32_winner_runs_where_tf32_is_switched_off(gpu, tmp_path):
    rows, done = proof_of(gpu, tmp_path, PROBLEMS, split_plans, TF32_PROGRAM, {"NVIDIA_TF32_OVERRIDE": 0})
    assert [row["compute_type"] for row in rows if row["hits"]] == ["f32"], done.stderr


SAME_BITS_PROGRAM = """
import hashlib, torch
torch.manual_seed(0)
x, w, bias = (torch.randn(size, device="cuda").bfloat16() for size in ((2048, 1024), (3072, 1024), 3072))
scales = (0.5 + torch.rand(size, device="cuda") for size in ((2048, 1), (1, 3072)))
fp8 = torch._scaled_mm(*(each.to(torch.float8_e4m3fn) for each in (x, w.T)), *scales, out_dtype=x.dtype)
for y in (x @ w.T, torch.nn.functional.linear(x, w, bias), fp8):
    print(hashlib.sha256(y.view(torch.uint8).cpu().numpy()).hexdigest())
"""


def plans_with_the_same_bits(cublaslt, calls):
    from hotshape.records.task import Task
    from hotshape.records.trial import CandidateError

    def plan(bench):
        for candidate in reversed(bench.heuristic_list()):
            with contextlib.suppress(CandidateError):
                bench.build(candidate)
                assert bench.verify(candidate).passed
                return bench.plan(candidate)
        raise AssertionError("not even the heuristic's first has the default's bits")

    backend = open_backend(cublaslt, same_bits=True)
    plans = [plan(backend.open(Task.of(entry.subject), None)) for entry in read_workload(calls).entries]
    return msgspec.to_builtins(backend.device), plans


def test_winners_with_the_same_bits_give_them_to_pytorch_and_serve_no_other_workspace(gpu, tmp_path):
    if gpu.scenario(compute_capability) != "9.0" or not importlib.util.find_spec("torch"):
        pytest.skip("row scales need PyTorch and a Hopper GPU")
    program, calls = ("--", sys.executable, "-c", SAME_BITS_PROGRAM), tmp_path / "calls.json"
    plain = hotshape("capture", "--no-profile", "-o", calls, *program)
    device, plans = gpu.scenario(plans_with_the_same_bits, calls=str(calls))
    subjects = [entry.subject for entry in read_workload(calls).entries]
    folder = write_winners(
        tmp_path / "tuned", msgspec.convert(device, Device), dict(zip(subjects, plans, strict=True))
    )
    done = hotshape("run", folder, *program)
    assert done.stdout == plain.stdout and "Winners ran in 3 of 3" in done.stderr, done.stderr
    done = hotshape("run", folder, *program, env={"CUBLASLT_WORKSPACE_SIZE": 512})
    assert "Winners ran in 1 of 3" in done.stderr, done.stderr


RANGE_PROGRAM = """
import sys, torch
def operand(rows):
    return torch.randint(-1, 2, (rows, 1024), device="cuda").half()
w = operand(20011)  # misaligned, so that there is a winner at every count
for tokens in range(int(sys.argv[1]), 65, 2):
    x = operand(tokens)
    assert torch.equal((x @ w.T).cpu().float(), x.cpu().float() @ w.cpu().float().T)
"""


def test_a_range_serves_token_counts_that_the_capture_lacks(gpu, tmp_path):
    if not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    calls, tuned, proof = (tmp_path / name for name in ("calls.json", "tuned", "proof.json"))
    program = ["--", sys.executable, "-c", RANGE_PROGRAM]
    assert hotshape("capture", "-o", calls, *program, 18).returncode == 0
    assert hotshape("tune", calls, "--budget", "12s", "--out", tuned).returncode == 0
    done = hotshape("run", tuned, "--check", "--report", proof, *program, 19)
    assert done.returncode == 0, done.stderr
    rows = json.loads(proof.read_text())["problems"]
    assert sum(row["hits"] for row in rows) >= 12, done.stderr
    assert any(row["checked"] for row in rows)
    assert not any(row["disagreed"] for row in rows)
