"""The two places where CUDA code is tested: a real GPU, and stand-in libraries that compute on the CPU."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from hotshape.backends.cuda import runtime
from hotshape.backends.cuda.device import libraries
from hotshape.backends.cuda.device.context import HARNESS
from hotshape.support.digests import digest
from hotshape.support.files import cache_dir
from tests.support.cli import environment, hotshape

SOURCES = Path(__file__).with_name("standin")
ARGUMENTS = HARNESS.parents[1] / "gemm" / "families" / "arguments.h"
REPACK = HARNESS.parents[1] / "gemm" / "families" / "repack.cu"


class Machine(NamedTuple):
    env: dict
    cublaslt: str
    real: bool

    def tune(self, *arguments, env=None):
        return hotshape("tune", *arguments, "--cublas", self.cublaslt, env=self.env | (env or {}))

    def scenario(self, function, **arguments):
        """Call a function of a test module in a process of its own, which alone loads these libraries."""
        script = (
            f"import json, sys; from {function.__module__} import {function.__name__} as function; "
            "print(json.dumps(function(**json.loads(sys.argv[1]))))"
        )
        command = [sys.executable, "-c", script, json.dumps({"cublaslt": self.cublaslt, **arguments})]
        done = subprocess.run(command, capture_output=True, text=True, env=environment(**self.env))
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])


def build_standins(major=13, flags=("-O1",)):
    """The folder of libcuda, libcublasLt and libcublas."""
    texts = [path.read_text() for path in (HARNESS, ARGUMENTS, REPACK, *sorted(SOURCES.glob("*.*")))]
    folder = cache_dir() / f"standin-{digest([texts, major, flags])}"
    if folder.exists():
        return folder
    partial = folder.with_suffix(f".{os.getpid()}")
    partial.mkdir(parents=True)
    below = []
    for source, name in (
        ("driver", "libcuda.so.1"),
        ("cublaslt", f"libcublasLt.so.{major}"),
        ("cublas", f"libcublas.so.{major}"),
    ):
        options = [
            *flags,
            "-std=c++17",
            "-ffp-contract=off",
            f"-DMAJOR={major}",
            f"-I{HARNESS.parent}",
            f"-I{ARGUMENTS.parent}",
            f"-I{ARGUMENTS.parents[1]}",
            "-fno-strict-aliasing",
        ]
        linking = ["-shared", "-fPIC", f"-Wl,-soname,{name},-rpath,$ORIGIN", "-o", partial / name]
        subprocess.run(["c++", *options, SOURCES / f"{source}.cpp", *below, *linking], check=True)
        below.append(partial / name)
    try:
        partial.rename(folder)
    except OSError:
        assert folder.exists()  # another test process was quicker
    return folder


def standin_machine():
    if libraries.find_library("nvrtc", 13) is None:
        pytest.skip("NVRTC is not installed")
    folder = build_standins()
    # Each test process has GPUs of its own, as far as the locks on devices can tell.
    env = {"LD_LIBRARY_PATH": str(folder), "STANDIN_PCI_DOMAIN": os.getpid()}
    return Machine(env, str(folder / "libcublasLt.so.13"), real=False)


def real_machine():
    found = json.loads(hotshape("devices", "--json").stdout)["backends"]["cuda"]
    if found["missing"]:
        pytest.skip(found["missing"][0])
    return Machine({}, found["software"]["cuBLAS"], real=True)


def open_backend(cublaslt, **options):
    """For use inside a scenario."""
    from hotshape.backends.cuda.gemm.backend import CudaBackend

    nvrtc = str(libraries.find_library("nvrtc", 13))
    return CudaBackend("cuda:0", cublaslt, nvrtc, **{"workspace_bytes": 2**25, **options})


def compute_capability(cublaslt):
    """A scenario."""
    from hotshape.backends.cuda.device.driver import Driver

    gpu = Driver().gpus()[0]
    return f"{gpu.major}.{gpu.minor}"


def loaded_driver():
    """The path of the libcuda that this process has open, for linking a program against it."""
    mapped = (line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return next(path for path in mapped if "/libcuda.so" in path)


def build_app(major=13, flags=("-O1",), traced=False):
    """The test program, linked to the stand-ins of one version. If `traced`, to CUPTI's too."""
    folder, source = build_standins(major, flags), SOURCES / "app.c"
    app = folder / ("traced-app" if traced else "app")
    if not app.exists():
        partial = app.with_suffix(f".{os.getpid()}")
        linking = [*sorted(folder.glob("lib*")), f"-Wl,-rpath,{folder}", "-pthread", "-lm"]
        linking += ["-Wl,--no-as-needed", _build_cupti(folder)] if traced else []
        subprocess.run(
            ["cc", *flags, f"-I{runtime.__path__[0]}", source, *linking, "-o", partial], check=True
        )
        partial.rename(app)
    return app


def _build_cupti(folder):
    """With the headers that Triton ships."""
    triton = importlib.util.find_spec("triton") or pytest.skip(
        "Triton, which has CUPTI's headers, is missing"
    )
    headers = Path(triton.origin).parent / "backends/nvidia/include"
    library = folder / f"cupti-{os.getpid()}" / "libcupti.so.13"
    library.parent.mkdir(exist_ok=True)
    options = ["-shared", "-fPIC", f"-I{headers}", SOURCES / "cupti.c", folder / "libcuda.so.1", "-ldl"]
    subprocess.run(["cc", *options, "-o", library], check=True)
    return library
