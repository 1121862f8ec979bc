"""Result folders made by hand."""

from hotshape.backends.cuda.gemm.algorithm import Algorithm
from hotshape.records.device import Device
from hotshape.records.result import Result, Status, TaskResult, Winner
from hotshape.records.subject import Gemm
from hotshape.records.task import Task
from hotshape.store.result_files import write_results

H100 = Device(
    id="cuda:0",
    backend="cuda",
    model="NVIDIA H100 80GB HBM3",
    versions={"cublaslt": "130100"},
    details={"compute_capability": "9.0"},
)


def candidate_fields(plan):
    if [step["kind"] for step in plan["steps"]] != ["cublaslt"]:
        return {"family": "other", "params": {}}
    return {"family": "cublaslt", "params": Algorithm(**plan["steps"][0]["algorithm"]).candidate.values}


def tuned(problem, plan=None, **fields):
    winner = plan and Winner(**candidate_fields(plan), plan=plan, device="cuda:0", rounds=8)
    return TaskResult(
        subject=Gemm(problem),
        key=Task.of(Gemm(problem)).key,
        label=problem.label,
        calls=1,
        status=Status.IMPROVED if plan else Status.DEFAULT_KEPT,
        default_us=20.0,
        tuned_us=12.5 if plan else 20.0,
        winner=winner,
        **{"verified": True, **fields},
    )


def save_result(folder, problems, device=H100):
    folder.mkdir()
    totals = {"elapsed_s": 1.0, "budget_s": 1.0, "speedup": 1.0, "speedup_ci": (1.0, 1.0)}
    write_results(folder, Result(devices=(device,), problems=tuple(problems), **totals))
    return folder
