"""Run a program with a folder's winners, and find out what they did."""

import contextlib
import os
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from hotshape.deploy.counts import read_counts
from hotshape.deploy.cuda_run import can_preload_from, cuda_environment, without_runtime
from hotshape.deploy.program import run_program
from hotshape.deploy.usage import Proof
from hotshape.errors import InputError
from hotshape.files import cache_dir
from hotshape.measure.statistics import compare
from hotshape.store.result_files import read_results
from hotshape.trial import Comparison
from hotshape.workload.model import Entry, Workload
from hotshape.workload.own_format import write_workload

MISSES_NAME = "misses.json"


class Deployment:
    """Raises InputError, here or in `environment`, if the folder's winners cannot be used."""

    def __init__(self, folder: Path, *, check: bool = False, scratch_limit_bytes: int | None = None) -> None:
        self.folder = folder
        self.result = read_results(folder)
        self._check = check
        self._scratch_limit_bytes = scratch_limit_bytes
        self._amd = None
        backends = {device.backend for table in self.result.tables for device in table.devices}
        if backends == {"hipblaslt"}:
            from hotshape.deploy.amd_run import AmdRun

            if check:
                raise InputError(f"--check is for NVIDIA GPUs, but {folder} is for AMD's; leave it out.")
            self._amd = AmdRun(folder, self.result)
        elif backends != {"cuda"}:
            raise InputError(
                f"{folder} holds no GPU winners; those for the CPU are used through hotshape.load."
            )

    def environment(self, home: Path, counts: Path | None) -> dict[str, str]:
        """The variables to add. Files that they name are written into `home`."""
        if self._amd is None:
            limit = self._scratch_limit_bytes
            return cuda_environment(self.result, home, counts, check=self._check, scratch_limit_bytes=limit)
        if refusal := self._amd.check():
            raise InputError(refusal)
        return self._amd.environment(counts)

    @property
    def unset(self) -> Sequence[str]:
        """Variables that would keep the winners from running."""
        return self._amd.unset if self._amd else ()

    def applied(self, variables: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if name not in self.unset} | variables

    def baseline(self, scratch: Path) -> dict[str, str]:
        """The environment to compare with. Ours may hold the winners already, as after `--print-env`."""
        ours = self.applied({})
        return self._amd.without_winners(ours, scratch) if self._amd else without_runtime(ours)

    def warnings(self, proof: Proof) -> list[str]:
        if not (problems := self._amd.unverified(proof.problems) if self._amd else []):
            return []
        more = f" and {len(problems) - 1:,} more" if problems[1:] else ""
        return [
            f"hipBLASLt cannot tell {problems[0].label}{more} from a tuned problem of the same sizes, and "
            f"may run its winner there UNVERIFIED. Tune again with {self.folder / MISSES_NAME} added."
        ]

    def proof(self, counts: Path) -> Proof:
        return Proof.of(self._amd.counts(counts)) if self._amd else read_counts(counts)

    def save_misses(self, proof: Proof) -> Path | None:
        """Write the problems that had no winner as a workload, if there are any."""
        missed = sorted(
            (u for u in proof.problems if u.misses), key=lambda u: (u.problem.m, u.problem.n, u.problem.k)
        )
        path = self.folder / MISSES_NAME
        if missed:
            write_workload(path, Workload(tuple(Entry(u.problem, u.misses, u.origin) for u in missed)))
            return path
        if proof.calls:
            with contextlib.suppress(OSError):
                path.unlink()  # an earlier run's, which no longer holds
        return None


@contextlib.contextmanager
def temporary_home() -> Iterator[Path]:
    """In the cache if it can be, since /tmp is often mounted so that no library can be loaded from it."""
    with contextlib.suppress(OSError):
        cache_dir().mkdir(parents=True, exist_ok=True)
    usable = os.access(cache_dir(), os.W_OK) and can_preload_from(cache_dir())
    scratch = tempfile.TemporaryDirectory(
        prefix="run-", dir=cache_dir() if usable else None, ignore_cleanup_errors=True
    )
    with scratch as name:
        yield Path(name)


def compare_runs(
    command: Sequence[str], baseline: dict[str, str], environment: dict[str, str], pairs: int
) -> tuple[int, Comparison | None]:
    """Wall time without the winners and with them. A run that fails ends it, with its status."""
    tuned_first = [index % 2 == 0 for index in range(pairs)]
    random.shuffle(tuned_first)
    rounds = []
    for first in tuned_first:
        us = {}
        for tuned in (first, not first):
            started = time.perf_counter()
            if status := run_program(command, environment if tuned else baseline):
                return status, None
            us[tuned] = (time.perf_counter() - started) * 1e6
        rounds.append((us[False], us[True]))
    return 0, compare(rounds)
