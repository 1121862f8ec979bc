"""Record a program's GEMM calls through the libraries' own logs."""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from hotshape.deploy.program import run_program
from hotshape.errors import InputError
from hotshape.problem import Library
from hotshape.workload.model import NoCallsError, Workload
from hotshape.workload.own_format import write_workload
from hotshape.workload.reading import read_workload

GRAPHS_NOTE = (
    "A call inside a CUDA or HIP graph is logged once, however often the graph is replayed. Capture with "
    "graphs off (vLLM: --enforce-eager; SGLang: --disable-cuda-graph), or weigh with `tune --tokens "
    "1:500,32:200`."
)
_LOADED = re.compile(r"calling init: (.*/lib(cublasLt|hipblaslt)[.-][^/\n]*)")
_PRINT_VERSION = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).cublasLtGetVersion())"


class Capture(NamedTuple):
    status: int  # the program's; a signal's number is negated
    workload: Workload | None  # None if nothing was recorded, and then the file is left as it was
    notes: list[str]


def capture(command: Sequence[str], output: Path) -> Capture:
    if output.is_dir():
        raise InputError(f"{output} is a folder; give -o the name of a file.")
    try:
        # Beside the output, since logs grow large and the temporary folder may be in memory.
        scratch = tempfile.TemporaryDirectory(
            prefix=f".{output.name}.", dir=output.parent, ignore_cleanup_errors=True
        )
    except OSError as error:
        raise InputError(f"Cannot write in {output.parent}: {error.strerror}.") from error
    with scratch as name:
        folder = Path(name).absolute()
        status = run_program(command, _logging_environment(folder))
        loaded = Counter(
            found
            for path in folder.glob("loader.*")
            for found in _LOADED.findall(path.read_text(errors="replace"))
        )
        try:
            workload = read_workload(*sorted(folder.glob("*.log")), allow_empty=True)
        except NoCallsError:
            return Capture(status, None, [_why_nothing(status, [path for path, _ in loaded])])
        except InputError as error:
            kept = folder.rename(folder.with_name(folder.name.lstrip(".")))
            return Capture(status, None, [f"{error} The logs are kept in {kept}."])
    notes = [*workload.notes, GRAPHS_NOTE]
    libraries = list(dict.fromkeys(_library(path, kind) for (path, kind), _ in loaded.most_common()))
    if len({library.version for library in libraries}) > 1:
        notes.append(f"The program loaded several GEMM libraries; the one recorded is {libraries[0].path}.")
    workload = msgspec.structs.replace(workload, library=libraries[0] if libraries else None, skipped=())
    write_workload(output, workload)
    return Capture(status, workload, notes)


def _logging_environment(folder: Path) -> dict[str, str]:
    # A level, whatever its value, makes either library ignore the mask.
    levels = ("CUBLASLT_LOG_LEVEL", "HIPBLASLT_LOG_LEVEL")
    return {name: value for name, value in os.environ.items() if name not in levels} | {
        "CUBLASLT_LOG_MASK": "18",  # the calls, and the heuristic queries, which tell the workspace offered
        "CUBLASLT_LOG_FILE": str(folder / "cublaslt.%i.log"),
        "HIPBLASLT_LOG_MASK": "32",
        "HIPBLASLT_LOG_FILE": str(folder / "hipblaslt.%i.log"),
        # The loader's own log names each library, however the program came to open it.
        "LD_DEBUG": "libs",
        "LD_DEBUG_OUTPUT": str(folder / "loader"),
    }


def _library(path: str, name: str) -> Library:
    version = ""
    if name == "cublasLt":
        done = subprocess.run(
            [sys.executable, "-I", "-c", _PRINT_VERSION, path], capture_output=True, text=True
        )
        version = done.stdout.strip() if done.stdout.strip().isdigit() else ""
    return Library(name, os.path.normpath(Path(path).absolute()), version)


def _why_nothing(status: int, loaded: Sequence[str]) -> str:
    if loaded:
        causes = (
            f"The program loaded {loaded[0]} but logged no GEMM. It may have run on the CPU, used kernels "
            "of its own (Triton, CUTLASS), used rocBLAS (in PyTorch set TORCH_BLAS_PREFER_HIPBLASLT=1), or "
            "set the log variables itself."
        )
    else:
        causes = (
            "The program loaded neither cuBLASLt nor hipBLASLt. It may have run on the CPU, or its workers "
            "may run where our environment does not reach: in a container, under sudo or ssh, or in a "
            "running daemon."
        )
    failed = " It also ended with an error, perhaps before its first GEMM." if status else ""
    return f"Nothing was recorded. {causes}{failed}"
