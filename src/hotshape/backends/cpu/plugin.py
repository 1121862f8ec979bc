"""The processor. Its winners are used from Python, through `hotshape.load`."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from hotshape.backends.cpu import discovery
from hotshape.backends.options import BackendOptions, Presence
from hotshape.backends.plugin import Plugin
from hotshape.records.job import WorkerSpec


class CpuPlugin(Plugin):
    last_resort = True

    def worker_specs(self, found: Presence, devices: str | None, options: BackendOptions) -> list[WorkerSpec]:
        """Compilers get the cores that do not measure."""
        specs = super().worker_specs(found, devices, options)
        chosen = {spec.device for spec in specs}
        spare = tuple(core for index, core in enumerate(discovery.cores()) if f"cpu:{index}" not in chosen)
        return [msgspec.structs.replace(spec, build_cores=spare) for spec in specs]

    def how_to_use(self, folder: Path, quote: Callable[[Path], str]) -> tuple[str, str]:
        return "Use it from Python", f"hotshape.load({str(folder)!a}).matmul(a, b)"


PLUGIN = CpuPlugin("cpu")
