"""Users' kernels. Their winners are written as headers, by `kernel export`."""

from collections.abc import Callable
from pathlib import Path

from hotshape.backends.plugin import Choices, Plugin
from hotshape.errors import InputError
from hotshape.records.device import Device
from hotshape.records.job import WorkerSpec
from hotshape.records.result import Result
from hotshape.store.trust import known_program


class SourcePlugin(Plugin):
    def deploys_on(self, tuned_on: Device, device: Device) -> bool:
        """A header chooses by architecture alone, whatever the model and the compiler."""
        return tuned_on.details.get("arch") == device.details.get("arch")

    def reopen(self, table: Result, choices: Choices) -> list[WorkerSpec]:
        from hotshape.backends.source import discovery
        from hotshape.backends.source.tuners import load

        file, iterations = _tuner(table, choices), table.devices[0].versions.get("iterations", "None")
        calls = None if iterations == "None" else max(1, int(iterations))
        return discovery.worker_specs(file, load(file), choices.device, calls)[1]

    def how_to_use(self, folder: Path, quote: Callable[[Path], str]) -> tuple[str, str]:
        output = folder.parent if folder.name not in ("", "..") else folder / ".."
        return "Write it as a header", f"hotshape kernel export {quote(output)} -o include/tuned"


def _tuner(table: Result, choices: Choices) -> Path:
    from hotshape.backends.source.cases import as_case
    from hotshape.backends.source.tuners import find_tuners

    name, recorded = as_case(table.problems[0].subject).algorithm, table.devices[0].details.get("tuner")
    if file := find_tuners(choices.tuners, built_in=False).get(name):
        return file
    if known := known_program(recorded):
        return Path(known)
    if file := find_tuners(()).get(name):
        return file
    was = f", which was {recorded}" if recorded else ""
    raise InputError(f"Measuring {name} again runs its tuning_{name}.py{was}; name that file with --tuner.")


PLUGIN = SourcePlugin("source")
