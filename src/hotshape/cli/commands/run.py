import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from hotshape.errors import HotshapeError, InputError

if TYPE_CHECKING:
    from hotshape.deploy.running import Deployment
    from hotshape.trial import Comparison


def run(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder that `tune` wrote.")],
    command: Annotated[
        list[str] | None, Argument(metavar="-- CMD", help="The program and its arguments.")
    ] = None,
    check: Annotated[bool, Option("--check", help="Compute each winner's first calls both ways.")] = False,
    compare: Annotated[
        int | None, Option(metavar="N", min=2, help="Time N runs with and N without winners.")
    ] = None,
    print_env: Annotated[bool, Option("--print-env", help="Print the variables, and run nothing.")] = False,
    counts: Annotated[
        Path | None, Option(metavar="DIR", help="Keep the counters here; without a program, report on them.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Also write the report as JSON.")] = None,
    scratch_limit: Annotated[
        str | None, Option(metavar="SIZE", help="The most scratch memory on each GPU. [default: 512MiB]")
    ] = None,
) -> None:
    """Run a program with the winners, and say which ran.

    \b
    Example:
      hotshape run tuned -- python serve.py
    """
    from hotshape.deploy.program import exit_as, run_program
    from hotshape.deploy.running import Deployment, compare_runs, temporary_home
    from hotshape.folders import make_folder
    from hotshape.report.terminal import warn
    from hotshape.settings import parse_size
    from hotshape.store.result_files import JSON_NAME

    limit = None if scratch_limit is None else parse_size(scratch_limit)
    if bool(command) == print_env and not (counts and not command):
        raise InputError("Give either a program after --, or --print-env.")
    if check and compare:
        raise InputError("--check slows the program down, so it cannot go with --compare.")
    if counts:
        make_folder(counts)
    if not command:
        deployment = Deployment(folder, check=check, scratch_limit_bytes=limit)
        if print_env:
            for name, value in deployment.environment(folder, counts).items():
                print(f"export {name}={shlex.quote(value)}")
            for name in deployment.unset:
                print(f"unset {name}")
        elif counts:
            _report(deployment, counts, report, None)
        return

    with temporary_home() as home:
        try:
            deployment = Deployment(folder, check=check, scratch_limit_bytes=limit)
            environment = deployment.applied(deployment.environment(home, counts or home))
        except HotshapeError as error:
            if check or compare or not (folder / JSON_NAME).exists():
                raise
            warn(f"{error} The program runs as before.")
            status = run_program(command, os.environ)
        else:
            if compare:
                with temporary_home() as aside:
                    status, comparison = compare_runs(
                        command, deployment.baseline(aside), environment, compare
                    )
            else:
                status, comparison = run_program(command, environment), None
            _report(deployment, counts or home, report, comparison)
    exit_as(status)


def _report(
    deployment: "Deployment", counts: Path, report: Path | None, comparison: "Comparison | None"
) -> None:
    from hotshape.files import write_whole
    from hotshape.report.proof import print_comparison, print_proof
    from hotshape.report.terminal import warn
    from hotshape.store.result_files import json_text

    proof = deployment.proof(counts)
    print_proof(proof, any(row.winner for table in deployment.result.tables for row in table.problems))
    for warning in deployment.warnings(proof):
        warn(warning)
    document = proof.to_json()
    if comparison:
        print_comparison(comparison)
        document |= {"speedup": comparison.speedup, "speedup_ci": comparison.speedup_ci}
    try:
        if report:
            write_whole(report, json_text(document))
        if misses := deployment.save_misses(proof):
            warn(f"The calls without a winner are in {misses}, which `tune` accepts.")
    except HotshapeError as error:  # the exit status is the program's, whatever happens here
        warn(str(error))


def register(app: Typer) -> None:
    app.command()(run)
