"""The main job: from a workload to verified winners in a folder."""

import functools
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from hotshape import engine, ranges
from hotshape.backends.options import AmdOptions, BackendOptions
from hotshape.backends.registry import worker_specs
from hotshape.errors import InputError
from hotshape.files import StrPath, as_paths
from hotshape.report.page import writing
from hotshape.report.progress import show_progress
from hotshape.result import Result
from hotshape.search.strategy import check_strategy
from hotshape.settings import Settings, parse_duration, parse_size
from hotshape.store.database import Store
from hotshape.store.result_files import JSON_NAME, write_results
from hotshape.store.trust import remember_programs
from hotshape.task import Gemm
from hotshape.workers.cluster_link import Cluster, resolve_cluster
from hotshape.workers.pool import LocalPool, Pool
from hotshape.workers.signals import uninterrupted
from hotshape.workload.model import Workload
from hotshape.workload.reading import read_workload

_NO_GPU = "No GPU was found, so this run tunes for the processor. `hotshape devices` says what is missing."
_NO_OVERRIDE = (
    "For the override file, run this again without --scheduler on a machine with that GPU; it resumes."
)


def tune(
    workload: Workload | StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    budget: str | float = "2m",
    backend: str = "auto",
    devices: str | None = None,
    seed: int = 0,
    strategy: str | None = None,
    warm_start: StrPath | Sequence[StrPath] = (),
    min_share: float = 0.1,
    min_gain: float = 1.0,
    cast: str | None = None,
    cublas: StrPath | None = None,
    workspace: str | int = "256MiB",
    allow_reduced_precision: bool = False,
    scheduler: StrPath | Cluster | None = None,
    amd: AmdOptions | None = None,
    report: bool = True,
    progress: bool = False,
    started: float | None = None,
) -> Result:
    """Tune a workload, or the files that hold one, and write the results to the folder `out`.

    The arguments are the flags of `hotshape tune`, with those for AMD in `amd`. `budget` is wall time,
    counted from this call or from `started` on `time.monotonic`. A second call with the same folder
    resumes. Ctrl-C ends the run early, with `Result.interrupted` set. Raises HotshapeError for bad input
    or when nothing can run it.
    """
    started = time.monotonic() if started is None else started
    settings = Settings(
        budget_s=parse_duration(budget),
        min_share_percent=min_share,
        min_gain_percent=min_gain,
        seed=seed,
        strategy=strategy,
        warm_start=tuple(map(str, as_paths(warm_start))),
    )
    check_strategy(strategy)
    if not isinstance(workload, Workload):
        workload = read_workload(*as_paths(workload))
    if cast is not None:
        workload = workload.cast(cast)
    options = BackendOptions(
        cublas=os.fspath(cublas) if cublas else None,
        recorded_library=workload.library,
        workspace_bytes=parse_size(workspace),
        allow_reduced_precision=allow_reduced_precision,
        amd=amd or AmdOptions(),
    )
    make_pool: Callable[[], Pool]
    if scheduler is None:
        specs = worker_specs(backend, devices, options)
        make_pool, where = functools.partial(LocalPool, specs), specs[0].device
    else:
        make_pool, where = _cluster_pool(scheduler, backend, devices, options), "a cluster"
    if where.startswith("cpu:") and backend == "auto" and "cpu" not in (devices or "").lower():
        workload = msgspec.structs.replace(workload, notes=(*workload.notes, _NO_GPU))
    on_amd = where.startswith("hipblaslt:")
    if not on_amd and (options.amd.lock_clocks or options.amd.swizzle_a):
        raise InputError(f"--lock-clocks and --swizzle-a are for local AMD GPUs, but this run is on {where}.")

    folder = Path(out)
    with Store(folder) as store, show_progress(settings.budget_s, progress) as display:
        if report:
            writing.load_ahead()

        def search(workload: Workload, settings: Settings) -> Result:
            tasks = [Gemm(entry.problem, entry.origin).task(entry.calls) for entry in workload.entries]
            shared: dict[str, Any] = {"started": started, "progress": display, "notices": workload.notes}
            if on_amd:  # the override file matches exact sizes, and its session sees to token counts
                return engine.run(tasks, make_pool(), store, settings, **shared)
            return ranges.tune(tasks, make_pool, store, settings, **shared)

        kept_s = writing.reserve_s(len(workload.entries), settings.budget_s) if report else 0.0
        shorter = msgspec.structs.replace(settings, budget_s=settings.budget_s - kept_s)
        if on_amd:
            from hotshape.backends.hipblaslt.session import Session

            session = Session([spec.device for spec in specs], options, folder, display)
            result = session.tune(search, workload, shorter, started)
        else:
            result = search(workload, shorter)
        first, *others = (msgspec.structs.replace(each, budget_s=settings.budget_s) for each in result.tables)
        result = msgspec.structs.replace(first, other_models=tuple(others))
        if scheduler and result.devices and result.devices[0].backend == "hipblaslt":
            result = msgspec.structs.replace(result, notices=(*result.notices, _NO_OVERRIDE))
            if display:
                display.notice(_NO_OVERRIDE)
        # A run that measured nothing must not replace one that did.
        measured = any(problem.default_us for table in result.tables for problem in table.problems)
        if replaces := measured or not (folder / JSON_NAME).exists():
            with uninterrupted():
                write_results(folder, result)
    if scheduler is None:
        remember_programs(result)
    if report and replaces:
        writing.write_after_run(folder, result, started, progress)
    return result


def _cluster_pool(
    scheduler: StrPath | Cluster, backend: str, devices: str | None, options: BackendOptions
) -> Callable[[], Pool]:
    cluster = resolve_cluster(scheduler)
    from hotshape.workers.cluster_pool import DaskPool

    arguments = {"backend": backend, "devices": devices, "options": options}
    return functools.partial(DaskPool, cluster, "hotshape.backends.registry:offered_specs", arguments)
