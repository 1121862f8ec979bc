"""NVIDIA GPUs and the libraries that tuning on them needs."""

import os
from pathlib import Path

from hotshape.backends.cuda.device import libraries
from hotshape.backends.cuda.device.driver import NO_DEVICE, Driver, DriverError
from hotshape.backends.options import BackendOptions, Presence
from hotshape.records.job import WorkerSpec
from hotshape.support import compiler

_DEVICE_FILES = Path("/dev")
# The tuner's own calls must neither land in a captured log nor pay for logging. Nor may the defaults
# be slowed by batch invariance, under which no winner runs anyway.
_QUIET = {"CUBLASLT_LOG_LEVEL": "0", "CUBLAS_LOGINFO_DBG": "0", "CUBLAS_BATCH_INVARIANCE_FLAGS": "0"}


def presence(options: BackendOptions) -> Presence:
    try:
        driver = Driver()
        devices = {f"cuda:{index}": gpu.name for index, gpu in enumerate(driver.gpus())}
    except (OSError, DriverError) as error:
        return _without_driver(error)
    major = driver.version // 1000
    software = {"driver": f"CUDA {major}.{driver.version % 1000 // 10}"}
    missing = [] if devices else ["No NVIDIA GPU was found."]
    if major < 12:
        missing.append(
            f"The NVIDIA driver supports only {software['driver']}; install one for CUDA 12 or later."
        )
    hint = (
        libraries.INSTALL_HINT
        if major > 12
        else "install nvidia-cublas-cu12 and nvidia-cuda-nvrtc-cu12 with pip"
    )
    for name, path in (
        ("cuBLAS", _cublaslt(options, major)),
        ("NVRTC", libraries.find_library("nvrtc", major)),
    ):
        if path:
            software[name] = str(path)
        else:
            missing.append(f"An NVIDIA GPU is present, but {name} for its driver was not found; {hint}.")
    if compiler.find_compiler() is None:
        missing.append(compiler.INSTALL_HINT)
    return Presence(devices, software, missing)


def worker_spec(device: str, options: BackendOptions) -> WorkerSpec:
    software = presence(options).software
    recorded = options.recorded_library
    return WorkerSpec(
        "hotshape.backends.cuda.gemm.backend:CudaBackend",
        device,
        options={
            "cublaslt": software["cuBLAS"],
            "nvrtc": software["NVRTC"],
            "required_version": recorded.version if recorded and recorded.name == "cublasLt" else "",
            "workspace_bytes": options.workspace_bytes,
            "allow_reduced_precision": options.allow_reduced_precision,
            "same_bits": options.same_bits,
        },
        environment=_QUIET,
    )


def _cublaslt(options: BackendOptions, newest_major: int) -> Path | None:
    if options.cublas:
        return libraries.chosen_cublaslt(options.cublas)
    recorded = options.recorded_library
    if recorded and recorded.name == "cublasLt" and Path(recorded.path).is_file():
        return libraries.chosen_cublaslt(recorded.path)
    return libraries.find_library("cublasLt", newest_major)


def _without_driver(error: OSError | DriverError) -> Presence:
    """A GPU that cannot be reached is still a GPU, and `auto` must not pass over it."""
    hidden = (
        isinstance(error, DriverError) and error.code == NO_DEVICE and "CUDA_VISIBLE_DEVICES" in os.environ
    )
    if hidden:
        return Presence({}, {}, ["CUDA_VISIBLE_DEVICES hides every NVIDIA GPU."])
    if not any(_DEVICE_FILES.glob("nvidia[0-9]*")):
        return Presence({}, {}, ["No NVIDIA GPU was found."])
    problem = f"An NVIDIA GPU is present, but its driver does not work ({error}); check with nvidia-smi."
    return Presence({"cuda:0": "an NVIDIA GPU"}, {}, [problem])
