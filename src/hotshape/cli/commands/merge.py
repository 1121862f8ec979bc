import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from hotshape.cli import flags


def merge(
    folders: Annotated[list[Path], Argument(metavar="DIR", help="Folders that `tune` wrote.")],
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="The joined result folder.")],
    report: flags.Report = True,
    as_json: flags.Json = False,
) -> None:
    """Join results from separate machines.

    Equal devices get one table, and different models one each.

    \b
    Example:
      hotshape merge node1/tuned node2/tuned --out tuned
    """
    from hotshape.cli.conclusion import show
    from hotshape.commands import merge as merging
    from hotshape.report.page.writing import write_after_run
    from hotshape.report.terminal import warn
    from hotshape.store.result_files import REPORT_NAME, check_report

    if report:
        check_report(out / REPORT_NAME)
    result = merging.merge(folders, out)
    for text in result.notices:
        warn(text)
    if report:
        write_after_run(out, result, math.inf, announce=True)
    show(result, as_json)


def register(app: Typer) -> None:
    app.command()(merge)
