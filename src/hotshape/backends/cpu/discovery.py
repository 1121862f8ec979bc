"""The processor and the compiler."""

import functools
import os
import platform
import sys
from pathlib import Path

from hotshape.backends.options import BackendOptions, Presence
from hotshape.records.job import WorkerSpec
from hotshape.support.compiler import INSTALL_HINT, compiler_version, find_compiler

_THREAD_SETTINGS = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")
ONE_THREAD = dict.fromkeys(_THREAD_SETTINGS, "1")


@functools.cache
def _cpu_info() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    first = path.read_text(encoding="utf-8").partition("\n\n")[0] if path.exists() else ""
    return {
        name.strip(): value.strip() for name, _, value in (line.partition(":") for line in first.splitlines())
    }


def processor_model() -> str:
    return _cpu_info().get("model name") or f"{platform.machine()} {_cpu_info().get('CPU part', '')}".strip()


def processor_features() -> list[str]:
    return sorted((_cpu_info().get("flags") or _cpu_info().get("Features", "")).split())


def cores() -> list[int]:
    """The cores that this process may use; `cpu:N` is the N-th of them."""
    return sorted(os.sched_getaffinity(0))


def presence(options: BackendOptions) -> Presence:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return Presence({}, {}, ["The cpu back end needs Linux on an x86-64 or 64-bit Arm processor."])
    devices = {f"cpu:{index}": processor_model() for index in range(len(cores()))}
    if find_compiler() is None:
        return Presence(devices, {}, [INSTALL_HINT])
    return Presence(devices, {"compiler": compiler_version()}, [])


def worker_spec(device: str, options: BackendOptions) -> WorkerSpec:
    factory = "hotshape.backends.cpu.backend:CpuBackend"
    return WorkerSpec(factory, device, options={"same_bits": options.same_bits}, environment=ONE_THREAD)
