from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from hotshape.cli.amd_flags import Hipblaslt
from hotshape.errors import InputError

Sources = Annotated[
    Path | None,
    Option("--hipblaslt", metavar="PATH", help="hipBLASLt's sources. [default: $GEKO_HIPBLASLT_PATH]"),
]
Folders = Annotated[
    list[Path] | None,
    Argument(metavar="[HIPBLASLT] DIR", help="The work folder, or the one with the configs."),
]
Workdir = Annotated[Path | None, Option("--workdir", "-w", metavar="DIR", help="In place of DIR.")]
Device = Annotated[int, Option("--device", "-d", min=0, metavar="N", help="The GPU that measures.")]


def configs(
    paths: Annotated[list[Path], Argument(metavar="[HIPBLASLT] LOG", help="A log, a profile or a table.")],
    device: Device = 0,
    thr: Annotated[
        float, Option(metavar="PERCENT", help="The least share of the time that gets a config.")
    ] = 0.1,
    architecture: Annotated[
        str, Option("--architecture", "-a", metavar="NAME", help="gfx942 or gfx950.")
    ] = "gfx950",
    workdir: Annotated[Path, Option("--workdir", "-w", metavar="DIR", help="For all output.")] = Path(
        "workdir"
    ),
    estimate: Annotated[bool, Option("--estimate", help="Rank by the roofline; needs no GPU.")] = False,
    hipblaslt: Hipblaslt = None,
    verbose: Annotated[bool, Option("--verbose", "-v", hidden=True)] = False,
) -> None:
    """Rank a workload's GEMMs, and write TensileLite configs for the heavy ones.

    \b
    Example:
      hotshape tensile configs profile.yaml --architecture gfx942 --workdir work
    """
    from hotshape.backends.amd.tensile.configs import TUNINGS, write_configs
    from hotshape.report.terminal import warn
    from hotshape.support.text import plain

    hipblaslt, log = _library_and(paths, hipblaslt, "log")
    written = write_configs(
        log,
        workdir,
        architecture=architecture,
        threshold_percent=thr,
        device=None if estimate else device,
        hipblaslt=str(hipblaslt) if hipblaslt else None,
        notice=warn,
    )
    share = f"{written.kept_percent:.1f}% of the {'estimated ' * estimate}time"
    print(
        plain(
            f"Sizes: {written.problems}, ranked in {written.ranked_csv}; kept: {written.kept}, with {share}."
        )
    )
    print(plain(f"TensileLite configs for {architecture}: {written.configs}, in {workdir / TUNINGS}."))
    if written.broken:
        raise Exit(1)


def run(
    paths: Folders = None,
    devices: Annotated[
        str | None, Option("--devices", "-d", metavar="LIST", help="Such as 0,1. [default: all]")
    ] = None,
    n_slots: Annotated[
        int, Option("--n_slots", "--n-slots", "-n", min=1, max=64, metavar="N", help="Jobs at once on a GPU.")
    ] = 4,
    client_build_dir: Annotated[
        Path | None,
        Option(
            "--client_build_dir",
            "--client-build-dir",
            "-c",
            metavar="DIR",
            help="Where the client is, or is built.",
        ),
    ] = None,
    hipblaslt: Sources = None,
    no_retry: Annotated[
        bool, Option("--no_retry", "--no-retry", help="Leave failed jobs as they are.")
    ] = False,
    silence_timeout: Annotated[
        str, Option(metavar="TIME", help="Stop a job that is silent for this long.")
    ] = "15m",
    verbose: Annotated[bool, Option("--verbose", "-v", help="Say when and where each job starts.")] = False,
    workdir: Workdir = None,
) -> None:
    """Run a folder's TensileLite configs, heaviest first, over several GPUs. Run it again to resume.

    \b
    Example:
      hotshape tensile run work --hipblaslt ~/hipblaslt --devices 0,1,2,3
    """
    from hotshape.backends.amd.tensile.run import TensileOptions, run_folder
    from hotshape.records.settings import parse_duration
    from hotshape.report.terminal import warn

    hipblaslt, folder = _library_and([*(paths or ()), *filter(None, [workdir])], hipblaslt, "folder")
    options = TensileOptions(
        hipblaslt=hipblaslt,
        devices=devices,
        slots=n_slots,
        client_build_dir=client_build_dir,
        retry=not no_retry,
        silence_s=parse_duration(silence_timeout),
        verbose=verbose,
    )
    tally = run_folder(folder, options, warn)
    print(
        f"Jobs: {tally.completed} completed, {tally.skipped} skipped as done before, {tally.failed} failed."
    )
    if tally.failed:
        raise Exit(1)


def merge(
    paths: Folders = None,
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="DIR", help="For the merged logic. [default: merged, in DIR]"),
    ] = None,
    logic: Annotated[
        Path | None,
        Option(metavar="DIR", help="The logic to merge into. [default: the checkout's for this GPU]"),
    ] = None,
    device: Device = 0,
    min_gain: Annotated[
        float, Option(metavar="PERCENT", help="The least gain over the stock library.")
    ] = 3.0,
    hipblaslt: Sources = None,
    workdir: Workdir = None,
) -> None:
    """Merge the new logic that is correct and faster than the stock library, with Tensile's own tool.

    \b
    Example:
      hotshape tensile merge work --hipblaslt ~/hipblaslt
    """
    from hotshape.backends.amd.tensile.merge import MergeOptions, merge_folder
    from hotshape.report.terminal import warn
    from hotshape.support.text import plain

    hipblaslt, folder = _library_and([*(paths or ()), *filter(None, [workdir])], hipblaslt, "folder")
    judgements, merged = merge_folder(folder, MergeOptions(hipblaslt, out, logic, device, min_gain), warn)
    for name, judgement in judgements.items():
        word = "merged" if judgement.accepted else "failed" if judgement.failed else "refused"
        print(plain(f"{word:<8}{name}: {judgement.text}"))
    if any(judgement.accepted for judgement in judgements.values()):
        print(plain(f"Copy the files in {merged} over the library's logic, rebuild it, and tune again."))
    else:
        print("Nothing was merged.")
    if any(judgement.failed for judgement in judgements.values()):
        raise Exit(1)


def _library_and(paths: list[Path], flag: Path | None, what: str) -> tuple[Path | None, Path]:
    """AMD's scripts take the library's path as their first argument."""
    if not 1 <= len(paths) <= (1 if flag else 2):
        raise InputError(f"Name one {what}, and hipBLASLt's path either before it or with --hipblaslt.")
    return paths[0] if len(paths) == 2 else flag, paths[-1]


def register(app: Typer) -> None:
    group = Typer(rich_markup_mode=None, no_args_is_help=True)
    for command in (configs, run, merge):
        group.command()(command)
    app.add_typer(
        group,
        name="tensile",
        help="Generate new kernels for AMD GPUs.\n\n\b\nExample:\n  hotshape tensile configs profile.yaml",
    )
