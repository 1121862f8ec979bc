"""Run an application with the override file, and count from its own log which solutions ran."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from hotshape.backends.hipblaslt import hardware, override
from hotshape.backends.hipblaslt.entries import key_of
from hotshape.backends.hipblaslt.program import NAME, find_bench, probe
from hotshape.deploy.usage import Usage
from hotshape.errors import UnavailableError
from hotshape.problem import Origin, Problem
from hotshape.result import Result, gemm_of
from hotshape.workload.detection import read_source
from hotshape.workload.source import open_source
from hotshape.workload.tally import Findings

_ERRORS_AND_BENCH_LINES = "33"
_REFUSAL = b"override file git version are not the same"
_HEAD_BYTES = 2**20  # the library reads the file, and complains, before its first GEMM


class AmdRun:
    # These must not reach the application: with a level the library ignores the mask, and so logs no
    # calls, and with a tuning mode it ignores the override file.
    unset = ("HIPBLASLT_LOG_LEVEL", "HIPBLASLT_TUNING_MODE")

    def __init__(self, folder: Path, result: Result) -> None:
        self._file = (folder / override.FILE_NAME).absolute()
        self._device = result.devices[0]
        self._winners = {
            gemm_of(p).problem: str(p.winner.params["index"]) for p in result.problems if p.winner
        }

    def check(self) -> str | None:
        """Why the file must not be used here. The library would ignore a stale one without a word."""
        revision, architecture = self._device.versions["revision"], self._device.versions["architecture"]
        try:
            if override.revision_of(self._file.read_bytes().decode(errors="replace")) != revision:
                return (
                    f"{self._file} does not start with the version line of revision {revision}; tune again."
                )
        except OSError as error:
            return f"Cannot read {self._file}: {error.strerror}; tune again, with ROCm 6.4 or later."
        architectures = hardware.installed_architectures()
        # Without a bench the revision is left to the library, and `counts` shows if it refused the file.
        if bench := self._bench():
            try:
                found = probe(bench)
            except UnavailableError as error:
                return str(error)
            if found.revision != revision:
                return (
                    f"The winners are for hipBLASLt {revision}, but {bench} has {found.revision}; tune again."
                )
            architectures = [hardware.architecture(found.target)]
        if architecture not in architectures:
            here = ", ".join(sorted(set(architectures))) or "no AMD GPU"
            return f"The winners are for {architecture}, but this machine has {here}; tune again here."
        return None

    def environment(self, log_dir: Path | None) -> dict[str, str]:
        variables = {override.VARIABLE: str(self._file)}
        return variables | (_logging(log_dir) if log_dir else {})

    def without_winners(self, environment: Mapping[str, str], log_dir: Path) -> dict[str, str]:
        """It logs too, since that takes time."""
        rest = {name: value for name, value in environment.items() if name != override.VARIABLE}
        return rest | _logging(log_dir)

    def unverified(self, usages: Iterable[Usage]) -> list[Problem]:
        """Those that have no winner, but that the library cannot tell from a problem that has."""
        layout = str(self._device.details.get("override_layout", ""))
        rows = {key_of(problem, layout) for problem in self._winners}
        return [usage.problem for usage in usages if usage.misses and key_of(usage.problem, layout) in rows]

    def counts(self, log_dir: Path) -> list[Usage]:
        logs = (re.fullmatch(r"hipblaslt-(\d+)\.log", path.name) for path in sorted(log_dir.iterdir()))
        return [usage for log in logs if log for usage in self._usages(log_dir / log[0], int(log[1]))]

    def _bench(self) -> Path | None:
        """The one that tuned, where it still exists, since it may belong to the application's own build."""
        recorded = Path(str(self._device.details.get("bench", "")))
        # A result is data, so a program that came with it is never run.
        trusted = recorded.name == NAME and not recorded.resolve().is_relative_to(self._file.parent.resolve())
        usable = trusted and recorded.is_absolute() and os.access(recorded, os.X_OK)
        return find_bench(str(recorded) if usable else None)

    def _usages(self, log: Path, process: int) -> Iterator[Usage]:
        with log.open("rb") as file:
            refused = _REFUSAL in file.read(_HEAD_BYTES)
        with open_source(str(log)) as source:
            findings = Findings(source.name)
            read_source(source, findings)
        for tally in findings.tallies.values():
            for problem, origins in tally.origins.items():
                yield self._usage(problem, process, origins, refused)

    def _usage(self, problem: Problem, process: int, origins: dict[Origin, int], refused: bool) -> Usage:
        if (winner := self._winners.get(problem)) is None:
            return Usage(problem, process, 0, sum(origins.values()), {})
        hits, fallbacks = 0, Counter[str]()
        for origin, calls in origins.items():
            ran = dict(origin.algorithm).get("solution_index")
            if refused:
                fallbacks["the application's hipBLASLt is another build, and ignored the file"] += calls
            elif ran == winner:
                hits += calls
            else:
                fallbacks[f"solution {ran} ran instead" if ran else "the log names no solution"] += calls
        return Usage(problem, process, hits, 0, dict(fallbacks))


def _logging(log_dir: Path) -> dict[str, str]:
    return {
        "HIPBLASLT_LOG_MASK": _ERRORS_AND_BENCH_LINES,
        "HIPBLASLT_LOG_FILE": str(log_dir.absolute() / "hipblaslt-%i.log"),
    }
