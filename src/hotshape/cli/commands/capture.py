from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer


def capture(
    command: Annotated[list[str], Argument(metavar="-- CMD", help="The program and its arguments.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The workload file to write.")],
) -> None:
    """Run a program and record its GEMM calls.

    The program keeps its output, signals and exit status.

    \b
    Example:
      hotshape capture -o calls.json -- python serve.py
    """
    from hotshape.commands import capture as capturing
    from hotshape.deploy.program import exit_as
    from hotshape.report.terminal import warn

    result = capturing.capture(command, output, warn=warn)
    if workload := result.workload:
        library = f", made through {workload.library.path}" if workload.library else ""
        warn(f"Recorded {workload.calls:,} calls of {len(workload.entries):,} problems in {output}{library}.")
    for notice in result.notices:
        warn(notice)
    if result.error:
        warn(result.error)
    exit_as(result.status or (1 if result.error else 0))


def register(app: Typer) -> None:
    app.command(context_settings={"allow_interspersed_args": False})(capture)
