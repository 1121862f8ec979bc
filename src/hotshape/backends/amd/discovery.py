"""AMD GPUs and hipblaslt-bench. Only the bench knows which GPUs it can reach, so it is asked."""

import msgspec

from hotshape.backends.amd import hardware
from hotshape.backends.amd.hipblaslt.program import INSTALL_HINT, NAME, Installation, find_bench, probe
from hotshape.backends.options import BackendOptions, Presence
from hotshape.errors import InputError, UnavailableError
from hotshape.records.job import WorkerSpec
from hotshape.records.problem import Library


def presence(options: BackendOptions) -> Presence:
    # A GPU that cannot be reached is still a GPU, and `auto` must not pass over it.
    installed = {f"hipblaslt:{index}": name for index, name in enumerate(hardware.installed_architectures())}
    try:
        bench = find_bench(options.amd.hipblaslt)
        if bench is None:
            absent = f"An AMD GPU is present, but {NAME} was not found; {INSTALL_HINT}."
            return Presence(installed, {}, [absent if installed else f"No AMD GPU was found, and no {NAME}."])
        found = probe(bench, 0, options.amd.bench_timeout_s)
    except UnavailableError as error:
        return Presence(installed, {}, [str(error)])
    devices = {f"hipblaslt:{index}": f"{found.model} {found.target}" for index in range(found.device_count)}
    software = {"bench": str(bench), "hipBLASLt": f"{found.version} {found.revision}"}
    return Presence(devices, software, _mismatch(options.recorded_library, found))


def worker_spec(device: str, options: BackendOptions) -> WorkerSpec:
    if options.same_bits:
        raise InputError(
            f"--same-bits cannot be checked on AMD GPUs, since {NAME} gives no outputs; leave it out."
        )
    return WorkerSpec(
        "hotshape.backends.amd.hipblaslt.backend:HipblasltBackend",
        device,
        options={
            "bench": str(find_bench(options.amd.hipblaslt)),
            "options": msgspec.to_builtins(options.amd),
            "workspace_bytes": options.workspace_bytes,
        },
    )


def _mismatch(recorded: Library | None, found: Installation) -> list[str]:
    """Solution indices hold for one build only."""
    if not recorded or recorded.name != "hipblaslt" or not recorded.version:
        return []
    if recorded.version in (found.version, found.revision, f"{found.version}-{found.revision}"):
        return []
    return [
        f"The application loaded hipBLASLt {recorded.version} ({recorded.path}), but {NAME} has "
        f"{found.version}-{found.revision}; give the bench of the application's build with --hipblaslt."
    ]
