"""TunableOp's results file on CUDA."""

import functools

from hotshape.backends.cuda.gemm.algorithm import FAMILY, Algorithm
from hotshape.backends.tunableop import results_file
from hotshape.records.device import Device
from hotshape.records.dtypes import is_fp8, size_bytes
from hotshape.records.problem import Problem
from hotshape.records.result import Result, TaskResult
from hotshape.records.space import Candidate

_NAME = (
    "Gemm_Cublaslt_id_{id}_tile_{tile}_stages_{stages}_splitk_{split_k}_red_{reduction}_swizzle_{swizzle}"
    "_custom_{custom}_inner_{inner_shape}_cluster_{cluster}"
)
_CHUNK_KIB, _DEFAULT_CHUNKS = 4096, 8  # PyTorch's largest default is CUBLAS_WORKSPACE_CONFIG=:4096:8


class CudaBuild:
    oldest_version = (2, 14)
    usual_workspace_bytes = 2**20

    def validators(self, device: Device) -> dict[str, str]:
        model = f"{device.details.get('compute_capability')}:{device.model}"
        return {"CUBLASLT_VERSION": device.versions["cublaslt"], "CUDA_DEVICE": model}

    def solution(self, candidate: Candidate) -> str | None:
        if candidate.family != FAMILY:
            return None
        return _NAME.format(**Algorithm.from_candidate(candidate)._asdict())

    def obstacles(self, table: Result) -> dict[str, str]:
        in_fp8 = (row.key for row in table.gemm_rows if is_fp8(row.gemm.problem.a_type))
        return dict.fromkeys(in_fp8, "on CUDA, TunableOp runs only the default for FP8")

    def risk(self, row: TaskResult, problem: Problem) -> str | None:
        assert row.winner
        (step,) = row.winner.plan["steps"]
        if step["alignment"] > size_bytes(problem.a_type):
            return f"it needs pointers on {step['alignment']} bytes, which a slice of a tensor may lack"
        if row.winner.plan["scratch_bytes"]:
            return "it needs workspace, which the program may have made smaller"
        if step["algorithm"]["split_k"] != 1:
            return "it splits K, which the program may have ruled out"
        if problem.bias_type:
            return "its row also serves calls with another activation"
        if problem.a_type == "f16":  # torch.backends.cuda.matmul.allow_fp16_accumulation
            return "its row also serves calls that accumulate in f16"
        return None

    def workspace_bytes(self, row: TaskResult, device: Device) -> int:
        assert row.winner
        return int(row.winner.plan["scratch_bytes"])

    def variables(self, workspace_bytes: int) -> list[str]:
        # PyTorch caps cuBLASLt's workspace at that of cuBLAS, so both are set.
        chunks = max(_DEFAULT_CHUNKS, -(-workspace_bytes // (_CHUNK_KIB * 1024)))
        return [
            f"CUBLASLT_WORKSPACE_SIZE={_CHUNK_KIB * chunks}",
            f"CUBLAS_WORKSPACE_CONFIG=:{_CHUNK_KIB}:{chunks}",
        ]


export = functools.partial(results_file.export, CudaBuild())
