"""The job of `kernel tune`: each chosen tuner in turn, on the one engine."""

import contextlib
import functools
import re
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from hotshape.backends.source import cases as kernel_cases
from hotshape.backends.source.cases import CHECK_VERSION
from hotshape.backends.source.code import Code
from hotshape.backends.source.definition import BYTES, Case, Kernel
from hotshape.backends.source.discovery import cluster_request, worker_specs
from hotshape.backends.source.outputs.cache_files import write_caches
from hotshape.backends.source.tuners import find_tuners, load, select
from hotshape.commands.kernel_simulation import kernel_for, simulate
from hotshape.deploy.carry_over import earlier_tables, publish_run, with_rows
from hotshape.deploy.publishing import check_folder
from hotshape.engine import session as engine
from hotshape.engine.search.strategy import check_strategy
from hotshape.engine.workers.cluster_link import Cluster, resolve_cluster
from hotshape.engine.workers.pool import LocalPool, Pool
from hotshape.errors import HotshapeError, InputError
from hotshape.records.result import Result, TaskResult
from hotshape.records.settings import Settings, parse_duration, parse_size
from hotshape.records.task import Task
from hotshape.records.trial import Trial
from hotshape.report.page import writing
from hotshape.report.progress import show_progress
from hotshape.store.database import Store
from hotshape.store.result_files import REPORT_NAME, check_report
from hotshape.store.trace import read_trace
from hotshape.store.trust import remember_programs
from hotshape.support.files import StrPath, as_paths
from hotshape.support.folders import make_folder

_LEAST_BUDGET_S = 0.5  # enough for a tuner to report that its cases got no time


@dataclass
class TunerRun:
    """What became of one tuner: a result, an error, or the lines of a simulation."""

    name: str
    result: Result | None = None
    error: HotshapeError | None = None
    simulated: Sequence[str] = ()
    # Examples of failed candidates, by device key and task key.
    failed: dict[str, dict[str, list[Trial]]] = field(default_factory=dict)


@dataclass
class _ReadyTuner:
    run: TunerRun
    code: Code
    tasks: list[Task]
    make_pool: Callable[[], Pool]
    notices: list[str]


def tune_kernels(
    tuners: StrPath | Sequence[StrPath] = (),
    output_dir: StrPath = "output",
    *,
    algo_regex: str | None = None,
    case_regex: str | None = None,
    size: str | int | None = None,
    iterations: int | None = None,
    include_default_config: bool = True,
    max_fevals: int = 100,
    strategy: str | None = None,
    simulation_mode: bool = False,
    arch_name: str | None = None,
    seed: int = 0,
    budget: str | float = "10m",
    devices: str | None = None,
    scheduler: StrPath | Cluster | None = None,
    report: bool = True,
    progress: bool = False,
    started: float | None = None,
) -> list[TunerRun]:
    """Tune the kernels of these files or folders, and the built-in ones if there are none or a pattern.

    The arguments are the flags of `hotshape kernel tune`. A tuner that fails has its error in its run, and
    the others go on. Raises HotshapeError for bad arguments.
    """
    started = time.monotonic() if started is None else started
    paths = as_paths(tuners)
    files = find_tuners(paths, built_in=not paths or algo_regex is not None)
    files = files if algo_regex is None else select(files, algo_regex)
    check_strategy(strategy)
    for flag, count in (("--max-fevals", max_fevals), ("--iterations", iterations)):
        if count is not None and count < 1:
            raise InputError(f"{flag} is {count}, but it must be at least 1.")
    if simulation_mode and not re.fullmatch(r"\w+", arch_name or ""):
        raise InputError("--simulation-mode needs the recordings' --arch-name, such as gfx942 or sm_90.")
    settings = Settings(
        budget_s=parse_duration(budget),
        min_share_percent=0,
        seed=secrets.randbelow(2**31) if seed == -1 else seed,
        strategy=strategy,
        max_trials=None if strategy == "brute_force" else max_fevals,
    )
    cluster = None if scheduler is None else resolve_cluster(scheduler)
    folder, size_bytes = Path(output_dir), parse_size(size or 0)
    kernel_cases.chosen([Case()], case_regex)  # a bad pattern is no one tuner's fault

    def wanted(kernel: Kernel) -> list[Case]:
        if cases := kernel_cases.chosen(kernel_cases.resized(kernel, size_bytes), case_regex):
            return cases
        raise InputError(f"--case-regex selects none of its cases, which read {kernel.cases[0].label!r}.")

    runs, ready = [TunerRun(name) for name in files], []
    for run, file in zip(runs, files.values(), strict=True):
        try:
            if simulation_mode and arch_name:
                kernel = kernel_for(load(file), arch_name)
                run.simulated = list(simulate(run.name, kernel, wanted(kernel), arch_name, folder, settings))
                continue
            code, make_pool = _workers(file, devices, iterations, cluster)
            cases = kernel_cases.resized(code.kernel, size_bytes)
            unsized = size_bytes and BYTES not in cases[0].sizes
            notices = [f"{run.name} has no size named `bytes`, so --size does not affect it."] * bool(unsized)
            tasks = kernel_cases.tasks_for(run.name, code, wanted(code.kernel), cases)
            ready.append(_ReadyTuner(run, code, tasks, make_pool, notices))
        except HotshapeError as error:
            run.error = error

    if ready:
        make_folder(folder)
        if report:
            writing.load_ahead()
    for position, tuner in enumerate(ready):
        # By the number of cases; what one tuner leaves goes to those after it.
        share = len(tuner.tasks) / sum(len(later.tasks) for later in ready[position:])
        begins = time.monotonic() if position else started
        budget_s = max(_LEAST_BUDGET_S, share * (started + settings.budget_s - begins))
        try:
            own = msgspec.structs.replace(settings, budget_s=budget_s)
            tuner.run.result = _tune(tuner, folder, own, begins, include_default_config, report, progress)
        except HotshapeError as error:
            tuner.run.error = error
        if result := tuner.run.result:
            if cluster is None:
                remember_programs(result)
            if result.interrupted:
                break
    return runs


def _workers(
    file: Path, devices: str | None, iterations: int | None, cluster: Cluster | None
) -> tuple[Code, Callable[[], Pool]]:
    if cluster is None:
        code, specs = worker_specs(file, load(file), devices, iterations)
        return code, functools.partial(LocalPool, specs)
    from hotshape.engine.workers.cluster_pool import DaskPool

    code, request = cluster_request(file, load(file), devices, iterations)
    return code, functools.partial(
        DaskPool, cluster, "hotshape.backends.source.discovery:offered_specs", request
    )


def _still_current(earlier: Sequence[Result], tuner: _ReadyTuner) -> list[Result]:
    """The rows of the kernel as it is now, whether or not this run has their cases."""
    kernel, fingerprint = tuner.code.kernel, tuner.code.fingerprint
    keys = {task.label: task.key for task in tuner.tasks}

    def is_current(row: TaskResult) -> bool:
        if row.label in keys:
            return row.key == keys[row.label]
        subject = kernel_cases.as_case(row.subject)
        case = kernel_cases.case_of(subject)
        declared = kernel_cases.resized(kernel, case.sizes.get(BYTES))
        if all(case.label != each.label for each in declared):
            return False  # so the tuner is not asked for its default
        return row.key == kernel_cases.task_key(subject, fingerprint, kernel.default_for(case))

    # A winner that passed only a weaker check is not carried over; the search tries it first instead.
    checked = (t for t in earlier if t.devices[0].versions.get("method", "").endswith(CHECK_VERSION))
    tables = (with_rows(table, filter(is_current, table.problems)) for table in checked)
    return [table for table in tables if table.problems]


def _tune(
    tuner: _ReadyTuner,
    folder: Path,
    settings: Settings,
    started: float,
    with_default: bool,
    report: bool,
    progress: bool,
) -> Result:
    out = folder / tuner.run.name
    check_folder(out, [])
    if report:
        check_report(out / REPORT_NAME)
    with Store(out) as store, show_progress(settings.budget_s, progress) as display:
        earlier = earlier_tables(out)
        result = engine.run(
            tuner.tasks,
            tuner.make_pool(),
            store,
            settings,
            started=started,
            progress=display,
            notices=tuner.notices,
        )
        if not result.devices or (earlier and not any(table.measured for table in result.tables)):
            return result  # a run that measured nothing must not replace one that did
        current = _still_current(earlier, tuner)
        result, whole = publish_run(store, result, current, settings.min_gain_percent / 100)
        # The names tell only architectures apart, so of two such models the first is written last, and stays.
        for table in reversed(result.tables):
            write_caches(folder, tuner.code, tuner.tasks, store, table, with_default)
    for table in result.tables:
        if keys := [row.key for row in table.problems if row.failures]:
            device = table.devices[0].key
            with contextlib.suppress(InputError):
                tuner.run.failed[device] = read_trace(out, device, dict.fromkeys(keys)).failed
    if report and whole:
        writing.write_after_run(out, whole, started, progress)
    return result
