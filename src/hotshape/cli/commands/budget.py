import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from hotshape.errors import HotshapeError, InputError

OutputDir = Annotated[
    Path, Option("--output-dir", "--manifest-path", "-o", metavar="DIR", help="Made if missing.")
]


def allocate(
    total_budget: Annotated[int, Option(metavar="N", help="Instances for all ops together.")],
    active_ops: Annotated[str, Option(metavar="LIST", help="Names, separated by commas or semicolons.")],
    output_dir: Annotated[Path, Option(metavar="DIR", help="Made if missing.")],
    weights_file: Annotated[Path | None, Option(metavar="FILE", help="JSON with a map `weights`.")] = None,
    weights_from: Annotated[
        Path | None, Option(metavar="DIR", help="Weigh ops by their share of the time in this result.")
    ] = None,
    capacity: Annotated[
        list[str] | None,
        Option(metavar="OP=N,...", help="The most that an op can use; the rest is passed on."),
    ] = None,
) -> None:
    """Share a number of instances among ops, in place of Composable Kernel's allocate_budget.py.

    \b
    Example:
      hotshape budget allocate --total-budget 8000 --active-ops gemm_universal,grouped_gemm --output-dir build
    """
    from hotshape.instances import allocation, weights
    from hotshape.support.folders import make_folder
    from hotshape.support.text import plain

    try:
        if not (ops := allocation.op_names(active_ops)):
            raise InputError("No active ops specified")
        if weights_file and weights_from:
            raise InputError("--weights-file and --weights-from both give the weights; choose one.")
        if weights_file:
            used, origin = weights.from_file(ops, weights_file), f"those in {weights_file}"
        elif weights_from:
            used, origin = weights.measured(ops, weights_from), f"shares of the time in {weights_from}"
        else:
            table, used = weights.built_in(ops)
            origin = (
                f"Composable Kernel's {table} table. Your checkout's may differ; "
                "give its tile_engine/sampling/op_weights.json with --weights-file"
            )
        shares = allocation.allocate(total_budget, used, allocation.parse_capacities(capacity or (), ops))
        make_folder(output_dir)
        allocation.write_allocation(output_dir, total_budget, used, shares)
    except HotshapeError as error:  # as the script reports it, since builds look for that
        print(f"ERROR: {plain(str(error))}", file=sys.stderr)
        raise Exit(1) from None
    print(plain(f"Weights: {origin}."), file=sys.stderr)  # stdout stays the script's
    print(plain(allocation.summary(total_budget, shares), lines=True))


def sample(
    file: Annotated[Path, Argument(metavar="FILE", help="The feasible set: a JSON list of objects, or CSV.")],
    count: Annotated[int, Option("--max-instances", "--budget", "-n", min=0, metavar="N", help="How many.")],
    output_dir: OutputDir = Path(),
    op: Annotated[str, Option(metavar="NAME", help="For the manifest.")] = "gemm_universal",
    dtype: Annotated[str, Option("--dtype", "--datatype", metavar="TYPE", help="Such as fp16.")] = "",
    layout: Annotated[str, Option(metavar="NAME", help="Such as rcr.")] = "",
    arch: Annotated[str, Option("--arch", "--gpu-target", metavar="LIST", help="Such as gfx942.")] = "",
    tier: Annotated[str, Option(metavar="NAME", help="For the manifest.")] = "daily",
    seed: Annotated[
        str, Option(metavar="N", help="A number, or `daily` for one from the date, target, type and layout.")
    ] = "daily",
) -> None:
    """Choose instances that cover every value and lie far apart; write the manifest and print them as JSON.

    \b
    Example:
      hotshape budget sample feasible.json -n 500 --dtype fp16 --layout rcr --arch gfx942 -o build
    """
    import datetime
    import json

    from hotshape.instances import manifest, sampling
    from hotshape.report.terminal import warn
    from hotshape.support.files import write_whole
    from hotshape.support.folders import make_folder

    build = manifest.Build(op, dtype, layout, arch, tier)
    if seed != "daily" and not (seed.isdecimal() and len(seed) < 40):
        raise InputError(f"--seed is {seed!r}, but it must be `daily` or a whole number from 0.")
    number = build.daily_seed(datetime.date.today()) if seed == "daily" else int(seed)
    if (path := output_dir / build.file_name).resolve() == file.resolve():
        raise InputError(f"The manifest would overwrite {file}; choose another --output-dir.")
    instances = manifest.read_instances(file)
    positions, method, uncovered = sampling.sample(instances, count, number)
    chosen = [instances[position] for position in positions]
    make_folder(output_dir)
    write_whole(path, json.dumps(manifest.manifest(build, chosen, method, number), indent=2))
    if uncovered:
        listing = ", ".join(uncovered[:8]) + ", …" * (len(uncovered) > 8)
        warn(f"{count} instances do not cover every value; none has {listing}.")
    print("[" + ",\n ".join(map(json.dumps, chosen)) + "]")


def register(app: Typer) -> None:
    group = Typer(rich_markup_mode=None, no_args_is_help=True)
    group.command()(allocate)
    group.command()(sample)
    app.add_typer(
        group,
        name="budget",
        help="Instance budgets for a build.\n\n\b\nExample:\n  hotshape budget sample feasible.json -n 500",
    )
