"""A user's script, with no `__main__` guard. Tests run it in several ways, and mypy checks its types."""

from typing import TYPE_CHECKING, assert_type

import numpy as np

import hotshape

if TYPE_CHECKING:
    hotshape.tunes("calls.log", "tuned")  # type: ignore[attr-defined]
    hotshape.tune("calls.log", "tuned", seed="1")  # type: ignore[arg-type]
    assert_type(hotshape.capture(["python", "serve.py"], "calls.json").workload, hotshape.Workload | None)
    assert_type(hotshape.run("tuned", ["python", "serve.py"], check=True).status, int)

print("started")
workload = assert_type(hotshape.read_workload(shapes="8x2x8", dtype="f32"), hotshape.Workload)
result = assert_type(hotshape.tune(workload, "tuned", backend="cpu", progress=True), hotshape.Result)
(row,) = result.problems
print(row.label, row.verified and assert_type(row.trials, int) > 0)

table = hotshape.load("tuned")
product = table.matmul(np.ones((2, 8), np.float32), np.ones((8, 8), np.float32).T)
print(product.sum(), assert_type(table.hits + table.misses, int))
