"""The languages that compile to one GPU kernel: CUDA through NVRTC, and Triton."""

import contextlib
import functools
import importlib.metadata
import json
import os
import queue
import select
import subprocess
import sys
from collections.abc import Sequence
from ctypes import c_uint64, c_void_p, create_string_buffer
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from hotshape.backends.cuda.device.driver import DriverError
from hotshape.backends.source.cases import extent
from hotshape.backends.source.code import Code
from hotshape.backends.source.definition import Case, Params
from hotshape.backends.source.measuring.cuda_executor import CudaExecutor
from hotshape.backends.source.measuring.executor import Launch
from hotshape.backends.source.measuring.operands import Operands
from hotshape.backends.source.toolchain import COMPILE_TIMEOUT_S, NICENESS, Binary, Toolchain, out_of_time
from hotshape.records.trial import CandidateError, Outcome
from hotshape.support.compiler import CompileError

_USUAL_HEADERS = ("/usr/local/cuda/include", "/usr/local/cuda/include/cccl")  # which pathfinder leaves out
_TRITON_FLOATS: dict[str, Any] = {"fp16": "f2", "bf16": ml_dtypes.bfloat16, "fp32": "f4", "fp64": "f8"}


class CompilerProcess:
    """These compilers are libraries, so a process of its own keeps their crashes and hangs from ours."""

    def __init__(self) -> None:
        self._start()

    def compile(self, recipe: str) -> Binary:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        with contextlib.suppress(BrokenPipeError):
            os.write(requests.fileno(), recipe.encode() + b"\n")
        answered = select.select([answers], [], [], COMPILE_TIMEOUT_S)[0]
        if not (line := answers.readline() if answered else b""):
            self.close()
            self._start()
            raise CompileError("it crashes the compiler") if answered else out_of_time()
        answer = json.loads(line)
        if "error" in answer:
            raise CompileError(answer["error"])
        arguments = tuple(map(tuple, answer.pop("arguments", ())))
        return Binary(Path(answer.pop("path")), arguments=arguments, **answer)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _start(self) -> None:
        command = ["nice", f"-n{NICENESS}", sys.executable, "-P", "-m", f"{__package__}.compile_cubins"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@functools.cache
def _cuda_headers() -> list[Path]:
    from cuda.pathfinder import find_nvidia_header_directory

    found = filter(None, map(find_nvidia_header_directory, ("cudart", "cccl", "nvcc")))
    return [Path(each) for each in dict.fromkeys([*found, *_USUAL_HEADERS])]


def cuda_recipe(code: Code, case: Case, params: Params, arch: str, nvrtc: Path) -> str:
    options = [f"-I{folder}" for folder in (*code.folders, *_cuda_headers()) if folder.is_dir()]
    source = f"// {code.included}\n{code.prelude}\n{code.text(case, params)}"
    request = {"nvrtc": str(nvrtc), "arch": arch, "source": source, "symbol": code.kernel.function}
    return json.dumps({"language": "cuda", **request, "options": [*options, *code.kernel.flags]})


def triton_recipe(code: Code, variant: int, params: Params, arch: str, operands: Operands) -> str:
    arguments = {name: [dtype.name, None] for name, dtype in operands.dtypes.items()}
    for name, scalar in operands.scalars.items():
        arguments[name][1] = scalar.item()
    request = {"file": str(code.file), "variant": variant, "arch": arch, "arguments": arguments}
    return json.dumps({"language": "triton", **request, "params": dict(params)})


def _triton_argument(operands: Operands, name: str, triton_type: str) -> Any:
    """Triton chooses a scalar's type from its value and annotation, whatever its NumPy type."""
    if name not in operands.scalars:
        return operands.values[name]
    value = operands.scalars[name].item()
    if triton_type in _TRITON_FLOATS:
        return create_string_buffer(np.array(value, _TRITON_FLOATS[triton_type]).tobytes())
    return c_uint64(int(value))  # the driver reads as many of the low bytes as the kernel takes


class Cubins(Toolchain):
    def __init__(
        self, code: Code, variant: int, executor: CudaExecutor, processes: Sequence[CompilerProcess]
    ) -> None:
        self._code, self._variant, self._executor = code, variant, executor
        self.needs_operands = triton = code.kernel.language == "triton"
        self.version = importlib.metadata.version("triton") if triton else executor.nvrtc.version
        self.batch_s = 2.5 if triton else 1.0
        self._functions: dict[Path, int] = {}
        self._geometries: dict[str, tuple[Any, ...]] = {}
        self._idle: queue.LifoQueue[CompilerProcess] = queue.LifoQueue()
        for process in processes:
            self._idle.put(process)

    def recipe(self, case: Case, params: Params, operands: Operands | None) -> str:
        if self.needs_operands and operands:
            return triton_recipe(self._code, self._variant, params, self._executor.arch, operands)
        return cuda_recipe(self._code, case, params, self._executor.arch, self._executor.nvrtc_path)

    def compile(self, recipes: Sequence[str]) -> list[Binary]:
        process = self._idle.get()
        try:
            return [process.compile(recipe) for recipe in recipes]
        finally:
            self._idle.put(process)

    def geometry(self, case: Case, params: Params) -> tuple[Any, ...]:
        kernel, key = self._code.kernel, f"{case.label} {params}"
        if key not in self._geometries:
            parts = (kernel.grid or 1, kernel.block or 1, kernel.shared_bytes)
            self._geometries[key] = tuple(extent(part, case, params) for part in parts)
        return self._geometries[key]

    def bind(self, binary: Binary, case: Case, params: Params, operands: Operands) -> Launch:
        if binary.path not in self._functions:
            try:
                self._functions[binary.path] = self._executor.function(
                    binary.path.read_bytes(), binary.symbol
                )
            except DriverError as error:
                reason = f'{binary.symbol} cannot be loaded ({error}); it must be extern "C"'
                raise CandidateError(Outcome.BUILD_FAILED, reason) from error
        grid, block, (shared_bytes, *_) = self.geometry(case, params)
        values = list(operands.values.values())
        if binary.threads:
            # Triton appends up to two scratch pointers; the driver reads only as many as there are.
            values = [
                *(_triton_argument(operands, *each) for each in binary.arguments),
                c_void_p(),
                c_void_p(),
            ]
            block, shared_bytes = (binary.threads, 1, 1), binary.shared_bytes
        return self._executor.launcher(self._functions[binary.path], grid, block, shared_bytes, values)
