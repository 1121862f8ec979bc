"""Output that a kernel leaves unwritten shows, even where the array already held the right values."""

import contextlib
import ctypes
import shutil
import sqlite3
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from hotshape import Case, export_kernels
from hotshape.backends.source.definition import INT128
from hotshape.backends.source.measuring.case_data import make_case_data
from hotshape.backends.source.measuring.host_executor import HostExecutor
from hotshape.backends.source.measuring.operands import Operands
from hotshape.store.result_files import read_results
from tests.backends.source.support import problems, tune
from tests.support.cli import hotshape

# What hotshape 0.1.0 made of tuning_unwritten.py: V=2, which never writes the zeros, won as verified.
RELEASED = Path(__file__).with_name("unwritten_0_1_0")
X = np.array([3, -1, 0, 1, -4, 2, 0, 5] * 4)


def checker(arguments, reference, default):
    """Checks a kernel that is written in NumPy, and works on the arrays in place."""
    kernel = SimpleNamespace(arguments=lambda case, rng: arguments, reference=reference, tolerance=None)
    data = make_case_data(SimpleNamespace(kernel=kernel, file=Path(__file__)), Case())
    operands = Operands(HostExecutor(0), data, None)
    live = {
        name: np.frombuffer(
            (ctypes.c_char * array.nbytes).from_address(operands.values[name].value), array.dtype
        )
        for name, array in arguments.items()
    }
    operands.try_poisons(lambda: default(**live))
    assert operands.check(lambda: default(**live)).passed
    return lambda function: operands.check(lambda: function(**live))


def relu(x, y):
    y[: len(x)] = np.where(x > 0, x, 0)


def relu_without_zeros(x, y):
    y[: len(x)][x > 0] = x[x > 0]


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "c8", "i1", "u8", "?", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
)
@pytest.mark.parametrize("reference", [lambda x, y: {"y": x * (x > 0)}, lambda x, **_: {"y": x * (x > 0)}])
def test_zeros_that_are_left_out_show_in_every_type(dtype, reference):
    result = checker({"x": X, "y": np.zeros(X.size, dtype)}, reference, relu)(relu_without_zeros)
    assert not result.passed and "unwritten" in result.reason and "y[1] is" in result.reason


@pytest.mark.parametrize(
    "right",
    [
        np.zeros(1, "i4"),
        np.ones(4, "i4"),
        np.full(3, np.nan),
        np.full(3, -np.inf),
        1e30 * X,
        np.zeros(2, INT128),
    ],
)
def test_a_kernel_that_does_nothing_fails_on_an_output_that_was_already_right(right):
    check = checker({"y": right.copy()}, lambda **_: {"y": right}, lambda y: np.copyto(y, right))
    assert not check(lambda y: None).passed


@pytest.mark.parametrize("dtype", ["f4", "i4"])
@pytest.mark.parametrize("knows_the_rest", [True, False])
def test_a_part_may_be_left_alone_but_not_the_part_that_the_default_writes(dtype, knows_the_rest):
    rest = np.array([0, 7, 1, 9], dtype)

    def reference(x, y):
        return {"y": np.concatenate([x * (x > 0), y[len(x) :] if knows_the_rest else rest])}

    check = checker({"x": X, "y": np.concatenate([np.zeros(X.size, dtype), rest])}, reference, relu)
    assert not check(relu_without_zeros).passed


def test_zeros_that_are_left_out_show_where_one_array_holds_input_and_output():
    def reference(both):
        return {"both": np.concatenate([both[: X.size], np.maximum(both[: X.size], 0)])}

    arguments = {"both": np.concatenate([X, 0 * X]).astype("f4")}
    check = checker(arguments, reference, lambda both: relu(*np.split(both, 2)))
    assert not check(lambda both: relu_without_zeros(*np.split(both, 2))).passed


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_a_kernel_in_place_may_skip_what_does_not_change(dtype):
    check = checker({"y": X.astype(dtype)}, lambda y: {"y": np.maximum(y, 0)}, lambda y: relu(y, y))
    assert check(lambda y: np.putmask(y, y < 0, 0)).passed and not check(lambda y: None).passed


@pytest.mark.parametrize("dtype", ["f4", "i4"])
@pytest.mark.parametrize("reads_it", [True, False])
def test_a_kernel_may_accumulate_and_skip_what_adds_nothing(dtype, reads_it):
    def reference(x, y):
        return {"y": np.bincount(x, minlength=9) + (y if reads_it else 0)}

    check = checker({"x": abs(X), "y": np.zeros(9, dtype)}, reference, lambda x, y: np.add.at(y, x, 1))
    assert check(lambda x, y: np.add(y, np.bincount(x, minlength=9), out=y, casting="unsafe")).passed


@pytest.mark.parametrize("reads_it", [True, False])
def test_only_the_reference_can_allow_accumulating_where_the_default_overwrites(reads_it):
    def reference(x, y):
        return {"y": x + (y if reads_it else 0)}

    check = checker({"x": X, "y": np.zeros(X.size)}, reference, lambda x, y: np.copyto(y, x))
    assert check(lambda x, y: np.add(y, x, out=y)).passed == reads_it


def test_a_counter_keeps_its_start_while_the_output_that_it_indexes_is_poisoned():
    def compact(x, count, y, skipped=None):
        for value in x[x >= 0]:
            if value != skipped:
                y[count[0]] = value
            count[0] += 1

    def reference(x, **_):
        return {"count": (x >= 0).sum(), "y": np.concatenate([x[x >= 0], 0 * x[x < 0]])}

    check = checker({"x": X, "count": np.zeros(1, "i4"), "y": 0 * X}, reference, compact)
    assert not check(lambda **arrays: compact(**arrays, skipped=0)).passed


@pytest.mark.parametrize("parents", [[0, 1, 0, 2, 1, 4], [0, 0, 1, 3, 3], [1, 1, 0, 3]])
def test_poison_closes_no_loop_among_links(parents):
    loops = []

    def roots(parent):
        found = parent
        for _ in parent:
            found = parent[found]
        loops.append((parent[found] != found).any())
        return found

    arguments = {"parent": np.array(parents)}
    checker(
        arguments, lambda parent: {"parent": roots(parent)}, lambda parent: np.copyto(parent, roots(parent))
    )
    assert not any(loops)


@pytest.fixture
def released(tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "output")
    (folder / "unwritten").mkdir()
    (folder / "results.json").rename(folder / "unwritten" / "results.json")
    with contextlib.closing(sqlite3.connect(folder / "unwritten" / "store.sqlite")) as store:
        store.executescript((folder / "store.sql").read_text())
    return folder


def test_verify_finds_a_winner_of_the_weaker_check_wrong(released):
    done = hotshape("verify", released / "unwritten", "--tuner", released / "tuning_unwritten.py")
    assert done.returncode == 1 and "unwritten, or reads" in " ".join((done.stdout + done.stderr).split())
    assert "V = 2" not in export_kernels(released, released)[0].read_text()


def test_a_winner_of_the_weaker_check_is_checked_again_on_a_resume(released):
    warnings = []
    export_kernels(released, released / "before", warn=warnings.append)
    assert "unwritten; tune it again" in warnings[0]
    (problem,) = problems(tune(released, released))
    assert problem["winner"]["params"] == {"V": 1} and problem["failures"] == {"wrong": 1}
    assert [table.problems[0].winner.params for table in read_results(released / "unwritten").tables] == [
        {"V": 1}
    ]
