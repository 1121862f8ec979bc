"""Open this machine's device with the settings that a result was tuned with."""

import dataclasses
from pathlib import Path

import msgspec

from hotshape.backends import registry
from hotshape.backends.options import AmdOptions, BackendOptions
from hotshape.backends.source import discovery as source
from hotshape.device import Device
from hotshape.errors import InputError
from hotshape.job import WorkerSpec
from hotshape.kernels.tuners import find_tuners, load
from hotshape.result import Result
from hotshape.store.trust import known_program


@dataclasses.dataclass(frozen=True)
class Choices:
    """What the user said. Where nothing, a program is the one that tuned it here, or else the one found."""

    device: str | None = None
    cublas: str | None = None
    hipblaslt: str | None = None
    tuners: tuple[Path, ...] = ()


def worker_spec(table: Result, choices: Choices) -> WorkerSpec:
    """Raises InputError or UnavailableError, and ValueError for settings that hotshape did not write."""
    tuned_on = table.devices[0]
    if tuned_on.backend == "source":
        file, iterations = _tuner(table, choices), tuned_on.versions.get("iterations", "None")
        calls = None if iterations == "None" else max(1, int(iterations))
        specs = source.worker_specs(file, load(file), choices.device, calls)[1]
    else:
        specs = registry.worker_specs(
            tuned_on.backend, choices.device, _options(tuned_on, choices), tuning=False
        )
    if len(specs) > 1:
        raise InputError(f"--device is {choices.device}, but `verify` measures on one; name it, as in 0.")
    return specs[0]


def _options(tuned_on: Device, choices: Choices) -> BackendOptions:
    versions, details = tuned_on.versions, tuned_on.details
    options = BackendOptions(
        cublas=choices.cublas or known_program(details.get("library")),
        allow_reduced_precision=versions.get("reduced_precision") == "true",
        amd=AmdOptions(
            hipblaslt=choices.hipblaslt or known_program(details.get("bench")),
            cold_iters=int(versions.get("cold_iters", -1)),
            iters=int(versions.get("iters", -1)),
        ),
    )
    workspace_bytes = int(versions.get("workspace_bytes", options.workspace_bytes))
    return msgspec.structs.replace(options, workspace_bytes=workspace_bytes)


def _tuner(table: Result, choices: Choices) -> Path:
    name, recorded = str(table.problems[0].problem.get("algorithm")), table.devices[0].details.get("tuner")
    if file := find_tuners(choices.tuners, built_in=False).get(name):
        return file
    if known := known_program(recorded):
        return Path(known)
    if file := find_tuners(()).get(name):
        return file
    was = f", which was {recorded}" if recorded else ""
    raise InputError(f"Measuring {name} again runs its tuning_{name}.py{was}; name that file with --tuner.")
