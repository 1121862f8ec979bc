"""The profiler traces few of a cycle's turns, and still counts every launch."""

import ctypes
import importlib.util
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import hotshape
from hotshape.backends.cuda import runtime

GRAPHS = range(1, 10)  # other numbers are kernels
TICK = 0


@pytest.fixture
def sampled(tmp_path):
    source = Path(runtime.__file__).with_name("preload") / "sampling.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "sampling.so"], check=True)
    library = ctypes.CDLL(tmp_path / "sampling.so")

    def run(launches, first_id=1):
        """The launches that the events stand for, and how many were traced."""
        counted, waiting, last_traced, spoilt, traced = Counter(), [], {}, set(), 0
        for place, what in enumerate([*launches, TICK]):
            number = ctypes.c_uint32(first_id + 3 * place)  # other calls take ids too
            if what == TICK:
                library.hs_sampling_tick(place == len(launches))
            elif library.hs_sampling_traces(ctypes.c_uint64(what), what in GRAPHS, number):
                waiting.append((number, what))
                last_traced[what], traced = number.value, traced + 1
            elif what in GRAPHS:
                spoilt.add(last_traced[what])
            while waiting and library.hs_sampling_weigh(waiting[0][0], weight := (ctypes.c_uint32 * 2)()):
                number, what = waiting.pop(0)
                if weight[0]:
                    counted[what, number.value] = weight[0]
        assert not waiting and not spoilt & {number for _, number in counted}
        return Counter(what for what, _ in counted.elements()), traced

    return run


@pytest.mark.parametrize("cycle", [[1], [20, 1, 21, 21], [1, 20, 2, 20, 3]])
def test_few_turns_of_a_cycle_are_traced(sampled, cycle):
    launches = (cycle * 2000)[:-1]
    counted, traced = sampled(launches, first_id=2**32 - 3000)
    assert counted == Counter(launches) and traced < 0.03 * len(launches)


def test_launches_without_a_graph_are_all_traced(sampled):
    assert sampled([20, 21] * 500)[1] == 1000


def test_a_server_that_changes_its_graphs_at_any_moment_is_counted_exactly(sampled):
    rng, launches = random.Random(0), []
    for _ in range(600):
        cycle = rng.choices([*GRAPHS, 20, 21, 22], k=rng.randint(1, 6))
        launches += (cycle * 200)[: rng.randint(1, rng.choice([80, 400]))]
    for _ in range(1000):
        launches.insert(rng.randrange(len(launches)), TICK)
    counted, traced = sampled(launches)
    assert counted == Counter(filter(None, launches)) and traced < 0.7 * len(launches)


PROGRAM = """
import sys, torch
x, small, large = (torch.randn(rows, 4096, device="cuda").bfloat16() for rows in (16, 4096, 16384))
x @ small.T, x @ large.T
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    for _ in range(20):
        (x @ small.T).neg_().abs_().exp_().sin_().cos_().relu_()
for _ in range(3000):
    graph.replay()
    x @ large.T
    if sys.argv[1] == "waits":
        torch.cuda.synchronize()
torch.cuda.synchronize()
"""


@pytest.mark.gpu
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
@pytest.mark.parametrize("host", ["waits", "runs ahead"])
def test_on_a_gpu_every_replay_counts_and_no_spoilt_record_does(gpu, tmp_path, host):
    workload = hotshape.capture([sys.executable, "-c", PROGRAM, host], tmp_path / "calls.json").workload
    small, large = (
        workload.profile.problems[entry.subject.call_key]
        for entry in sorted(workload.entries, key=lambda entry: entry.problem.m)
    )
    print(small, large, workload.profile)
    assert (small.calls, large.calls) == (pytest.approx(60_000, abs=25), pytest.approx(3000, abs=2))
    # A spoilt record would give a graph's kernel the time of many replays.
    assert small.total_us / small.calls < large.total_us / large.calls
    assert sum(kernel.total_us for kernel in workload.profile.other) < 2 * small.total_us
