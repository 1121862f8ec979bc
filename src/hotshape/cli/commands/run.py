import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from hotshape.cli import flags
from hotshape.errors import InputError


def run(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder that `tune` wrote.")],
    command: Annotated[
        list[str] | None, Argument(metavar="-- CMD", help="The program and its arguments.")
    ] = None,
    check: Annotated[bool, Option("--check", help="Compute each winner's first calls both ways.")] = False,
    compare: Annotated[
        int | None, Option(metavar="N", min=2, help="Time the steps of N runs with and N without winners.")
    ] = None,
    print_env: Annotated[bool, Option("--print-env", help="Print the variables, and run nothing.")] = False,
    counts: Annotated[
        Path | None, Option(metavar="DIR", help="Keep the counters here; without a program, report on them.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Also write the report as JSON.")] = None,
    scratch_limit: Annotated[
        str | None,
        Option(
            metavar="SIZE", help="The most scratch memory on each GPU. [default: 512MiB, or by the capture]"
        ),
    ] = None,
    metric: flags.Metric = None,
    duration: flags.For = None,
    drive: flags.Drive = None,
    profile: flags.Profile = True,
) -> None:
    """Run a program with the winners, and say which ran.

    \b
    Example:
      hotshape run tuned -- python serve.py
    """
    from hotshape.cli.programs import print_run
    from hotshape.commands import run as running
    from hotshape.deploy.program import exit_as
    from hotshape.report.terminal import warn

    if bool(command) == print_env and not (counts and not command):
        raise InputError("Give either a program after --, or --print-env.")
    shared: dict[str, Any] = {"check": check, "counts": counts, "scratch_limit": scratch_limit, "warn": warn}
    if print_env:
        for name, value in running.run_environment(folder, **shared).items():
            line = f"unset {name}\n" if value is None else f"export {name}={shlex.quote(value)}\n"
            sys.stdout.buffer.write(os.fsencode(line))  # a path's own bytes, whatever the locale
        return
    result = running.run(
        folder,
        command or (),
        compare=compare,
        report=report,
        metric=metric,
        duration=duration,
        drive=drive,
        profile=profile,
        **shared,
    )
    print_run(result)
    exit_as(result.status)


def register(app: Typer) -> None:
    app.command()(run)
