"""The TensileLite configs in a folder: what each costs, and how far an earlier run got with it."""

import dataclasses
import enum
import math
import re
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from hotshape.backends.amd.tensile.problem_type import respelled
from hotshape.errors import InputError
from hotshape.support.digests import digest
from hotshape.support.text_input import read_text

_SUBFOLDERS = ("", "tunings", "optimizations")
_OUTPUT_FOLDER = re.compile(r"\d_[A-Za-z]+|input|test_library")  # TensileLite's numbered steps, and ours
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_LARGEST_CONFIG = 50_000_000  # values, once its aliases are expanded
_LARGEST_FILE_BYTES = 2**28
_POPULATION = 512  # of the genetic search, which does not try every kernel
# Only the ratios between jobs matter.
_FLOPS_PER_S, _ELEMENTS_PER_S, _LAUNCH_S = 1e15, 2.5e12, 2e-6


class JobState(enum.Enum):
    MISSING = enum.auto()
    COMPLETED = enum.auto()
    CHANGED = enum.auto()  # the config is no longer the one that was built
    FAILED = enum.auto()  # or interrupted


@dataclasses.dataclass(eq=False)
class Job:
    path: Path
    document: dict[str, Any]
    calls: int
    work: float  # the guessed time on the GPU

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def weight(self) -> float:
        return self.work * self.calls

    @property
    def build(self) -> Path:
        return self.path.with_name(f"build_{self.name}")

    @property
    def log(self) -> Path:
        return self.build / f"{self.name}-tensilelite.log"

    @property
    def working_copy(self) -> Path:
        """What TensileLite reads: the config with the device filled in."""
        return self.build / "input" / self.path.name

    @property
    def finished_copy(self) -> Path:
        """Where GEKO, too, keeps the config of a job that succeeded."""
        return self.build / self.path.name

    @property
    def logic(self) -> list[Path]:
        return sorted((self.build / "3_LibraryLogic").glob("*.yaml"))

    def for_run(self, device: int, fnuz_letters: bool) -> dict[str, Any]:
        """The content of the working copy."""
        settings = self.document.get("GlobalParameters")
        # Left to itself, one version installs a package for UseEffLike, and another waits for an answer.
        settings = {"UseEffLike": False, **(settings if isinstance(settings, dict) else {}), "Device": device}
        return respelled(self.document, fnuz_letters) | {"GlobalParameters": settings}

    def as_built(self) -> "Job":
        """With the config as TensileLite read it, where that was kept."""
        return dataclasses.replace(self, document=_read(self.finished_copy)[0] or self.document)

    def state(self) -> JobState:
        if not self.build.is_dir():
            return JobState.MISSING
        copy = next((path for path in (self.finished_copy, self.working_copy) if path.is_file()), None)
        if copy and _content(_read(copy)[0]) != _content(self.document):
            return JobState.CHANGED
        return JobState.COMPLETED if self.logic and copy != self.working_copy else JobState.FAILED

    def clear(self) -> None:
        """Make the build folder ready for a run. A changed config's old results are moved, not deleted.

        Raises FileExistsError rather than touch a folder that is not this job's.
        """
        self._check_is_ours(self.build)
        if self.state() is JobState.CHANGED:
            self._check_is_ours(previous := self.build.with_name(f"previous_{self.build.name}"))
            shutil.rmtree(previous, ignore_errors=True)
            self.build.rename(previous)
        for path in self.build.glob("*"):
            if _OUTPUT_FOLDER.fullmatch(path.name):
                shutil.rmtree(path)
        self.finished_copy.unlink(missing_ok=True)
        self.working_copy.parent.mkdir(parents=True)

    def _check_is_ours(self, build: Path) -> None:
        marks = (self.log.name, f"input/{self.path.name}", "1_BenchmarkProblems", "3_LibraryLogic")
        is_ours = any((build / mark).exists() for mark in marks)
        if not is_ours and any(path.suffix != ".checkpoint" for path in build.glob("*")):
            raise FileExistsError(f"{build} holds other files than a build of {self.name}; move it away")

    def searches(self) -> Iterator[tuple[dict[str, Any], dict[str, Any], list[list[int]]]]:
        """Each problem type with a search description and that one's exact sizes, as [M, N, batch, K]."""
        for problem_type, *searches in self.document["BenchmarkProblems"]:
            for search in searches:
                listed = [
                    size
                    for item in search["BenchmarkFinalParameters"]
                    for size in item.get("ProblemSizes", ())
                ]
                exact = [[int(number) for number in size["Exact"]] for size in listed if "Exact" in size]
                yield problem_type, search, [[*s[:2], 1, s[2]] if len(s) == 3 else s[:4] for s in exact]


def find_jobs(folder: Path) -> tuple[list[Job], list[str]]:
    """The jobs in `folder`, or else in its usual subfolder, and a sentence for each damaged file."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}; give the one that `tensile configs` wrote.")
    jobs: list[Job] = []
    damaged: list[str] = []
    for subfolder in _SUBFOLDERS:
        here = []
        for path in sorted((folder / subfolder).absolute().glob("*.y*ml")):
            document, text, fault = _read(path)
            if isinstance(document, dict) and "BenchmarkProblems" in document:
                calls = re.search(r"^# *calls: *([1-9]\d{0,17})\s*$", text, re.MULTILINE)
                jobs.append(Job(path, document, int(calls[1]) if calls else 1, 0.0))
            elif fault:
                here.append(f"{path} cannot be read ({fault}); mend it or move it away.")
        damaged = here if jobs else damaged + here
        if jobs:
            break
    if not jobs:
        raise InputError(
            damaged[0] if damaged else f"{folder} has no TensileLite configs; run `tensile configs` first."
        )
    if len({job.name for job in jobs}) < len(jobs):
        raise InputError(f"Two configs in {jobs[0].path.parent} differ only in their suffix; rename one.")
    works = {job: _work(job) for job in jobs}
    typical = statistics.median([work for work in works.values() if work] or [1.0])
    for job, work in works.items():
        job.work = work or typical
    return jobs, damaged


def _read(path: Path) -> tuple[Any, str, str]:
    """The document, its text, and the fault if there is one."""
    try:
        text = read_text(path, _LARGEST_FILE_BYTES)
        document = yaml.load(text, _Loader)
        if _size(document, {}) > _LARGEST_CONFIG:
            raise ValueError("its aliases expand to too much")
        return document, text, ""
    except (InputError, OSError, ValueError, yaml.YAMLError, RecursionError) as error:
        return None, "", " ".join(str(error).split())


def _size(node: Any, known: dict[int, int]) -> int:
    if isinstance(node, dict | list) and id(node) not in known:
        known[id(node)] = sum(
            _size(child, known) for child in (node.values() if isinstance(node, dict) else node)
        )
    return 1 + known.get(id(node), 0)


def _content(document: Any) -> str:
    """Equal for configs that differ only in comments, layout or what a run fills in."""
    if not isinstance(document, dict):
        return ""
    document = respelled(document, fnuz_letters=False)
    settings = document.get("GlobalParameters")
    settings = (settings if isinstance(settings, dict) else {}) | {"Device": 0, "UseEffLike": False}
    rest = [item for item in document.items() if item[0] != "GlobalParameters"]
    return digest([sorted(map(repr, settings.items())), sorted(map(repr, rest))])


def _work(job: Job) -> float:
    """Kernels × launches × the time of one launch over all sizes; 0 if the config does not say."""
    try:
        settings = job.document.get("GlobalParameters") or {}
        launches = settings.get("EnqueuesPerSync", 1) + settings.get("NumWarmups", 0)
        genetic = (job.document.get("Backend") or {}).get("Name") == "Ductile"
        work = 0.0
        for _, search, sizes in job.searches():
            forks = [item for fork in search.get("ForkParameters") or () for item in fork.items()]
            kernels = math.prod(math.prod(map(len, v)) if name == "Groups" else len(v) for name, v in forks)
            tried = min(kernels, _POPULATION) if genetic else kernels
            for m, n, batch, k in sizes:
                gemm_s = max(2 * m * n * k / _FLOPS_PER_S, (m * k + k * n + m * n) / _ELEMENTS_PER_S)
                work += tried * launches * (batch * gemm_s + _LAUNCH_S)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        return 0.0
    return work if 0 < work < math.inf else 0.0
