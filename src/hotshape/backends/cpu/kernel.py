"""One instance of the C template, bound to a problem. The tuner and `hotshape.load` both call through it."""

import ctypes
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hotshape.backends.cpu.discovery import processor_features, processor_model
from hotshape.native.compiler import build_library, source_digest
from hotshape.problem import Problem

_TEMPLATE = Path(__file__).with_name("gemm.c")
_FLAGS = ("-O2", "-march=native", "-ffp-contract=fast")
_POINTER = ctypes.c_void_p


def template_digest() -> str:
    return source_digest([_TEMPLATE])


def build_native(name: str, source: Path, *definitions: str) -> ctypes.CDLL:
    target = " ".join([processor_model(), *processor_features()])
    return ctypes.CDLL(str(build_library(name, [source], [*_FLAGS, *definitions], target)))


@functools.cache
def _library(dtype: str, dot: bool, vector_bytes: int, tile_m: int, tile_n: int) -> ctypes.CDLL:
    real = {"f32": "float", "f64": "double"}[dtype]
    sizes = {"DOT": dot, "VECTOR_BYTES": vector_bytes, "TILE_M": tile_m, "TILE_N": tile_n}
    library = build_native("gemm", _TEMPLATE, f"-DREAL={real}", *(f"-D{k}={v:d}" for k, v in sizes.items()))
    library.hs_gemm.argtypes = [_POINTER] * 4
    library.hs_gemm_each.argtypes = [*[_POINTER] * 4, ctypes.c_int64, _POINTER]
    return library


class Kernel:
    """Raises CompileError if the compiler refuses it, and ValueError for parameters that make no sense."""

    def __init__(self, problem: Problem, family: str, params: Mapping[str, Any]) -> None:
        tile = [params[name] for name in ("vector_bytes", "tile_m", "tile_n")]
        blocks = [params["block_m"], params["block_k"]]
        if not all(isinstance(size, int) and size > 0 for size in (*tile, *blocks)):
            raise ValueError("tile and block sizes must be positive integers")
        if family not in ("dot", "outer") or (family == "dot" and problem.trans_a != "T"):
            raise ValueError(f"no {family} kernel fits this problem")
        self._library = _library(problem.a_type, family == "dot", *tile)
        a_steps = (1, problem.lda) if problem.trans_a == "N" else (problem.lda, 1)
        b_steps = (1, problem.ldb) if problem.trans_b == "N" else (problem.ldb, 1)
        self._call = (ctypes.c_int64 * 16)(
            *(problem.m, problem.n, problem.k, problem.batch, *a_steps, *b_steps, problem.ldd),
            *(problem.stride_a, problem.stride_b, problem.stride_d),
            *(*blocks, params.get("pack_a", False), params["prefetch"]),
        )

    def __call__(self, a: int, b: int, d: int) -> None:
        """The arguments are addresses."""
        if self._library.hs_gemm(self._call, a, b, d):
            raise MemoryError("no memory for the packed operands")

    def each(self, a: int, b: int, d: int, count: int, steps: "ctypes.Array[ctypes.c_int64]") -> None:
        if self._library.hs_gemm_each(self._call, a, b, d, count, steps):
            raise MemoryError("no memory for the packed operands")
