"""What differs between PyTorch's builds for CUDA and for ROCm."""

from collections.abc import Mapping
from typing import Protocol

from hotshape.records.device import Device
from hotshape.records.problem import Problem
from hotshape.records.result import Result, TaskResult
from hotshape.records.space import Candidate


class TorchBuild(Protocol):
    oldest_version: tuple[int, int]  # that reads our rows
    usual_workspace_bytes: int  # the most that a solution may need while no variable is set

    def validators(self, device: Device) -> Mapping[str, str]:
        """The values that a PyTorch has on the GPU and the library that were tuned."""

    def solution(self, candidate: Candidate) -> str | None:
        """Its name in a row. None unless it is a single call of the library."""

    def obstacles(self, table: Result) -> Mapping[str, str]:
        """By key, why this build can have no row for a problem's winner."""

    def risk(self, row: TaskResult, problem: Problem) -> str | None:
        """How the row's winner can misfit a call with the same operator and signature, if it can."""

    def workspace_bytes(self, row: TaskResult, device: Device) -> int:
        """The most that the row's winner needs."""

    def variables(self, workspace_bytes: int) -> list[str]:
        """That give a solution so much. They never lower a workspace, which other rows may count on."""
