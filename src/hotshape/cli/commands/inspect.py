from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from hotshape.cli import flags
from hotshape.cli.inputs import WorkloadFlags


@flags.grouped
def inspect(
    inputs: WorkloadFlags,
    against: Annotated[
        Path | None, Option(metavar="DIR", help="Say how much of the workload this result covers.")
    ] = None,
    top: Annotated[int, Option(metavar="N", min=0, help="The problems to list; 0 lists all.")] = 40,
    as_json: flags.Json = False,
) -> None:
    """Show a workload and where its time goes; needs no device.

    \b
    Examples:
      hotshape inspect calls.log
      hotshape inspect trace.json.gz --against tuned
    """
    import msgspec

    from hotshape.report.terminal import warn
    from hotshape.report.workload_view import print_workload
    from hotshape.store.result_files import JSON_NAME, json_text, read_results
    from hotshape.workload import inspection
    from hotshape.workload.coverage import coverage

    earlier = against and read_results(against.parent if against.name == JSON_NAME else against)
    workload = inputs.read(gpu_time_suffices=True)
    for note in workload.notes:
        warn(note)
    covered = coverage(workload, earlier) if earlier and workload.entries else None
    if as_json:
        extra = {"against": msgspec.to_builtins(covered)} if covered else {}
        print(json_text(inspection.to_json(workload) | extra), end="")
    else:
        print_workload(workload, top, covered)


def register(app: Typer) -> None:
    app.command()(inspect)
