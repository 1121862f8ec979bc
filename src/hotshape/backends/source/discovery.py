"""Which of a tuner's kernels this machine can run, and on which devices."""

from collections.abc import Sequence
from pathlib import Path

from hotshape.backends.cpu.discovery import cores
from hotshape.backends.cuda import discovery as cuda
from hotshape.backends.hipblaslt.hardware import installed_architectures
from hotshape.backends.options import BackendOptions, choose_devices
from hotshape.errors import UnavailableError
from hotshape.job import WorkerSpec
from hotshape.kernels.definition import Kernel

PLATFORMS = {"c": "cpu", "cuda": "cuda", "nvcc": "cuda", "triton": "cuda", "hipcc": "hip"}


def worker_specs(
    file: Path, kernels: Sequence[Kernel], devices: str | None, iterations: int | None
) -> tuple[Kernel, list[WorkerSpec]]:
    """For the first kernel that has a device. Raises UnavailableError."""
    absences = []
    for variant, kernel in enumerate(kernels):
        platform = PLATFORMS[kernel.language]
        available, absence = _devices(platform)
        if available:
            chosen = choose_devices(platform, devices, available)
            share = max(1, len(cores()) // len(chosen))
            options = {"file": str(file), "variant": variant, "cores": share, "iterations": iterations}
            factory = "hotshape.backends.source.backend:SourceBackend"
            return kernel, [WorkerSpec(factory, device, options) for device in chosen]
        absences.append(absence)
    raise UnavailableError(" ".join(dict.fromkeys(absences)))


def _devices(platform: str) -> tuple[list[str], str]:
    """Their ids, and what to say if there are none."""
    if platform == "cuda":
        found = cuda.presence(BackendOptions())
        return list(found.devices), "".join(found.missing[:1])
    count = len(cores() if platform == "cpu" else installed_architectures())
    return [f"{platform}:{index}" for index in range(count)], "No AMD GPU was found."
