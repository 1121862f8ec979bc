"""AMD GPUs: captured through hipBLASLt's log, and deployed by its override file."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec

from hotshape.backends.amd.hipblaslt import entries, override
from hotshape.backends.options import AmdOptions, BackendOptions
from hotshape.backends.plugin import (
    Captured,
    Choices,
    Deployment,
    LocalRun,
    Plugin,
    RunOptions,
    Variables,
)
from hotshape.errors import InputError
from hotshape.records.device import Device
from hotshape.records.problem import Library, Problem
from hotshape.records.result import Result
from hotshape.records.settings import Settings
from hotshape.store.trust import known_program

if TYPE_CHECKING:
    from hotshape.workload.model import Workload


class HipblasltPlugin(Plugin):
    export_formats = ("quicktune", "tunableop")
    file_headers: ClassVar[Mapping[str, bytes]] = dict.fromkeys(override.FILE_NAMES, b"Git Version: ")

    def check_options(self, options: BackendOptions, where: str) -> None:
        """It takes them all, but for --same-bits, which `worker_spec` refuses."""

    def tune(self, run: LocalRun, workload: "Workload", settings: Settings) -> Result:
        from hotshape.backends.amd.hipblaslt import policy

        return policy.tune(run, workload, settings)

    def stored_plans(self, table: Result) -> dict[str, dict[str, Any]]:
        return {row.key: row.winner.plan for row in table.problems if row.winner}

    def options_of(self, device: Device, choices: Choices) -> BackendOptions:
        amd = AmdOptions(
            hipblaslt=choices.hipblaslt or known_program(device.details.get("bench")),
            cold_iters=int(device.versions.get("cold_iters", -1)),
            iters=int(device.versions.get("iters", -1)),
        )
        return msgspec.structs.replace(super().options_of(device, choices), amd=amd)

    def capture_environment(self, folder: Path) -> Variables:
        return {
            "HIPBLASLT_LOG_LEVEL": None,  # a level, whatever its value, makes the library ignore the mask
            "HIPBLASLT_LOG_MASK": "32",
            "HIPBLASLT_LOG_FILE": str(folder / "hipblaslt.%i.log"),
        }

    def captured(self, folder: Path, loaded: Sequence[Path]) -> Captured:
        ours = [path for path in loaded if path.name.startswith(("libhipblaslt.", "libhipblaslt-"))]
        libraries = [Library("hipblaslt", str(path), "") for path in ours]
        return Captured(sorted(folder.glob("hipblaslt.*.log")), libraries)

    def derived_files(self, tables: Sequence[Result]) -> dict[str, bytes]:
        with _readable():
            texts = dict(zip(override.FILE_NAMES, map(override.override_text, tables), strict=False))
        return {name: text.encode() for name, text in texts.items() if text}

    def notices(self, tables: Sequence[Result]) -> list[str]:
        with _readable():
            count = sum(map(entries.unsettled_count, tables))
        left_out = f"Override entries that are left out, since they are not settled: {count}"
        return [f"{left_out}; `tune` into this folder, without --scheduler, settles them."] if count else []

    def shared_entry(self, device: Device, problem: Problem) -> Hashable:
        return entries.key_of(problem, entries.layout_of(device))

    def deployment(self, folder: Path, tables: Sequence[Result], options: RunOptions) -> Deployment:
        from hotshape.backends.amd.deployment import OverrideDeployment

        if options.check:
            raise InputError(f"--check is for NVIDIA GPUs, but {folder} is for AMD's; leave it out.")
        with _readable():
            return OverrideDeployment(folder, tables, options)


@contextlib.contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise InputError(f"An AMD row in results.json is damaged ({error!r}); run `tune` again.") from error


PLUGIN = HipblasltPlugin("hipblaslt", "amd")
