"""Find hipblaslt-bench, run it once, and learn which library and GPU it reaches."""

import contextlib
import functools
import os
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hotshape.backends.amd.hipblaslt import spelling
from hotshape.backends.amd.hipblaslt.dialect import Dialect
from hotshape.backends.amd.hipblaslt.output import read_banner, read_sections, split_cells
from hotshape.engine.workers.process_group import ProcessGroup
from hotshape.errors import UnavailableError
from hotshape.records.problem import Problem
from hotshape.records.trial import Outcome

NAME = "hipblaslt-bench"
INSTALL_HINT = f"build or install hipBLASLt's clients, and give the place of {NAME} with --hipblaslt"
PROBLEMS_FILE = "problems.yaml"  # a plain relative name, since the bench hands it to a shell unquoted
_FOLDERS = ("", "bin", "clients", "clients/staging", "build/release/clients", "build/release/clients/staging")
# Logging would overwrite the user's captured log, and the rest would change what the default is.
_INTERFERING = ("HIPBLASLT_LOG_", "HIPBLASLT_TUNING_", "HIPBLASLT_BENCH_")
_SMALL = Problem.of(128, 128, 128, "f16")
_FIRST_START_S = 120.0  # the library's kernels may have to come from a slow disk


class BenchRun(NamedTuple):
    stdout: str
    stderr: str
    outcome: Outcome
    reason: str  # unless the outcome is ok
    wall_s: float


class Installation(NamedTuple):
    """The library that a bench loads, and one GPU."""

    version: str
    revision: str
    device_count: int
    model: str
    target: str
    columns: tuple[str, ...]  # of a result row
    layout: str  # of the override file: "rows", "headed", or empty for a library that reads none
    record_columns: tuple[str, ...]  # in the headed layout; part of the key of `tensile configs`' timings
    compute_units: int  # 0 if the bench did not say
    startup_s: float


def find_bench(chosen: str | None) -> Path | None:
    """Raises UnavailableError if `chosen` holds no bench, since no other may take its place."""
    if chosen:
        if found := _bench_in(Path(chosen)):
            return found
        raise UnavailableError(f"There is no executable {NAME} in {chosen}; {INSTALL_HINT}.")
    roots = [
        os.environ.get("GEKO_HIPBLASLT_PATH"),
        os.environ.get("ROCM_PATH"),
        shutil.which(NAME),
        "/opt/rocm",
        "/usr/libexec/rocm/libhipblaslt1-bench",  # Debian's
    ]
    return next((found for root in roots if root and (found := _bench_in(Path(root)))), None)


def _bench_in(root: Path) -> Path | None:
    places = [root, *(root / folder / NAME for folder in _FOLDERS)]
    return next((p.absolute() for p in places if os.access(p, os.X_OK) and p.is_file()), None)


def clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_INTERFERING)}


def run_bench(
    bench: Path,
    arguments: Sequence[str],
    folder: Path,
    quiet_s: float,
    environment: Mapping[str, str],
) -> BenchRun:
    """Status 0 gives the outcome ok, which by itself proves nothing."""
    started = time.monotonic()
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            variables = {**clean_environment(), **environment}
            group = ProcessGroup([bench, *arguments], stdout, variables, errors=stderr, cwd=folder)
            with contextlib.closing(group):
                cause = group.wait(quiet_s)
            outcome = Outcome.CRASHED if cause else Outcome.OK
        except TimeoutError as silence:
            outcome, cause = Outcome.TIMED_OUT, str(silence)
        except OSError as error:
            outcome, cause = Outcome.CRASHED, f"could not be started: {error.strerror}"
        stdout.seek(0)
        stderr.seek(0)
        out, err = (file.read().decode("utf-8", errors="replace") for file in (stdout, stderr))
    return BenchRun(out, err, outcome, f"{NAME} {cause}" if cause else "", time.monotonic() - started)


@functools.cache
def probe(bench: Path, device: int = 0, quiet_s: float | None = None) -> Installation:
    """Have the bench tune one small GEMM, and see how it records it. Raises UnavailableError."""
    arguments = [
        *spelling.arguments(_SMALL),
        *spelling.flags({"algo_method": "heuristic", "requested_solution": 1, "cold_iters": 1, "iters": 1}),
        *("--print_kernel_info", "--device", str(device)),
    ]
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "tuning.txt")
        tuning_mode = {"HIPBLASLT_TUNING_FILE": str(record)}
        run = run_bench(bench, arguments, Path(folder), max(quiet_s or _FIRST_START_S, 10), tuning_mode)
        lines = record.read_text(encoding="utf-8", errors="replace").splitlines() if record.exists() else []
    banner = read_banner(run.stdout)
    if device not in banner.devices:
        cause = run.reason or f"{NAME} did not name it"
        raise UnavailableError(f"{bench} cannot open AMD GPU {device}: {cause}; check with amd-smi list.")
    blocks = [block for section in read_sections(run.stdout) for block in section.blocks]
    records = [split_cells(line) for line in lines[1:] if line.strip()]
    header = records[0] if records and "transA" in records[0] else []
    # With a version line but no record to copy, headers are safe: the reader of plain rows skips them.
    layout = "rows" if records and not header else "headed"
    return Installation(
        version=banner.version,
        revision=banner.revision,
        device_count=max(banner.device_count, device + 1),
        model=banner.devices[device][0] or "AMD GPU",
        target=banner.devices[device][1],
        columns=tuple(blocks[0].cells) if blocks else (),
        layout=layout if lines else "",
        record_columns=tuple(header),
        compute_units=int(records[-1][-1]) if records and records[-1][-1].isdecimal() else 0,
        startup_s=run.wall_s,
    )


@functools.cache
def dialect_of(bench: Path, found: Installation) -> Dialect:
    """The bench converts a --yaml file before it reads --help, so one start shows whether it can."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, PROBLEMS_FILE).write_text(spelling.yaml_line(spelling.entry(_SMALL)), encoding="utf-8")
        run = run_bench(bench, ["--yaml", PROBLEMS_FILE, "--help"], Path(folder), _FIRST_START_S, {})
        if yaml_failure := run.reason:
            run = run_bench(bench, ["--help"], Path(folder), _FIRST_START_S, {})
    return Dialect(found.version, found.target, run.stdout, yaml_failure)
