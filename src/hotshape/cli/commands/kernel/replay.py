from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from hotshape.cli import flags

if TYPE_CHECKING:
    from hotshape.backends.replay.runs import Replay


def replay(
    file: Annotated[
        Path, Argument(metavar="FILE", help="A Kernel Tuner cache, a T4 file, or a CSV with a `us` column.")
    ],
    max_fevals: Annotated[int, Option(metavar="N", help="Evaluations in each run.")] = 100,
    seeds: Annotated[int, Option(metavar="N", help="Runs, each with the next seed.")] = 1,
    seed: Annotated[int, Option(metavar="N", help="Of the first run.")] = 0,
    strategy: flags.Strategy = None,
    warm_start: Annotated[
        list[Path] | None, Option(metavar="FILE", help="The same kernel recorded elsewhere; repeatable.")
    ] = None,
    noise: Annotated[float, Option(metavar="PERCENT", help="Disturb each time that is seen.")] = 0.0,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="Charge the recorded costs, and stop at this much.")
    ] = None,
    by_time: Annotated[
        bool, Option("--by-time", help="Seek the least time in a file that has another objective.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Run a search strategy on a recorded space; needs no device.

    \b
    Example:
      hotshape kernel replay A100.json.gz --max-fevals 50 --seeds 10 --warm-start A4000.json.gz
    """
    from hotshape.backends.replay.runs import replay_file
    from hotshape.records.settings import parse_duration
    from hotshape.store.result_files import json_text

    result = replay_file(
        file,
        max_fevals=max_fevals,
        seeds=range(seed, seed + seeds),
        strategy=strategy,
        warm_start=warm_start or (),
        noise_percent=noise,
        budget_s=None if budget is None else parse_duration(budget),
        by_time=by_time,
    )
    print(json_text(result.to_json()) if as_json else _table(result), end="")


def _table(result: "Replay") -> str:
    from hotshape.report.terminal import microseconds
    from hotshape.support.text import plain

    lines = ["seed  evaluations       best µs  of optimum  configuration"]
    for run in result.runs:
        best = " ".join(f"{name}={value}" for name, value in (run.best or {}).items()) or "all failed"
        figures = f"{len(run.tried):11}  {microseconds(run.best_us):>12}  {run.fraction_of_optimum:10.3f}"
        lines.append(plain(f"{run.seed:4}  {figures}  {best}"))
    lines.append(
        f"{result.strategy} reached {result.fraction_of_optimum:.3f} of the optimum, which is "
        f"{microseconds(result.optimum_us)} µs among {result.configurations:,} configurations."
    )
    return "\n".join(lines) + "\n"


def register(app: Typer) -> None:
    app.command()(replay)
