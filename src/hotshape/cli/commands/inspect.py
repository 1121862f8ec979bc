from typer import Typer

from hotshape.cli import flags
from hotshape.cli.inputs import WorkloadFlags


@flags.grouped
def inspect(inputs: WorkloadFlags, as_json: flags.Json = False) -> None:
    """Show a workload; needs no device.

    \b
    Example:
      hotshape inspect calls.log
    """
    from hotshape.store.result_files import json_text

    workload = inputs.read()
    if as_json:
        print(json_text(workload.to_json()), end="")
    else:
        for entry in workload.entries:
            print(entry.calls, entry.problem.label)


def register(app: Typer) -> None:
    app.command()(inspect)
