"""Result folders with chosen winners, for testing deployment apart from tuning."""

from hotshape.records.result import Result, Status, TaskResult, Winner
from hotshape.records.subject import Gemm
from hotshape.store.result_files import write_results


def write_winners(folder, device, plans, other_regimes=None, **fields):
    rows = [
        TaskResult(
            subject=problem if isinstance(problem, Gemm) else Gemm(problem),
            key=str(index),
            label=problem.label,
            calls=1,
            status=Status.IMPROVED,
            winner=Winner(
                family="cublaslt",
                params={},
                plan=plan,
                device=device.id,
                rounds=8,
                other_regimes=other_regimes or {},
            ),
            **fields,
        )
        for index, (problem, plan) in enumerate(plans.items())
    ]
    folder.mkdir(exist_ok=True)
    write_results(
        folder,
        Result(
            devices=(device,), elapsed_s=1, budget_s=1, speedup=1, speedup_ci=(1, 1), problems=tuple(rows)
        ),
    )
    return folder
