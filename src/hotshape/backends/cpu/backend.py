"""Times the template and NumPy on one pinned core, on operands evicted from the caches."""

import ctypes
import os
import secrets
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import threadpoolctl

from hotshape.backends.cpu import discovery, space
from hotshape.backends.cpu.kernel import CpuKernel, build_native, plain_product, template_digest
from hotshape.backends.cpu.numpy_table import NumpyTable
from hotshape.engine.measure.bench import Bench, BenchBackend
from hotshape.engine.measure.host_check import Array, HostCall, HostCheck, matrix_view, numpy_type, transposed
from hotshape.engine.measure.probes import verify_gemm
from hotshape.engine.measure.watch import Watch
from hotshape.records.device import Device, Roofline
from hotshape.records.dtypes import size_bytes
from hotshape.records.job import Batch, Survey
from hotshape.records.problem import Matrix, Problem
from hotshape.records.space import DEFAULT, Candidate
from hotshape.records.subject import Gemm
from hotshape.records.task import Task
from hotshape.records.trial import CandidateError, Drift, Outcome, Trial, Verification
from hotshape.support.compiler import CompileError, compiler_version

_SLOTS = 4
_ROTATION_BYTES = 64 * 2**20  # beyond this, operands get no second copy
# Verification holds the operands, their squares and the reference in f64.
_VERIFY_MEMORY_FACTOR = 12
_VERIFY_BYTES_PER_S = 6e7
_SAME_BITS_OUTPUTS = 1000  # at least: on a few, two orders of summation may agree by chance


class CpuBackend(BenchBackend):
    screen_sample_us = 300.0
    confirm_sample_us = 1000.0
    patience_s = 3.0

    def __init__(self, device: str, same_bits: bool = False) -> None:
        super().__init__()
        self.same_bits = same_bits
        core = discovery.cores()[int(device.partition(":")[2])]
        os.sched_setaffinity(0, {core})
        self._evict = build_native("evict", Path(__file__).with_name("evict.c")).hs_evict
        self._evict.argtypes = [ctypes.c_void_p, ctypes.c_int64]
        self._memory: dict[tuple[str, str], Array] = {}
        self.dispatch_us: float | None = None  # measured with the first kernel that is built
        self._warned = False
        pools: list[dict[str, Any]] = threadpoolctl.threadpool_info()
        blas = next((pool for pool in pools if pool["user_api"] == "blas"), {})
        self.device = Device(
            id=device,
            backend="cpu",
            model=discovery.processor_model(),
            versions={
                "numpy": np.__version__,
                "blas": " ".join(
                    str(blas[key]) for key in ("internal_api", "version", "architecture") if key in blas
                ),
                "compiler": compiler_version(),
                "template": template_digest(),
                "vector_bytes": str(space.vector_unit()[0]),
                "method": "2",
                **({"same_bits": "true"} if same_bits else {}),
            },
            details={"core": core, "threads": blas.get("num_threads", 1)},
            roofline=_roofline(),
        )

    def open(self, task: Task, watch: Watch) -> Bench:
        if not isinstance(task.subject, Gemm):
            raise CandidateError(Outcome.UNSUPPORTED, "it is no GEMM")
        problem = task.subject.problem
        if reason := _objection(problem):
            raise CandidateError(Outcome.UNSUPPORTED, reason)
        if not problem.beta_zero or problem.bias_type or problem.activation != "none":
            watch.notice(
                "The cpu back end times and deploys the product alone, without beta, bias or activation."
            )
        return _CpuBench(self, task, plain_product(problem))

    def screen(self, batches: Sequence[Batch], watch: Watch) -> Iterator[Trial | Drift]:
        """Says so if the compiler refuses the template, which would otherwise look like a lack of gain."""
        for record in super().screen(batches, watch):
            if isinstance(record, Trial) and record.outcome is Outcome.BUILD_FAILED and not self._warned:
                self._warned = True
                watch.notice(f"Some kernels cannot be built; set CC to another compiler ({record.reason}).")
            yield record

    def copies(self, role: str, matrix: Matrix, count: int, slot: int) -> Array:
        """`count` copies of an operand, as (copy, batch, rows, columns), out of every cache."""
        size = size_bytes(matrix.dtype)
        step = -(-matrix.extent_bytes // 64) * 64 // size
        slots = max(1, min(_SLOTS, _ROTATION_BYTES // (count * step * size)))
        memory = self._memory.get((role, matrix.dtype))
        if memory is None or len(memory) < slots * count * step:
            memory = np.random.default_rng(0).random(slots * count * step, numpy_type(matrix.dtype))
            memory -= 0.5
            self._memory[role, matrix.dtype] = memory
        first = matrix_view(memory[slot % slots * count * step :], matrix)
        self._evict(first.ctypes.data, count * step * size)
        return np.lib.stride_tricks.as_strided(first, (count, *first.shape), (step * size, *first.strides))


class _CpuBench(Bench):
    description = "numpy.matmul"

    def __init__(self, backend: CpuBackend, task: Task, problem: Problem) -> None:
        self._backend = backend
        self._task = task
        self._problem = problem
        self._kernels: dict[Candidate, CpuKernel] = {}
        self._warm: set[Candidate] = set()
        self.verify_s = (
            0.002 + problem.data_bytes / _VERIFY_BYTES_PER_S + 12e-6 * backend.device.floor_us(task)
        )

    def survey(self) -> Survey:
        return Survey(self._task.key, space.families(self._problem))

    def compiles(self, candidate: Candidate) -> bool:
        return candidate != DEFAULT and candidate not in self._kernels

    def build_ahead(self, candidate: Candidate) -> None:
        CpuKernel(self._problem, candidate.family, candidate.values)

    def build(self, candidate: Candidate) -> None:
        if candidate != DEFAULT and candidate not in self._kernels:
            try:
                self._kernels[candidate] = CpuKernel(self._problem, candidate.family, candidate.values)
            except CompileError as error:
                raise CandidateError(Outcome.BUILD_FAILED, str(error)) from error
            except ValueError as error:
                raise CandidateError(Outcome.UNSUPPORTED, str(error)) from error
            if self._backend.dispatch_us is None:
                self._backend.dispatch_us = _dispatch_us(self._problem.a_type, candidate)

    def time(self, candidate: Candidate, launches: int, slot: int, regime: str) -> float:
        if candidate not in self._warm:
            self._require_same_bits(candidate)
        # A first call pages code and scratch in, which shows only beside a short call.
        if candidate not in self._warm and self._backend.device.floor_us(self._task) < 20_000:
            self._time(candidate, 1, slot)
        self._warm.add(candidate)
        dispatch_us = 0.0 if candidate == DEFAULT else self._backend.dispatch_us or 0.0
        return self._time(candidate, launches, slot) + dispatch_us

    def verify(self, candidate: Candidate) -> Verification:
        def launch(call: HostCall) -> None:
            self._multiply(candidate, call.a, call.b, call.d)
            np.multiply(call.d, call.alpha, out=call.d)

        self._require_same_bits(candidate)
        return verify_gemm(self._problem, HostCheck(self._problem, launch, secrets.randbits(32)))

    def plan(self, candidate: Candidate) -> dict[str, Any]:
        return {"backend": "cpu", "template": template_digest()}

    def _multiply(self, candidate: Candidate, a: Array, b: Array, d: Array) -> None:
        if candidate == DEFAULT:
            np.matmul(*self._numpy_operands(a, b), out=d.swapaxes(-1, -2))
        else:
            self._kernels[candidate](a.ctypes.data, b.ctypes.data, d.ctypes.data)

    def _require_same_bits(self, candidate: Candidate) -> None:
        """Asked before a candidate is first timed, so that the search spends nothing on the others."""
        if not self._backend.same_bits or candidate == DEFAULT:
            return
        problem, rng = self._problem, np.random.default_rng()
        for _ in range(-(-_SAME_BITS_OUTPUTS // (problem.m * problem.n * problem.batch))):
            a, b, ours, numpys = (
                matrix_view(rng.standard_normal(matrix.extent, numpy_type(matrix.dtype)), matrix)
                for matrix in (problem.a, problem.b, problem.d, problem.d)
            )
            self._multiply(candidate, a, b, ours)
            self._multiply(DEFAULT, a, b, numpys)
            if ours.tobytes() != numpys.tobytes():
                raise CandidateError(Outcome.UNSUPPORTED, "its bits differ from NumPy's (--same-bits)")

    def _numpy_operands(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Row-major NumPy computes the transposed product, with the operands exchanged."""
        left, right = transposed(b, self._problem.trans_b), transposed(a, self._problem.trans_a)
        return left.swapaxes(-1, -2), right.swapaxes(-1, -2)

    def _time(self, candidate: Candidate, launches: int, slot: int) -> float:
        matrices = {"a": self._problem.a, "b": self._problem.b, "d": self._problem.d}
        a, b, d = (self._backend.copies(role, matrix, launches, slot) for role, matrix in matrices.items())
        # One call covers all the launches, so that neither side pays for Python between them.
        if candidate == DEFAULT:
            left, right = self._numpy_operands(a, b)
            out = d.swapaxes(-1, -2)
            started = time.perf_counter_ns()
            np.matmul(left, right, out=out)
        else:
            steps = (ctypes.c_int64 * 3)(*(array.strides[0] // array.itemsize for array in (a, b, d)))
            arguments = (a.ctypes.data, b.ctypes.data, d.ctypes.data, launches, steps)
            each = self._kernels[candidate].each
            started = time.perf_counter_ns()
            each(*arguments)
        return (time.perf_counter_ns() - started) / 1e3 / launches


def _dispatch_us(dtype: str, candidate: Candidate) -> float:
    """What a call through `load` costs beyond one of `numpy.matmul`. A winner has to make up for it."""
    problem, one = Problem.of(1, 1, 1, dtype, trans_a="T"), np.ones((1, 1), numpy_type(dtype))
    table = NumpyTable({problem: CpuKernel(problem, candidate.family, candidate.values)})

    def call_us(matmul: Callable[[Array, Array], Array]) -> float:
        return min(timeit.repeat(lambda: matmul(one, one), number=20, repeat=20)) / 20 * 1e6

    return max(0.0, call_us(table.matmul) - call_us(np.matmul))


def _objection(problem: Problem) -> str | None:
    if problem.unknown:
        return problem.not_understood
    types = {problem.a_type, problem.b_type, problem.d_type, problem.compute_type}
    scaled = problem.scale_a != "none" or problem.scale_b != "none" or problem.scale_c or problem.scale_d
    if types not in ({"f32"}, {"f64"}) or scaled or problem.swizzle_a or problem.swizzle_b:
        return "the cpu back end runs plain f32 and f64 only; --cast f32 tunes the same shapes in that type"
    needed = _VERIFY_MEMORY_FACTOR * sum(matrix.extent_bytes for matrix in (problem.a, problem.b, problem.d))
    if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        return f"verifying it would take {needed / 2**30:.0f} GiB, more than this machine's memory"
    return None


def _roofline() -> Roofline:
    """From what BLAS reaches on this core, with room above it."""
    square, wide = np.ones((384, 384), np.float32), np.ones((1024, 4096), np.float32)

    def best_s(left: Array, right: Array) -> float:
        times = []
        for _ in range(4):
            started = time.perf_counter()
            np.matmul(left, right)
            times.append(time.perf_counter() - started)
        return min(times)

    flops_per_s = 1.2 * 2 * 384**3 / best_s(square, square)
    return Roofline(1.2 * wide.nbytes / best_s(wide, wide[0]), {"f32": flops_per_s, "f64": flops_per_s / 2})
