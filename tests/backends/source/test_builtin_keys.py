"""Stored timings are found by task key, and a built-in tuner's keys depend on its file's syntax tree."""

import hashlib

import pytest

from hotshape.backends.source.cases import tasks_for
from hotshape.backends.source.code import Code
from hotshape.backends.source.tuners import find_tuners, load

# Of all the cases' keys, as release 0.1.0 computes them.
RELEASED = [
    ("device_merge", "nvcc", "25e884b9096093d8"),
    ("device_merge", "hipcc", "0ef1f5df1da9975b"),
    ("device_radix_sort", "nvcc", "8d727be681117667"),
    ("device_reduce", "nvcc", "b92e7b1a95d6f117"),
    ("device_scan", "nvcc", "cff0027b70f8c2ba"),
]


@pytest.mark.parametrize(("name", "language", "expected"), RELEASED)
def test_task_keys_are_those_of_release_0_1_0(name, language, expected):
    file = find_tuners([])[name]
    [kernel] = [kernel for kernel in load(file) if kernel.language == language]
    tasks = tasks_for(name, Code(kernel, file), list(kernel.cases), list(kernel.cases))
    assert hashlib.sha256(" ".join(task.key for task in tasks).encode()).hexdigest()[:16] == expected
