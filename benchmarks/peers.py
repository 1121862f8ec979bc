"""Compile max-autotune's kernels in other processes while this one times, which spares a rented card.

They fill Inductor's cache, where `max_autotune` finds its choice. Only one measures at a time, but the
others still make their operands and launch once.
"""

import contextlib
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed

from benchmarks import turns


def max_autotune(function):
    import torch

    torch.compiler.reset()
    return torch.compile(function, mode="max-autotune-no-cudagraphs", dynamic=False)


class Turn(contextlib.ContextDecorator):
    """On the GPU. It may be nested."""

    def __init__(self, lock):
        self._lock, self._held = lock, []

    def __enter__(self):
        self._held.append(os.dup(self._held[0]) if self._held else turns.take(self._lock))

    def __exit__(self, *error):
        os.close(self._held.pop())


def _measure_in_turns(lock):
    os.nice(19)
    from torch._inductor.runtime.benchmarking import benchmarker
    from torch._inductor.select_algorithm import AlgorithmSelectorCache

    turn = Turn(lock)
    benchmarker.benchmark_gpu = turn(benchmarker.benchmark_gpu)
    # All of a kernel's choices in one turn, so that they meet the same clock.
    AlgorithmSelectorCache.benchmark_choices = staticmethod(turn(AlgorithmSelectorCache.benchmark_choices))


@contextlib.contextmanager
def side_by_side(wanted):
    """The compiling processes, if they are wanted, and the turn that this one must take to time anything."""
    if not wanted:
        yield None, contextlib.nullcontext()
        return
    # With more threads Inductor compiles in a pool, and then once more while it holds the GPU.
    os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1", TURN_OF="peers")
    count, spawning = max(1, len(os.sched_getaffinity(0)) - 2), multiprocessing.get_context("spawn")
    with (
        tempfile.NamedTemporaryFile() as lock,
        ProcessPoolExecutor(count, spawning, _measure_in_turns, (lock.name,)) as pool,
    ):
        for _ in range(count):
            pool.submit(int)  # which starts one, so that it has imported PyTorch when it is needed
        yield pool, Turn(lock.name)


def as_compiled(pool, compile_ahead, items):
    """The items, each once the pool has compiled it. Without a pool, in their order."""
    if not pool:
        return items
    jobs = {pool.submit(compile_ahead, item): item for item in items}
    return map(jobs.get, as_completed(jobs))
