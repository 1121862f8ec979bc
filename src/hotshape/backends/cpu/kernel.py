"""One instance of the C template, bound to a problem. The tuner and `hotshape.load` both call through it."""

import ctypes
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hotshape.backends.cpu.discovery import processor_features, processor_model
from hotshape.records.problem import Problem
from hotshape.support.compiler import CompileError, build_library, source_digest

_TEMPLATE = Path(__file__).with_name("gemm.c")
_FLAGS = ("-O2", "-march=native", "-ffp-contract=fast")
_POINTER = ctypes.c_void_p
# Parameters also come from result files, and others than these could hang the compiler or overflow an index.
_LIMITS = {
    "vector_bytes": (16, 32, 64),
    "tile_m": range(1, 17),
    "tile_n": range(1, 17),
    "block_m": range(1, 2**20),
    "block_k": range(1, 2**20),
    "prefetch": range(65),
    "pack_a": range(2),
}


def plain_product(problem: Problem) -> Problem:
    """What `matmul` computes of a problem: no epilogue, and a packed output."""
    inputs = ("batch", "trans_a", "trans_b", "lda", "ldb", "stride_a", "stride_b")
    fields = {name: getattr(problem, name) for name in inputs}
    return Problem.of(problem.m, problem.n, problem.k, problem.a_type, **fields)


def template_digest() -> str:
    return source_digest([_TEMPLATE])


def build_native(name: str, source: Path, *definitions: str) -> ctypes.CDLL:
    target = " ".join([processor_model(), *processor_features()])
    return ctypes.CDLL(str(build_library(name, [source], [*_FLAGS, *definitions], target)))


@functools.cache
def _library(dtype: str, dot: bool, vector_bytes: int, tile_m: int, tile_n: int) -> ctypes.CDLL | str:
    """Or why it cannot be built, so that the candidates of one build do not each try again."""
    real = {"f32": "float", "f64": "double"}[dtype]
    sizes = {"DOT": dot, "VECTOR_BYTES": vector_bytes, "TILE_M": tile_m, "TILE_N": tile_n}
    definitions = (f"-D{name}={value:d}" for name, value in sizes.items())
    try:
        library = build_native("gemm", _TEMPLATE, f"-DREAL={real}", *definitions)
    except CompileError as error:
        return str(error)
    library.hs_gemm.argtypes = [_POINTER] * 4
    library.hs_gemm_each.argtypes = [*[_POINTER] * 4, ctypes.c_int64, _POINTER]
    return library


class CpuKernel:
    """Raises CompileError if the compiler refuses it, and ValueError for parameters that make no sense."""

    def __init__(self, problem: Problem, family: str, params: Mapping[str, Any]) -> None:
        params = {"pack_a": False, **params}
        for name, allowed in _LIMITS.items():
            if not isinstance(params.get(name), int) or params[name] not in allowed:
                raise ValueError(f"{name} cannot be {params.get(name)!r}")
        if problem.a_type not in ("f32", "f64"):
            raise ValueError(f"there is no kernel for {problem.a_type}")
        if family not in ("dot", "outer") or (family == "dot" and problem.trans_a != "T"):
            raise ValueError(f"no {family} kernel fits this problem")
        tile = (params[name] for name in ("vector_bytes", "tile_m", "tile_n"))
        if isinstance(library := _library(problem.a_type, family == "dot", *tile), str):
            raise CompileError(library)
        self._library = library
        a_steps = (1, problem.lda) if problem.trans_a == "N" else (problem.lda, 1)
        b_steps = (1, problem.ldb) if problem.trans_b == "N" else (problem.ldb, 1)
        self._call = (ctypes.c_int64 * 16)(
            *(problem.m, problem.n, problem.k, problem.batch, *a_steps, *b_steps, problem.ldd),
            *(problem.stride_a, problem.stride_b, problem.stride_d),
            *(params[name] for name in ("block_m", "block_k", "pack_a", "prefetch")),
        )

    def __call__(self, a: int, b: int, d: int) -> None:
        """The arguments are addresses."""
        if self._library.hs_gemm(self._call, a, b, d):
            raise MemoryError("no memory for the packed operands")

    def each(self, a: int, b: int, d: int, count: int, steps: "ctypes.Array[ctypes.c_int64]") -> None:
        if self._library.hs_gemm_each(self._call, a, b, d, count, steps):
            raise MemoryError("no memory for the packed operands")
