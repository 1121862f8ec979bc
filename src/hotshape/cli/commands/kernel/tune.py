import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, Typer

from hotshape.cli import flags
from hotshape.cli.cluster_flags import ClusterFlags
from hotshape.cli.commands.kernel.listing import Tuners, list_tuners
from hotshape.cli.inputs import EXAMPLES

if TYPE_CHECKING:
    from hotshape.commands.kernel_tune import TunerRun


@flags.grouped
def tune(
    tuners: Tuners = None,
    example: Annotated[bool, Option("--example", help="Take the bundled example: a transpose in C.")] = False,
    algo_regex: Annotated[
        str | None, Option(metavar="REGEX", help="Tuners by name. [default: yours, or else the built-in]")
    ] = None,
    case_regex: Annotated[
        str | None, Option(metavar="REGEX", help="Cases by label, such as 'key_type=int value_type=short'.")
    ] = None,
    only_list: Annotated[bool, Option("--list", help="Show the tuners, and stop.")] = False,
    size: Annotated[str | None, Option(metavar="BYTES", help="Replaces each case's size `bytes`.")] = None,
    iterations: Annotated[
        int | None, Option(metavar="N", help="Calls in each sample. [default: 1 to 5, by their length]")
    ] = None,
    output_dir: Annotated[
        Path, Option("--output-dir", "--out", "-o", metavar="DIR", help="The result folder.")
    ] = Path("output"),
    include_default_config: Annotated[
        bool, Option(help="Put the default's time in the cache files; it is always measured.")
    ] = True,
    exclude_default_config: Annotated[bool, Option("--exclude-default-config", hidden=True)] = False,
    max_fevals: Annotated[int, Option(metavar="N", help="For each case; brute_force has no limit.")] = 100,
    strategy: flags.Strategy = None,
    simulation_mode: Annotated[bool, Option(help="Replay the folder's cache files, with no device.")] = False,
    arch_name: Annotated[str | None, Option(metavar="NAME", help="Whose files to replay.")] = None,
    # rocPRIM's run_tuning.py takes this flag, and does nothing with it either.
    save_metadata: Annotated[bool, Option(hidden=True)] = False,
    seed: flags.Seed = 0,
    budget: flags.Budget = "10m",
    devices: flags.Devices = None,
    report: flags.Report = True,
    as_json: flags.Json = False,
    *,
    dask: ClusterFlags,
) -> None:
    """Tune your own C, CUDA, HIP and Triton kernels, or the primitives of CUB and rocPRIM.

    Every candidate's output is checked. Run it again to resume.

    \b
    Examples:
      hotshape kernel tune --example --budget 20s
      hotshape kernel tune --algo-regex device_merge --case-regex 'key_type=int ' --budget 5m
    """
    started = time.monotonic()
    tuners = [*(tuners or ()), *[EXAMPLES / "tuning_transpose.py"] * example]
    if only_list:
        list_tuners(tuners)
        return
    from hotshape.commands.kernel_tune import tune_kernels

    runs = tune_kernels(
        tuners,
        output_dir,
        algo_regex=algo_regex,
        case_regex=case_regex,
        size=size,
        iterations=iterations,
        include_default_config=include_default_config and not exclude_default_config,
        max_fevals=max_fevals,
        strategy=strategy,
        simulation_mode=simulation_mode,
        arch_name=arch_name,
        seed=seed,
        budget=budget,
        devices=devices,
        scheduler=dask.cluster(),
        report=report,
        progress=True,
        started=started,
    )
    _show(runs, as_json)
    raise Exit(_status(runs))


def _show(runs: "list[TunerRun]", as_json: bool) -> None:
    from hotshape.cli.conclusion import nothing_measured
    from hotshape.report.closing import print_result
    from hotshape.report.kernel_view import case_lines
    from hotshape.report.terminal import warn
    from hotshape.store.result_files import json_text
    from hotshape.support.text import plain

    tuners = {}
    for run in runs:
        tuners[run.name] = {
            "result": run.result.to_json() if run.result else None,
            "error": str(run.error) if run.error else None,
            "simulated": run.simulated,
        }
        if run.error:
            warn(f"{run.name}: {run.error}")
        elif run.result and not as_json:
            for table in run.result.tables:
                print_result(table)
                failed = run.failed.get(table.devices[0].key, {}) if table.devices else {}
                for line in case_lines(table, failed):
                    print(plain(line))
        elif run.simulated and not as_json:
            print(*map(plain, run.simulated), sep="\n")
        if run.result and run.result.error:
            warn(f"{run.name} ended early, since {run.result.error}. Run the same command again to go on.")
        elif run.result and not run.result.interrupted and not _measured(run):
            warn(f"{run.name}: {nothing_measured(run.result)}")
    if as_json:
        print(json_text({"schema": 1, "tuners": tuners}), end="")


def _status(runs: "list[TunerRun]") -> int:
    from hotshape.errors import UnavailableError
    from hotshape.records.result import Status

    results = [table for run in runs if run.result for table in run.result.tables]
    if any(result.interrupted for result in results):
        return 130
    if all(isinstance(run.error, UnavailableError) for run in runs):
        return 2
    failed = any(r.error or r.count(Status.FAILED) or r.count(Status.UNSUPPORTED) for r in results)
    return int(failed or any(run.error or (run.result and not _measured(run)) for run in runs))


def _measured(run: "TunerRun") -> bool:
    return bool(run.result and any(table.measured for table in run.result.tables))


def register(app: Typer) -> None:
    app.command()(tune)
