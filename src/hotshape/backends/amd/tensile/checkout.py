"""TensileLite's programs in a hipBLASLt source checkout."""

import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from hotshape.backends.amd.hipblaslt.program import clean_environment
from hotshape.engine.workers.process_group import ProcessGroup
from hotshape.errors import HotshapeError, UnavailableError
from hotshape.support.folders import held

_PACKAGES = ("tensilelite", "Tensile")  # the second in ROCm 6.4
_OTHER_PLACES = {"TensileMergeLibrary": "Tensile/Utilities/merge.py"}
_CLIENTS = ("tensilelite/client/tensilelite-client", "client/tensile_client")
_LOGIC = "library/src/amd_detail/rocblaslt/src/Tensile/Logic/asm_full"
_TOOL_SILENCE_S = 3600.0  # linking and assembling can be quiet for long


class Checkout:
    def __init__(self, chosen: Path | None) -> None:
        if not (root := chosen or os.environ.get("GEKO_HIPBLASLT_PATH")):
            raise UnavailableError(
                "TensileLite needs hipBLASLt's sources; give their folder with --hipblaslt or "
                "GEKO_HIPBLASLT_PATH."
            )
        self.root = Path(root).absolute()
        self.shipped_logic = self.root / _LOGIC
        self._tensilelite = self.root / "tensilelite"

    @property
    def environment(self) -> dict[str, str]:
        variables = clean_environment()
        path = os.pathsep.join(filter(None, (str(self._tensilelite), variables.get("PYTHONPATH"))))
        return variables | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}  # or a busy job would look silent

    def command(self, name: str) -> list[str]:
        places = [f"{package}/bin/{name}" for package in _PACKAGES] + [_OTHER_PLACES.get(name, "")]
        if not (found := next((path for p in places if (path := self._tensilelite / p).is_file()), None)):
            raise UnavailableError(
                f"{self.root} has no tensilelite/{places[0]}; give hipBLASLt's sources with --hipblaslt."
            )
        return (
            [str(found)]
            if os.access(found, os.X_OK)
            else [shutil.which("python3") or sys.executable, str(found)]
        )

    def client(self, build: Path | None, notice: Callable[[str], None]) -> Path:
        """The program that measures kernels. It is built only if `build` does not hold it yet."""
        build = (build or self._tensilelite / "build_tmp").absolute()

        def built() -> Path | None:
            return next((build / name for name in _CLIENTS if (build / name).is_file()), None)

        if not built():
            if not (invoke := shutil.which("invoke")):
                raise UnavailableError(
                    f"{build} holds no TensileLite client, and building one needs `invoke`; install "
                    "tensilelite/requirements.txt, or give a finished build with --client_build_dir."
                )
            with held(build):
                notice(f"Building the TensileLite client in {build}.")
                self.run([invoke, "build-client", "--build-dir", build], build.with_name(f"{build.name}.log"))
        if not (client := built()):
            raise HotshapeError(f"The build left no {_CLIENTS[0]} in {build}; see {build}.log.")
        return client

    def run(self, command: Sequence[str | Path], log: Path) -> None:
        """Raises HotshapeError unless the tool succeeds."""
        try:
            with log.open("a+b") as output:
                group = ProcessGroup(command, output, self.environment, cwd=self._tensilelite)
                with contextlib.closing(group):
                    cause = group.wait(_TOOL_SILENCE_S)
        except OSError as error:  # which a timeout is too
            cause = f"failed: {error}"
        if cause:
            raise HotshapeError(f"{Path(command[0]).name} {cause}; see {log}.")
