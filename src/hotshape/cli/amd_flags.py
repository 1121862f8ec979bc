"""The flags of `tune` for AMD GPUs, each also in QuickTune's spelling."""

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hotshape.errors import InputError

if TYPE_CHECKING:
    from hotshape.backends.options import AmdOptions

Hipblaslt = Annotated[
    Path | None,
    Option(metavar="PATH", help="AMD: hipblaslt-bench, or the installation or checkout that holds it."),
]


@dataclasses.dataclass(frozen=True)
class AmdFlags:
    hipblaslt: Hipblaslt = None
    requested_solution: Annotated[
        int,
        Option(
            "--requested-solution",
            "--requested_solution",
            metavar="N",
            help="AMD: how many of the library's best guesses to time; -1 for all solutions.",
        ),
    ] = 128
    cold_iters: Annotated[
        int,
        Option("--cold-iters", "--cold_iters", metavar="N", help="AMD: untimed launches; -1 for automatic."),
    ] = -1
    iters: Annotated[int, Option(metavar="N", help="AMD: timed launches; -1 for automatic.")] = -1
    swizzle_a: Annotated[
        bool,
        Option("--swizzle-a", "--swizzleA", help="AMD: tune as if A were stored transposed and swizzled."),
    ] = False
    lock_clocks: Annotated[
        bool,
        Option(
            "--lock-clocks", "--stablize_gpu", help="AMD: cap the clock at 1900 MHz meanwhile, with sudo."
        ),
    ] = False
    bench_timeout: Annotated[
        str | None,
        Option(
            metavar="TIME", help="AMD: the silence after which the bench counts as hung. [default: by size]"
        ),
    ] = None
    gpu_id: Annotated[str | None, Option("--gpu_id", hidden=True)] = None

    def devices(self, chosen: str | None) -> str | None:
        if chosen is not None and self.gpu_id is not None:
            raise InputError("--gpu_id is another name for --devices; give only one of them.")
        # QuickTune's guide sets this variable to the same number, which is the machine's own.
        visible = [number.strip() for number in os.environ.get("HIP_VISIBLE_DEVICES", "").split(",")]
        if self.gpu_id and self.gpu_id in visible:
            return str(visible.index(self.gpu_id))
        return chosen if self.gpu_id is None else self.gpu_id

    def options(self) -> "AmdOptions":
        from hotshape.backends.options import AmdOptions
        from hotshape.records.settings import parse_duration

        return AmdOptions(
            hipblaslt=str(self.hipblaslt) if self.hipblaslt else None,
            requested_solution=self.requested_solution,
            cold_iters=self.cold_iters,
            iters=self.iters,
            swizzle_a=self.swizzle_a,
            lock_clocks=self.lock_clocks,
            bench_timeout_s=None if self.bench_timeout is None else parse_duration(self.bench_timeout),
        )
