"""A kernel that faults leaves the GPU's context useless, so the worker has to be replaced."""

import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from hotshape.backends.cuda.gemm import operands
from hotshape.backends.cuda.gemm.backend import CudaBackend
from hotshape.backends.options import BackendOptions
from hotshape.backends.registry import worker_specs
from hotshape.engine import session as engine
from hotshape.engine.workers.pool import LocalPool
from hotshape.records.problem import Problem
from hotshape.records.settings import Settings
from hotshape.records.space import DEFAULT, Candidate
from hotshape.records.subject import Gemm
from hotshape.records.task import Task
from hotshape.records.trial import Trial
from hotshape.store.database import Store
from tests.backends.cuda import machines

POISON = Candidate("poison")


class PoisonedBackend(CudaBackend):
    """Its first candidate writes to address 8."""

    def open(self, task, watch):
        bench, context = super().open(task, watch), self.resources.library.context
        survey, build, timed = bench.survey, bench.build, bench.time

        def time(candidate, *arguments):
            if candidate == POISON:
                operands.fill(context, operands.vector("f32", 64), 8, operands.Source(operands.Values.SIGN))
            return timed(DEFAULT if candidate == POISON else candidate, *arguments)

        bench.survey = lambda: replace(found := survey(), suggestions=(POISON, *found.suggestions))
        bench.build = lambda candidate: None if candidate == POISON else build(candidate)
        bench.time = time
        return bench


def tune_twice(cublaslt, folder):
    (spec,) = worker_specs("cuda", None, BackendOptions(cublas=cublaslt))
    spec = replace(spec, factory=f"{__name__}:PoisonedBackend")
    task = Task.of(Gemm(Problem.of(64, 16, 256, "bf16", trans_a="T")))
    for _ in range(2):
        with Store(Path(folder)) as store:
            settings = Settings(budget_s=600, max_trials=6, strategy="random_sample")
            result = engine.run([task], LocalPool([spec]), store, settings, started=time.monotonic())
            trials = [each for each in store.records(result.devices[0].key) if isinstance(each, Trial)]
    return result.problems[0].to_json(), [(t.candidate.family, t.outcome, t.reason) for t in trials]


@pytest.mark.parametrize("where", ["standin", pytest.param("real", marks=pytest.mark.gpu)])
def test_a_candidate_that_poisons_the_context_costs_only_itself(where, tmp_path):
    machine = getattr(machines, f"{where}_machine")()
    problem, trials = machine.scenario(tune_twice, folder=str(tmp_path))
    assert [trial[:2] for trial in trials if trial[1] == "crashed"] == [["poison", "crashed"]], trials
    assert trials[0][0] == "poison"
    assert sum(outcome == "ok" for _, outcome, _ in trials) >= 2
    assert problem["trials"] == 6
    assert problem["status"] in ("improved", "default_kept")
    assert problem["verified"]
