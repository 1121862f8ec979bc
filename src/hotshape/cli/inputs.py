"""The arguments that name a workload, which `inspect` and `tune` share."""

import dataclasses
import os
import re
import stat
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from hotshape.errors import InputError

if TYPE_CHECKING:
    from hotshape.workload.model import Workload

EXAMPLES = Path(__file__).parents[1] / "examples"
_EXAMPLE = EXAMPLES / "skinny_f32.csv"


@dataclasses.dataclass(frozen=True)
class WorkloadFlags:
    files: Annotated[
        list[Path] | None,
        Argument(
            metavar="FILE", help="Logs, traces, tables of shapes, or folders of them; - is standard input."
        ),
    ] = None
    shape: Annotated[
        list[str] | None,
        Option(
            metavar="MxNxK",
            help="Outputs x tokens x inputs, or a layout too, as in NN:64x64x512; repeatable.",
        ),
    ] = None
    example: Annotated[bool, Option("--example", help="Take the bundled example: skinny f32 GEMMs.")] = False
    dtype: Annotated[
        str | None, Option(metavar="TYPE", help="The type, for --shape and tables that name none.")
    ] = None
    tokens: Annotated[
        str | None, Option(metavar="N:WEIGHT,...", help="Multiply the calls with these token counts.")
    ] = None
    strict: Annotated[bool, Option("--strict", help="Make a damaged record an error.")] = False
    input_file: Annotated[Path | None, Option("--input_file", hidden=True)] = None  # QuickTune's spelling

    def read(self, gpu_time_suffices: bool = False) -> "Workload":
        from hotshape.workload.reading import read_workload

        weights = None if self.tokens is None else _token_weights(self.tokens)
        paths = [*(self.files or []), *filter(None, [self.input_file, _EXAMPLE if self.example else None])]
        if not paths and not self.shape:
            if not _input_is_piped():
                raise InputError("Name a file of GEMM calls, or pass --shape or --example.")
            paths = [Path("-")]
        workload = read_workload(
            *paths,
            dtype=self.dtype,
            shapes=self.shape or (),
            strict=self.strict,
            gpu_time_suffices=gpu_time_suffices,
        )
        return workload.weight_tokens(weights) if weights else workload


def _token_weights(text: str) -> dict[int, int]:
    pairs = [re.fullmatch(r" *([1-9][0-9]{0,9}) *: *([1-9][0-9]{0,9}) *", item) for item in text.split(",")]
    weights = {int(pair[1]): int(pair[2]) for pair in pairs if pair}
    if len(weights) < len(pairs):
        raise InputError(
            f"--tokens {text!r} does not give each token count once, with a whole weight above 0; "
            "write it like 1:500,32:200."
        )
    return weights


def _input_is_piped() -> bool:
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)
