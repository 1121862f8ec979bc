"""The back ends by name. Each has a module `discovery` that looks at the machine without opening a device."""

import importlib
import os
from typing import Any, Protocol, cast

import msgspec

from hotshape.backends.options import BackendOptions, Presence, backend_named, choose_devices
from hotshape.errors import InputError, UnavailableError
from hotshape.job import WorkerSpec

# In the order that `auto` prefers.
BACKENDS = ("cuda", "hipblaslt", "cpu")


class Discovery(Protocol):
    def presence(self, options: BackendOptions) -> Presence: ...

    def worker_spec(self, device: str, options: BackendOptions) -> WorkerSpec: ...


def discovery(backend: str) -> Discovery:
    if backend not in BACKENDS:
        raise InputError(f"There is no back end {backend!r}; choose from auto, {', '.join(BACKENDS)}.")
    return cast(Discovery, importlib.import_module(f"hotshape.backends.{backend}.discovery"))


def worker_specs(
    backend: str, devices: str | None, options: BackendOptions, *, tuning: bool = True
) -> list[WorkerSpec]:
    """Raises UnavailableError if the hardware found cannot be used, rather than move on to other."""
    if backend == "auto" and (named := backend_named(devices)) is not None:
        backend = named
    if backend == "auto" and options.amd.hipblaslt:
        backend = "hipblaslt"
    for name in BACKENDS if backend == "auto" else (backend,):
        found = discovery(name).presence(options)
        if found.devices or backend != "auto":
            break
    if found.missing:
        way_out = (
            " To tune for the processor instead, pass --backend cpu." if tuning and name != "cpu" else ""
        )
        raise UnavailableError(found.missing[0] + way_out)
    chosen = choose_devices(name, devices, list(found.devices))
    specs = [discovery(name).worker_spec(device, options) for device in chosen]
    if name != "cpu":
        return specs
    cores = enumerate(sorted(os.sched_getaffinity(0)))
    spare = tuple(core for index, core in cores if f"cpu:{index}" not in chosen)
    return [msgspec.structs.replace(spec, build_cores=spare) for spec in specs]


def offered_specs(backend: str, devices: str | None, options: dict[str, Any]) -> list[WorkerSpec]:
    """What a cluster asks of each of its machines, with the options as JSON."""
    return worker_specs(backend, devices or "all", msgspec.convert(options, BackendOptions))
