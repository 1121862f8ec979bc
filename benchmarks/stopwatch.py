"""A second opinion on GPU times: PyTorch's memory, random numbers, graphs and events, none of the tuner's.

A call's time is what it adds between two of PyTorch's own small kernels.
"""

import math
import random
import time

import numpy as np
import torch

from hotshape.backends.cuda.gemm.backend import CudaBackend
from hotshape.backends.cuda.gemm.operands import HeldCall, scale_vectors
from hotshape.engine.measure.backend import SUSTAINED
from hotshape.engine.measure.watch import Watch
from hotshape.records.space import DEFAULT, Candidate
from hotshape.records.subject import Gemm
from hotshape.records.task import Task

ROTATION_BYTES, FLUSH_BYTES = 300e6, 2**27
SETTLING_MS, TURN_MS = 100, 1000  # the power controller swings with a period of one second
TORCH_TYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f8e4m3": torch.float8_e4m3fn,
}


def open_backend(device):
    """The library that `device` was tuned with, putting no limits on the peers' algorithms."""
    from hotshape.backends.cuda.device.libraries import find_library

    torch.zeros(1, device="cuda")
    nvrtc = str(find_library("nvrtc", 99))
    backend = CudaBackend("cuda:0", device.details["library"], nvrtc, 2**28, allow_reduced_precision=True)
    backend.resources.library.context.buffer(
        "scratch", 2**28
    )  # so that it never moves under a captured graph
    return backend


class Stopwatch:
    """Times graphs that each make one call on every set of `operands`."""

    def __init__(self, operands, runs_hot):
        self.operands, self._runs_hot = operands, runs_hot
        self._counter = torch.zeros(2**14, device="cuda")
        self._cold = torch.zeros(FLUSH_BYTES // 4, device="cuda")
        self._spacers_alone = self.graph(lambda *operands: None)

    def graph(self, launch):
        """`launch` takes one set of operands."""
        for operands in self.operands[:2]:
            launch(*operands)
        self._counter += 1
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            for operands in self.operands:
                launch(*operands)
                self._counter += 1
            graph.capture_end()
        return graph

    def time(self, graphs):
        """µs a call for each graph."""
        if self._runs_hot:
            return self._in_long_turns(graphs, [*graphs, *reversed(graphs)])
        return self._in_short_turns(graphs, rounds=101)

    def _in_long_turns(self, graphs, order):
        """Each graph runs alone at the power limit, so that it pays in clock speed for what it draws."""

        def replay_ms(graph, count):
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            for _ in range(count):
                graph.replay()
            stop.record()
            stop.synchronize()
            return start.elapsed_time(stop) / count

        spacers_ms, samples = replay_ms(self._spacers_alone, 100), {name: [] for name in graphs}
        for name in order:
            ms = replay_ms(graphs[name], 2)
            for span_ms in (SETTLING_MS, TURN_MS):
                ms = replay_ms(graphs[name], math.ceil(span_ms / ms))
            samples[name].append((ms - spacers_ms) * 1e3 / len(self.operands))
        time.sleep(TURN_MS / 1e3)  # so that the next problem finds the card cool
        return {name: float(np.mean(each)) for name, each in samples.items()}

    def _in_short_turns(self, graphs, rounds):
        """Interleaved rounds in random order.

        The power limit moves the clock by a tenth within milliseconds, so each graph is set against the
        first within a round. Medians taken apart could each fall on another side of such a step.
        """
        graphs = graphs | {None: self._spacers_alone}
        samples = {name: [] for name in graphs}
        rng = random.Random(0)
        for _ in range(rounds):
            for name in rng.sample(list(graphs), len(graphs)):
                start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                graphs[name].replay()  # keeps the GPU busy while the timed replay is submitted
                self._cold.sum()  # or loads that spare the cache could find what another contender left there
                start.record()
                graphs[name].replay()
                stop.record()
                samples[name].append((start, stop))
        torch.cuda.synchronize()
        ms = {
            name: np.array([start.elapsed_time(stop) for start, stop in pairs])
            for name, pairs in samples.items()
        }
        spacers_ms = np.median(ms.pop(None))
        us = {name: (each - spacers_ms) * 1e3 / len(self.operands) for name, each in ms.items()}
        first = next(iter(us.values()))
        return {name: float(np.median(first) * np.median(each / first)) for name, each in us.items()}


def random_operands(problem):
    """A, B and D. The tensors hold the column-major matrices as rows."""
    matrices = problem.a, problem.b, problem.d
    return [torch.randn(m.cols, m.ld, device="cuda").to(TORCH_TYPES[m.dtype]) for m in matrices]


def random_scales(problem):
    return [0.5 + torch.rand(m.rows, device="cuda") for m in scale_vectors(problem) if m]


class Contest(Stopwatch):
    """Ways to compute one GEMM."""

    def __init__(self, backend, problem):
        self.problem = problem
        self._backend = backend
        self._bench = backend.open(Task.of(Gemm(problem)), Watch(print))
        copies = min(128, max(4, math.ceil(ROTATION_BYTES / problem.data_bytes)))
        self.scales = random_scales(problem)
        super().__init__([random_operands(problem) for _ in range(copies)], self._bench.runs_hot)

    def candidate_graph(self, candidate):
        self._bench.build(candidate)
        held = HeldCall(self._backend.resources.library.context, self.problem.scale_type, 1.0, 0.0)
        held.call.scale[: len(self.scales)] = [scales.data_ptr() for scales in self.scales]

        def launch(a, b, d):
            held.call.matrix[:] = a.data_ptr(), b.data_ptr(), d.data_ptr(), d.data_ptr()
            held.call.stream = torch.cuda.current_stream().cuda_stream
            self._bench.launch(candidate, held.call)

        return self.graph(launch)

    def winner_graph(self, winner):
        """The stored plan itself, as `hotshape run` would load it."""
        if not winner:
            return self.candidate_graph(DEFAULT)
        # A misaligned problem's default is too slow to heat the card, but its winner is not.
        self._runs_hot |= SUSTAINED in winner.other_regimes
        candidate = Candidate.of(winner.family, winner.params)
        self._bench.adopt(candidate, winner.plan)
        return self.candidate_graph(candidate)

    def best_of_heuristic(self):
        """The most that nvmath-python or TunableOp could find, on samples of its own, and the seconds that
        such a search takes. For a long GEMM the choice is better than they would make in that time.
        """
        started = time.monotonic()
        graphs = {choice: self.candidate_graph(choice) for choice in self._bench.heuristic_list()}
        times, search_s = self._in_short_turns(graphs, rounds=21), time.monotonic() - started
        if self._bench.runs_hot:
            times = self._in_long_turns(graphs, list(graphs))
        return graphs[min(times, key=times.get)], search_s
