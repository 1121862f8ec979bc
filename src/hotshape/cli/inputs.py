"""The arguments that name a workload, which `inspect` and `tune` share."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from hotshape.errors import InputError

if TYPE_CHECKING:
    from hotshape.workload.model import Workload

EXAMPLE = Path(__file__).parents[1] / "examples" / "skinny_f32.csv"


@dataclasses.dataclass(frozen=True)
class WorkloadFlags:
    files: Annotated[
        list[Path] | None, Argument(metavar="FILE...", help="GEMM logs or tables of shapes.")
    ] = None
    example: Annotated[bool, Option("--example", help="Take the bundled example: skinny f32 GEMMs.")] = False
    dtype: Annotated[str | None, Option(metavar="TYPE", help="The type, for tables that name none.")] = None

    def read(self) -> "Workload":
        from hotshape.workload.reading import read_workload

        if not self.files and not self.example:
            raise InputError("Name a file of GEMM calls, or pass --example.")
        return read_workload(*(self.files or []), *([EXAMPLE] if self.example else []), dtype=self.dtype)
