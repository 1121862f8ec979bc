"""Tune the suite's aligned shapes with cuBLASLt alone, each with a prior that has not seen its weight.

scripts/learn_prior.py SPACES/h100-cublaslt --folds 4 -o FOLDS
python -m benchmarks.gpu_search FOLDS [--budget 30 --budget 60]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import msgspec

import hotshape
from hotshape.backends.cuda.gemm.backend import CudaBackend
from hotshape.backends.cuda.gemm.prior import Prior
from hotshape.backends.options import BackendOptions
from hotshape.backends.registry import worker_specs
from hotshape.engine import session as engine
from hotshape.engine.workers.pool import LocalPool
from hotshape.records.settings import Settings
from hotshape.records.subject import Gemm
from hotshape.records.task import Task
from hotshape.store.database import Store

SUITE = Path(__file__).with_name("suite.csv")
TARGETS = {30: 1.04, 60: 1.045}


class HeldOutBackend(CudaBackend):
    def __init__(self, device, folds, **options):
        super().__init__(device, **options)
        unseen = json.loads(Path(folds, "index.json").read_text())["unseen"]
        priors = {
            shape: prior
            for file, shapes in unseen.items()
            for prior in [Prior.load(Path(folds, file))]
            for shape in shapes
        }

        def promise(p, sm_count, columns):
            return priors[f"{p.trans_a}{p.trans_b}_m{p.m}_n{p.n}_k{p.k}"].promise(p, sm_count, columns)

        self.resources = self.resources._replace(promise=promise, generated=())


def tune(folds, budget_s):
    started = time.monotonic()
    problems = [entry.problem for entry in hotshape.read_workload(SUITE).entries]
    aligned = [p for p in problems if all(ld % 8 == 0 for ld in (p.lda, p.ldb, p.ldd))]
    # A geometric mean counts the shapes alike, so each gets the calls that fill about the same time.
    tasks = [Task.of(Gemm(p), round(1e4 / (2 + max(p.data_bytes / 3e6, p.flops / 8e8)))) for p in aligned]
    (spec,) = worker_specs("cuda", None, BackendOptions())
    options = spec.options | {"folds": str(folds)}
    spec = msgspec.structs.replace(spec, factory="benchmarks.gpu_search:HeldOutBackend", options=options)
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder)) as store:
        return engine.run(tasks, LocalPool([spec]), store, Settings(budget_s=budget_s), started=started)


def main():
    from benchmarks.gpu_workload import compare

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folds", type=Path)
    parser.add_argument("--budget", type=int, action="append", help="in seconds")
    arguments = parser.parse_args()
    results = {budget_s: tune(arguments.folds, budget_s) for budget_s in arguments.budget or TARGETS}
    for budget_s, result in results.items():
        compare(result, with_heuristic=False)  # `suite` times it on the same shapes
        trials = sum(row.trials for row in result.problems)
        print(
            f"{trials} trials in {result.elapsed_s:.1f} s on {result.devices[0].model};",
            f"target for the geometric mean: {TARGETS.get(budget_s)}",
        )


if __name__ == "__main__":
    main()
