"""With `same_bits`, only a kernel whose output equals NumPy's bit for bit is timed or verified."""

import os

import pytest

from hotshape.backends.cpu.backend import CpuBackend
from hotshape.backends.cpu.discovery import worker_spec
from hotshape.backends.options import BackendOptions
from hotshape.engine.measure.backend import COLD
from hotshape.records.problem import Problem
from hotshape.records.space import Candidate
from hotshape.records.subject import Gemm
from hotshape.records.task import Task
from hotshape.records.trial import CandidateError
from tests.backends.cpu.test_load import PARAMS

CANDIDATE = Candidate.of("outer", PARAMS)  # it sums k in blocks of 16


def bench(k, same_bits):
    cores = os.sched_getaffinity(0)
    backend = CpuBackend("cpu:0", **worker_spec("cpu:0", BackendOptions(same_bits=same_bits)).options)
    os.sched_setaffinity(0, cores)
    assert backend.device.versions.get("same_bits") == ("true" if same_bits else None)
    opened = backend.open(Task.of(Gemm(Problem.of(37, 5, k, "f32", trans_a="T"))), watch=None)
    opened.build(CANDIDATE)
    return opened


def test_another_order_of_summation_is_refused_only_on_request():
    assert bench(700, same_bits=False).verify(CANDIDATE).passed
    strict = bench(700, same_bits=True)
    with pytest.raises(CandidateError, match="bits differ"):
        strict.verify(CANDIDATE)
    with pytest.raises(CandidateError, match="bits differ"):
        strict.time(CANDIDATE, 1, 0, COLD)


def test_a_product_without_a_sum_has_the_same_bits():
    assert bench(1, same_bits=True).verify(CANDIDATE).passed
