"""Which of a tuner's kernels this machine can run, and on which devices."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from hotshape.backends.amd.hardware import installed_architectures
from hotshape.backends.cpu.discovery import cores
from hotshape.backends.cuda import discovery as cuda
from hotshape.backends.options import BackendOptions, backend_named, choose_devices
from hotshape.backends.source.bundle import TunerBundle
from hotshape.backends.source.code import Code
from hotshape.backends.source.definition import Kernel
from hotshape.errors import UnavailableError
from hotshape.records.job import WorkerSpec

PLATFORMS = {"c": "cpu", "cuda": "cuda", "nvcc": "cuda", "triton": "cuda", "hipcc": "hip"}


def worker_specs(
    file: Path, kernels: Sequence[Kernel], devices: str | None, iterations: int | None
) -> tuple[Code, list[WorkerSpec]]:
    """For the first kernel that has a device. Raises InputError or UnavailableError."""
    absences = []
    for variant in _variants(kernels, devices):
        try:
            chosen = _chosen(kernels[variant].language, devices)
        except UnavailableError as error:
            absences.append(str(error))
        else:
            code = Code(kernels[variant], file)
            return code, _specs(file, chosen, _options(code, variant, iterations))
    raise UnavailableError(" ".join(dict.fromkeys(absences)))


def cluster_request(
    file: Path, kernels: Sequence[Kernel], devices: str | None, iterations: int | None
) -> tuple[Code, dict[str, Any]]:
    """With the arguments of `offered_specs`. The cases are settled before any machine is known."""
    variant = _variants(kernels, devices)[0]
    code = Code(kernels[variant], file)
    wanted = {"language": code.kernel.language, "devices": devices or "all"}
    return code, {"bundle": TunerBundle.of(code), **wanted, "options": _options(code, variant, iterations)}


def offered_specs(
    bundle: dict[str, Any], language: str, devices: str, options: dict[str, Any]
) -> list[WorkerSpec]:
    """What a cluster asks of each of its machines. The tuner is a program, so only a worker loads it."""
    chosen = _chosen(language, devices)
    return _specs(msgspec.convert(bundle, TunerBundle).unpack(), chosen, options)


def _variants(kernels: Sequence[Kernel], devices: str | None) -> list[int]:
    """Those for the platform that `devices` names, or else all."""
    platform = backend_named(devices)
    named = [variant for variant, kernel in enumerate(kernels) if PLATFORMS[kernel.language] == platform]
    return named or list(range(len(kernels)))


def _options(code: Code, variant: int, iterations: int | None) -> dict[str, Any]:
    return {"variant": variant, "iterations": iterations, "fingerprint": code.fingerprint}


def _specs(file: Path, devices: Sequence[str], options: dict[str, Any]) -> list[WorkerSpec]:
    options = {"file": str(file), "cores": max(1, len(cores()) // len(devices)), **options}
    return [
        WorkerSpec("hotshape.backends.source.measuring.backend:SourceBackend", each, options)
        for each in devices
    ]


def _chosen(language: str, devices: str | None) -> list[str]:
    available, absence = _devices(platform := PLATFORMS[language])
    if not available:
        raise UnavailableError(absence)
    return choose_devices(platform, devices, available)


def _devices(platform: str) -> tuple[list[str], str]:
    """Their ids, and what to say if there are none."""
    if platform == "cuda":
        found = cuda.presence(BackendOptions())
        return list(found.devices), "".join(found.missing[:1])
    count = len(cores() if platform == "cpu" else installed_architectures())
    return [f"{platform}:{index}" for index in range(count)], "No AMD GPU was found."
