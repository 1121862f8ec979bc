"""AMD GPUs: captured through hipBLASLt's log, and deployed by its override file."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from hotshape.backends.hipblaslt import override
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
from hotshape.backends.usage import Proof
from hotshape.device import Device
from hotshape.errors import InputError
from hotshape.problem import Library, Problem
from hotshape.result import Result
from hotshape.settings import Settings
from hotshape.store.trust import known_program

if TYPE_CHECKING:
    from hotshape.workload.model import Workload


class HipblasltPlugin(Plugin):
    export_formats = ("quicktune", "tunableop")

    def check_options(self, options: BackendOptions, where: str) -> None:
        pass

    def tune(self, run: LocalRun, workload: "Workload", settings: Settings) -> Result:
        from hotshape.backends.hipblaslt.session import Session

        session = Session([spec.device for spec in run.specs], run.options, run.folder, run.progress)
        return session.tune(run.search, workload, settings, run.started)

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

    def notices(self, tables: Sequence[Result]) -> list[str]:
        return ["No override file was written; `tune` into this folder settles and writes one."]

    def shared_entry(self, device: Device, problem: Problem) -> Hashable:
        from hotshape.backends.hipblaslt.entries import key_of, layout_of

        return key_of(problem, layout_of(device))

    def deployment(self, folder: Path, tables: Sequence[Result], options: RunOptions) -> Deployment:
        if options.check:
            raise InputError(f"--check is for NVIDIA GPUs, but {folder} is for AMD's; leave it out.")
        return _OverrideDeployment(folder, tables[0])


class _OverrideDeployment:
    def __init__(self, folder: Path, table: Result) -> None:
        from hotshape.deploy.amd_run import AmdRun

        self._folder, self._run = folder, AmdRun(folder, table)
        if refusal := self._run.check():
            raise InputError(refusal)

    def environment(self, counts: Path | None) -> Variables:
        return {**self._run.environment(counts), **dict.fromkeys(self._run.unset)}

    def baseline(self, counts: Path) -> Variables:
        return {**self.environment(counts), override.VARIABLE: None}

    def proof(self, counts: Path) -> Proof:
        return Proof.of(self._run.counts(counts))

    def warnings(self, proof: Proof) -> list[str]:
        if not (problems := self._run.unverified(proof.problems)):
            return []
        more = f" and {len(problems) - 1:,} more" if problems[1:] else ""
        return [
            f"hipBLASLt cannot tell {problems[0].label}{more} from a tuned problem of the same sizes, and "
            f"may run its winner there UNVERIFIED. Tune again with {self._folder / 'misses.json'} added."
        ]


PLUGIN = HipblasltPlugin("hipblaslt")
