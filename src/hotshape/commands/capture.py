"""The job of `capture`: each back end has the program record its calls in a folder, which is then read."""

import contextlib
import os
import re
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from hotshape.backends.plugin import Variables
from hotshape.backends.registry import BACKENDS, plugin
from hotshape.deploy.outputs import WORKLOAD, check_output
from hotshape.deploy.program import applied, as_command, run_program, unstoppable
from hotshape.errors import HotshapeError, InputError
from hotshape.store.trust import remember_program
from hotshape.support.files import StrPath, is_stream
from hotshape.workload.model import NoCallsError, Workload
from hotshape.workload.own_format import write_workload
from hotshape.workload.reading import read_workload

GRAPHS_NOTE = (
    "A call inside a CUDA or HIP graph is logged once, however often the graph is replayed. Capture with "
    "graphs off (vLLM: --enforce-eager; SGLang: --disable-cuda-graph), or weigh with `tune --tokens "
    "1:500,32:200`."
)
_LOADED = re.compile(rb"calling init: (.+)")
_WATCH_S = 0.05


class CaptureResult(msgspec.Struct, frozen=True, kw_only=True):
    status: int  # the program's; a signal's number is negated
    workload: Workload | None = None  # None if none was written, and then the file is left as it was
    notices: tuple[str, ...] = ()
    error: str | None = None  # why calls that the program made were not written


def capture(
    command: Sequence[StrPath], output: StrPath, *, warn: Callable[[str], object] | None = None
) -> CaptureResult:
    """Run a program, and write its GEMM calls to `output` as a workload.

    Once the program has started, nothing is raised, and Ctrl-C only stops the program. `warn` is told what
    cannot wait for the result. Raises HotshapeError for a program that cannot start or an unfit `output`.
    """
    words, output = as_command(command), Path(output)
    check_output(output, WORKLOAD)
    try:
        # Beside the output, since logs grow large and the temporary folder may be in memory.
        beside = None if is_stream(output) else Path(os.path.realpath(output)).parent
        folder = Path(tempfile.mkdtemp(prefix=f".{output.name[:50]}.", dir=beside)).absolute()
    except OSError as error:
        raise InputError(f"Cannot write in {output.parent}: {error.strerror}.") from error
    # The loader's own log names each library, however the program came to open it.
    variables: Variables = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(folder / "loader")}
    for name in BACKENDS:
        variables |= plugin(name).capture_environment(folder)

    with unstoppable(
        lambda: warn and warn(f"Still reading the logs in {folder}; the capture is nearly done.")
    ):
        try:
            with _watching_space(folder) as filled:
                status = run_program(words, applied(variables))
        except HotshapeError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        try:
            result = _written(folder, output, status, filled.is_set())
        except HotshapeError as error:
            return CaptureResult(status=status, error=f"{error} The logs are kept in {_kept(folder)}.")
        shutil.rmtree(folder, ignore_errors=True)
        return result


def _written(folder: Path, output: Path, status: int, disk_filled: bool) -> CaptureResult:
    loaded = _loaded_libraries(folder)
    found = [plugin(name).captured(folder, loaded) for name in BACKENDS]
    files = [file for each in found for file in each.files]
    # A back end that saw calls speaks first.
    libraries = [
        library for each in sorted(found, key=lambda each: not each.files) for library in each.libraries
    ]
    # The libraries say nothing when a write fails. Only a signal excuses a log that ends in mid-line.
    if disk_filled or (status >= 0 and any(map(_cut_off, files))):
        cause = (
            "The disk filled up"
            if disk_filled
            else "A log is cut off, by a full disk, a limit or a killed process,"
        )
        raise HotshapeError(
            f"{cause} so the capture is INCOMPLETE and {output} was not written. Capture again with more "
            "room, or give `tune` the logs to use the calls that they hold."
        )
    try:
        workload = read_workload(*files, allow_empty=True)
    except NoCallsError:
        return CaptureResult(
            status=status, notices=(_why_nothing(status, [each.path for each in libraries]),)
        )
    notices = [*workload.notes, GRAPHS_NOTE]
    if workload.skipped:
        notices.append(f"Damaged records in the logs were skipped. The first: {workload.skipped[0]}.")
    if len({library.version for library in libraries}) > 1:
        notices.append(f"The program loaded several GEMM libraries; the one recorded is {libraries[0].path}.")
    workload = msgspec.structs.replace(workload, library=libraries[0] if libraries else None, skipped=())
    check_output(output, WORKLOAD)  # the program may have written there meanwhile
    write_workload(output, workload)
    if workload.library:
        remember_program(workload.library.path)
    return CaptureResult(status=status, workload=workload, notices=tuple(notices))


def _loaded_libraries(folder: Path) -> list[Path]:
    paths = (path for log in folder.glob("loader.*") for path in _LOADED.findall(log.read_bytes()))
    texts = (os.fsdecode(path).encode(errors="replace").decode() for path in paths)  # fit for JSON
    counted = Counter(os.path.normpath(Path(text).absolute()) for text in texts)
    return [Path(path) for path, _ in counted.most_common()]


@contextlib.contextmanager
def _watching_space(folder: Path) -> Iterator[threading.Event]:
    """Set if the disk is full at any look. The program may free space again before it ends."""
    filled, ended = threading.Event(), threading.Event()

    def look() -> None:
        with contextlib.suppress(OSError):
            space = os.statvfs(folder)
            blocks = space.f_bavail if os.geteuid() else space.f_bfree
            if (space.f_blocks and not blocks) or (space.f_files and not space.f_ffree):
                filled.set()

    def watch() -> None:
        while not ended.wait(_WATCH_S):
            look()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield filled
    finally:
        ended.set()
    look()
    try:  # a quota shows only when something is written
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(2**13))
            probe.flush()
            os.fsync(probe.fileno())
    except FileNotFoundError:
        pass
    except OSError:
        filled.set()


def _cut_off(log: Path) -> bool:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 1))
        return file.read(1) not in (b"", b"\n")


def _kept(folder: Path) -> Path:
    """Under a name that is not hidden, with only what `tune` reads."""
    with contextlib.suppress(OSError):
        for log in folder.glob("loader.*"):
            log.unlink()
        return folder.rename(folder.with_name(folder.name.lstrip(".")))
    return folder


def _why_nothing(status: int, loaded: Sequence[str]) -> str:
    if loaded:
        causes = (
            f"The program loaded {loaded[0]} but logged no GEMM. It may have run on the CPU, used kernels "
            "of its own (Triton, CUTLASS), used rocBLAS (in PyTorch set TORCH_BLAS_PREFER_HIPBLASLT=1), or "
            "set the log variables itself."
        )
    else:
        causes = (
            "The program loaded neither cuBLASLt nor hipBLASLt. It may have run on the CPU, or its workers "
            "may run where our environment does not reach: in a container, under sudo or ssh, or in a "
            "running daemon."
        )
    failed = " It also ended with an error, perhaps before its first GEMM." if status else ""
    return f"Nothing was recorded. {causes}{failed}"
