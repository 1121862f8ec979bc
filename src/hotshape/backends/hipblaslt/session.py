"""A run on AMD GPUs: the clock cap around the search, and after it the override file."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from hotshape.backends.hipblaslt import clocks, override
from hotshape.backends.hipblaslt.entries import related_count
from hotshape.backends.hipblaslt.old_deployment import Deployment
from hotshape.backends.hipblaslt.program import find_bench
from hotshape.backends.hipblaslt.runner import Runner
from hotshape.backends.options import BackendOptions
from hotshape.engine import Progress
from hotshape.errors import InputError
from hotshape.files import write_whole
from hotshape.problem import Origin, Problem
from hotshape.result import Result
from hotshape.settings import Settings
from hotshape.workers.signals import termination_as_interrupt
from hotshape.workload.model import Entry, Workload

_MOST_RESERVED = 0.4  # of the budget, for the work after the search
_SETTLING_S = 2.0  # a guess, for one problem
_SWIZZLED = (
    "With --swizzle-a these are other problems than the logged ones, defaults included: the winners "
    "hold only once the application stores A transposed and swizzled."
)


class Session:
    def __init__(
        self, devices: Sequence[str], options: BackendOptions, folder: Path, progress: Progress | None
    ) -> None:
        self._numbers = [int(device.partition(":")[2]) for device in devices]
        self._options = options.amd
        self._folder = folder
        self._progress = progress
        self._notices: list[str] = []
        bench = find_bench(options.amd.hipblaslt)
        assert bench, "discovery found it"
        self._runner = Runner(bench, self._numbers[0], options.amd, options.workspace_bytes)

    def tune(
        self,
        search: Callable[[Workload, Settings], Result],
        workload: Workload,
        settings: Settings,
        started: float,
    ) -> Result:
        if self._options.swizzle_a:
            workload = _swizzled(workload)
        self._earlier_records()  # so that a file that cannot take the result is refused before any work
        clocks.undo_abandoned(self._notice)
        with termination_as_interrupt(), contextlib.ExitStack() as held:
            if self._options.lock_clocks:
                held.enter_context(clocks.capped(self._numbers, self._notice))
            reserved_s = min(_MOST_RESERVED * settings.budget_s, self._after_search_s(workload))
            result = search(workload, replace(settings, budget_s=settings.budget_s - reserved_s))
            if any(problem.default_us for problem in result.problems):
                deployment = Deployment(self._runner, result, settings, self._folder, self._notice)
                result = deployment.finish(started + settings.budget_s)
                self._write(result)
        problems = [
            replace(p, label=f"{p.label} swizzled") if p.problem["swizzle_a"] else p for p in result.problems
        ]
        return replace(
            result,
            budget_s=settings.budget_s,
            elapsed_s=time.monotonic() - started,
            notices=(*result.notices, *self._notices),
            problems=tuple(problems),
        )

    def _notice(self, text: str) -> None:
        self._notices.append(text)
        if self._progress:
            self._progress.notice(text)

    def _after_search_s(self, workload: Workload) -> float:
        found = self._runner.installation
        related = related_count((entry.problem for entry in workload.entries), found.layout)
        starts = (8 if related else 2) + sum(entry.origin.api in ("cpp", "mix") for entry in workload.entries)
        return starts * found.startup_s + related * _SETTLING_S

    def _earlier_records(self) -> tuple[Path, str] | None:
        """The file that HIPBLASLT_TUNING_FILE names, and what it holds."""
        if not (name := os.environ.get("HIPBLASLT_TUNING_FILE")):
            return None
        path, revision = Path(os.path.realpath(name)), self._runner.installation.revision
        if not path.parent.is_dir():
            raise InputError(f"HIPBLASLT_TUNING_FILE names {name}, but there is no folder {path.parent}.")
        try:
            text = path.read_text() if path.exists() else ""
        except (OSError, UnicodeError) as error:
            raise InputError(f"Cannot read {name}, which HIPBLASLT_TUNING_FILE names: {error}.") from error
        ours = path == (self._folder / override.FILE_NAME).resolve()
        if text.strip() and not ours and override.revision_of(text) != revision:
            raise InputError(
                f"HIPBLASLT_TUNING_FILE names {name}, which is no tuning file of hipBLASLt revision "
                f"{revision}; move it away or name another."
            )
        return None if ours else (path, text)

    def _write(self, result: Result) -> None:
        if (text := override.override_text(result)) is None:
            self._notice("This hipBLASLt reads no override file; that takes ROCm 6.4 or later.")
            return
        write_whole(self._folder / override.FILE_NAME, text)
        if earlier := self._earlier_records():
            write_whole(earlier[0], override.merged_text(earlier[1], text))


def _swizzled(workload: Workload) -> Workload:
    calls: Counter[Problem] = Counter()
    origins: dict[Problem, Origin] = {}
    for entry in workload.entries:
        old = entry.problem
        stride = old.m * old.k if old.stride_a else 0
        problem = replace(old, trans_a="T", lda=old.k, stride_a=stride, swizzle_a=True)
        calls[problem] += entry.calls
        origins.setdefault(problem, entry.origin)
    entries = tuple(Entry(problem, count, origins[problem]) for problem, count in calls.items())
    return replace(workload, entries=entries, notes=(*workload.notes, _SWIZZLED))
