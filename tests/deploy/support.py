"""Runs of a simulated GPU that end as `tune` does."""

from msgspec.structs import replace

from hotshape.backends.cuda.gemm.algorithm import Algorithm
from hotshape.backends.cuda.gemm.plans import library_step
from hotshape.deploy.carry_over import earlier_tables, publish_run
from hotshape.store.database import Store
from tests.engine.ranges.support import Gpu, tune


def gpu(*arguments, model="simulated", families=None, wrong=(), **versions):
    made = Gpu(*arguments, wrong=wrong, step=library_step(Algorithm(21), alignment=16))
    versions = {"cublaslt": "130100", "sm_count": "4", **versions}
    made.device = replace(made.device, model=model, versions=versions, families=families or {})
    return made


def tuned(tasks, folder, device, **settings):
    """The run's own result."""
    result = tune(tasks, folder, device, **settings)
    with Store(folder) as store:
        return publish_run(store, result, earlier_tables(folder), settings.get("min_gain_percent", 1) / 100)[
            0
        ]


def deployed(result):
    """The token counts that have a winner."""
    return [row.problem["n"] for row in result.problems if row.winner]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
