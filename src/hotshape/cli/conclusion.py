"""How a command that tuned something ends."""

import typer

from hotshape.errors import UnavailableError
from hotshape.report.closing import print_result
from hotshape.result import Result, Status
from hotshape.store.result_files import json_text


def conclude(result: Result, as_json: bool) -> None:
    """Print a result, and exit with the status that it deserves."""
    if as_json:
        print(json_text(result.to_json()), end="")
    else:
        print_result(result)
    if result.interrupted:
        raise typer.Exit(130)
    if result.count(Status.UNSUPPORTED) == len(result.problems):
        raise UnavailableError(f"None of the problems can be tuned here: {result.problems[0].reason}.")
    if result.count(Status.FAILED):
        raise typer.Exit(1)
