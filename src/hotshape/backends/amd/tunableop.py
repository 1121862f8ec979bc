"""TunableOp's results file on ROCm."""

import functools

from hotshape.backends.amd.hipblaslt.entries import by_entry, settled_winner
from hotshape.backends.tunableop import results_file
from hotshape.records.device import Device
from hotshape.records.problem import Problem
from hotshape.records.result import Result, TaskResult
from hotshape.records.space import Candidate


class RocmBuild:
    oldest_version = (2, 9)  # earlier signatures have no leading dimensions
    usual_workspace_bytes = 76 * 2**20 - 1  # PyTorch refuses a solution that needs all of its workspace

    def validators(self, device: Device) -> dict[str, str]:
        library = f"{device.versions['hipblaslt']}-{device.versions['revision']}"
        return {"HIPBLASLT_VERSION": library, "GCN_ARCH_NAME": device.versions["architecture"]}

    def solution(self, candidate: Candidate) -> str | None:
        return f"Gemm_Hipblaslt_{candidate.values['index']}" if "index" in candidate.values else None

    def obstacles(self, table: Result) -> dict[str, str]:
        entries = by_entry(table).values()
        unsettled = (row.key for members in entries if not settled_winner(table, members) for row in members)
        return dict.fromkeys(unsettled, "its winner did not pass on all calls of the same sizes")

    def risk(self, row: TaskResult, problem: Problem) -> str:
        return "hipBLASLt does not say which workspace, betas, strides and activations its solution takes"

    def workspace_bytes(self, row: TaskResult, device: Device) -> int:
        """All that it was offered."""
        offered = row.gemm.origin.workspace_bytes
        return int(device.versions["workspace_bytes"]) if offered is None else offered

    def variables(self, workspace_bytes: int) -> list[str]:
        # PyTorch reads the second only where the first is unset.
        return [f"{name}_WORKSPACE_SIZE={workspace_bytes // 1024 + 1}" for name in ("CUBLASLT", "HIPBLASLT")]


export = functools.partial(results_file.export, RocmBuild())
