"""From a row of results back to the call that it is about."""

import msgspec

from hotshape.result import TaskResult
from hotshape.task import Gemm


def gemm_of(result: TaskResult) -> Gemm:
    """Raises msgspec.ValidationError for a result that is not a GEMM's."""
    return msgspec.convert({"problem": result.problem, "origin": result.origin}, Gemm)
