from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from hotshape.cli import flags
from hotshape.errors import InputError


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder that `tune` or `kernel tune` wrote.")],
    against: Annotated[
        Path | None, Option(metavar="OTHER", help="Compare with this result, such as an earlier one.")
    ] = None,
    fail_on_regression: Annotated[
        bool, Option("--fail-on-regression", help="Exit with 1 if DIR is slower than OTHER.")
    ] = False,
    threshold: Annotated[float, Option(metavar="PERCENT", help="The least change that counts.")] = 5.0,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="The page. [default: DIR/report.html]")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Show a result again, or compare two, and write report.html.

    \b
    Example:
      hotshape report tuned
      hotshape report upgraded --against baseline --fail-on-regression
    """
    if fail_on_regression and against is None:
        raise InputError("--fail-on-regression needs a result to compare with; name it with --against.")
    import msgspec

    from hotshape.cli.conclusion import show
    from hotshape.commands import report as reporting
    from hotshape.errors import HotshapeError
    from hotshape.report.comparison_view import print_comparison
    from hotshape.report.terminal import warn
    from hotshape.store.result_files import json_text

    found = reporting.read_report(folder, against, threshold)
    # A page that cannot be written, as in a read-only folder, must not decide a comparison.
    try:
        messages, status = [f"The report is in {path}." for path in reporting.write_pages(found, out)], 0
    except HotshapeError as error:
        page_was_wanted = against is None or out is not None
        if page_was_wanted and isinstance(error, InputError):
            raise
        messages, status = [f"{error} No page was written."], int(page_was_wanted)
    if against is not None and as_json:
        comparisons = msgspec.to_builtins(found.comparisons)
        print(json_text({"schema": 1, "regressed": found.regressed, "comparisons": comparisons}), end="")
    elif against is not None:
        for comparison in found.comparisons:
            print_comparison(comparison)
    elif as_json and folder not in found.results and folder.is_dir():
        tuners = {path.name: {"result": result.to_json()} for path, result in found.results.items()}
        print(json_text({"schema": 1, "tuners": tuners}), end="")
    else:
        for result in found.results.values():
            show(result, as_json)
    for path in found.unpaired:
        warn(f"{path} has no counterpart, so it is not compared.")
    for message in messages:
        warn(message)
    raise Exit(1 if fail_on_regression and found.regressed else status)


def register(app: Typer) -> None:
    app.command()(report)
