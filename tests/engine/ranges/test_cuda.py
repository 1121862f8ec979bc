"""Token ranges through real workers, on the stand-in libraries, whose fast tile wins only up to n = 64."""

import time
from pathlib import Path

from hotshape.backends.options import BackendOptions
from hotshape.backends.registry import worker_specs
from hotshape.engine.session import Session
from hotshape.engine.workers.pool import LocalPool
from hotshape.records.problem import Problem
from hotshape.records.result import Result
from hotshape.records.settings import Settings
from hotshape.records.subject import Gemm
from hotshape.records.task import Task
from hotshape.store.database import Store
from tests.backends.cuda.machines import standin_machine
from tests.engine.ranges.support import spans, tune_in


def tune_counts(cublaslt, folder):
    specs = worker_specs("cuda", "cuda:0", BackendOptions(cublas=cublaslt))
    tasks = [Task.of(Gemm(Problem.of(48, n, 256, "bf16", trans_a="T"))) for n in range(33, 129)]
    pool, settings = LocalPool(specs), Settings(budget_s=300)
    with Store(Path(folder)) as store, Session(pool, store, settings, started=time.monotonic()) as session:
        return tune_in(session, tasks).to_json()


def test_the_fast_tile_serves_only_the_counts_where_it_wins(tmp_path):
    result = Result.from_json(standin_machine().scenario(tune_counts, folder=str(tmp_path)))
    assert [(span.low, span.high) for span in spans(result)] == [(33, 64)]
    served = [row for row in result.problems if row.winner]
    assert [row.problem["n"] for row in served] == list(range(33, 65))
    assert {row.winner.plan["scratch_bytes"] for row in served} == {8 * 2 * 48 * 64}
    assert all(row.verified != row.interpolated for row in served)
