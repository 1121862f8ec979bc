"""The pool that every back end compiles in."""

import threading

import pytest

from hotshape.engine.measure.compile_pool import CompilePool


@pytest.fixture
def busy_pool():
    pool, begun, release = CompilePool(1), threading.Event(), threading.Event()
    pool.start(["slow"], lambda: (begun.set(), release.wait(60)))
    begun.wait(60)
    yield pool
    release.set()


def test_a_build_that_is_needed_now_runs_at_once_and_only_once(busy_pool):
    runs = []
    for _ in range(2):
        busy_pool.start(["a", "b"], lambda: runs.append(1) or "binary")
    assert [busy_pool.result("a"), busy_pool.result("b"), runs] == ["binary", "binary", [1]]
    assert not busy_pool["slow"].done()


def test_a_failure_reaches_everyone_who_asks(busy_pool):
    busy_pool.start(["a"], lambda: 1 / 0)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            busy_pool.result("a")


def test_a_cancelled_build_can_be_asked_for_again(busy_pool):
    busy_pool.start(["a"], lambda: "first")
    busy_pool.keep_running()
    assert "slow" in busy_pool and "a" not in busy_pool
    busy_pool.start(["a"], lambda: "second")
    assert busy_pool.result("a") == "second"
