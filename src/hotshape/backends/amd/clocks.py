"""Cap the GPUs' clocks for a run. The cap outlives the process, so a note on disk says what to undo."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from hotshape.engine.workers.signals import uninterrupted
from hotshape.errors import UnavailableError
from hotshape.support.files import cache_dir

CAP_MHZ = 1900
_CAPPED = "DETERMINISM"  # the performance level
_TIMEOUT_S = 60
# In a process of its own, since the HIP runtime cannot be unloaded. It honours *_VISIBLE_DEVICES.
_ASK_HIP = """
import ctypes, sys
address = ctypes.create_string_buffer(64)
status = ctypes.CDLL(sys.argv[1]).hipDeviceGetPCIBusId(address, 64, int(sys.argv[2]))
print(address.value.decode() if status == 0 else "")
"""


@contextlib.contextmanager
def capped(devices: Sequence[int], notice: Callable[[str], None]) -> Iterator[None]:
    """Raises UnavailableError, with every clock as it was, unless all of `devices` can be capped."""
    with contextlib.ExitStack() as undo:
        for address, number in _smi_numbers(devices).items():
            if _level(number) is None:  # as in a virtual machine
                raise UnavailableError(
                    f"amd-smi shows no performance level for GPU {address}, so a cap could not be confirmed; "
                    "leave out --lock-clocks."
                )
            try:
                _notes().mkdir(parents=True, exist_ok=True)
                note = undo.enter_context((_notes() / address).open("ab"))
                fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)  # held for as long as this run lives
            except BlockingIOError:
                raise UnavailableError(
                    f"Another run has capped the clock of GPU {address}; wait for it."
                ) from None
            except OSError as error:
                raise UnavailableError(f"Cannot write in {_notes()}: {error.strerror}.") from error
            undo.callback(_reset, address, number, notice)
            if failure := _cap(number):
                if _level(number) not in (_CAPPED, None):  # or it may have taken effect, and is lifted
                    _forget(address)
                raise UnavailableError(
                    f"Cannot cap the clock of GPU {address} ({failure}); that takes a GPU that supports it, "
                    "and `sudo -n amd-smi` without a password. Or leave out --lock-clocks."
                )
        yield


def undo_abandoned(notice: Callable[[str], None]) -> None:
    """Lift the caps of killed runs. A note that nobody holds is such a run's."""
    for path in sorted(_notes().glob("*")):
        with contextlib.suppress(BlockingIOError, FileNotFoundError), path.open("rb") as note:
            fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
            notice(f"An earlier run left the clock of GPU {path.name} capped; undoing that.")
            try:
                _reset(path.name, _listed_gpus().get(path.name, path.name), notice)
            except UnavailableError as error:
                notice(str(error))


def _notes() -> Path:
    return cache_dir() / "capped-clocks" / socket.gethostname()  # a home folder may serve many machines


def _forget(address: str) -> None:
    (_notes() / address).unlink(missing_ok=True)


def _reset(address: str, number: str, notice: Callable[[str], None]) -> None:
    if not (_notes() / address).exists():
        return
    if failure := _lift(number):
        notice(
            f"The clock of GPU {address} is still capped ({failure}); "
            f"run `sudo amd-smi reset -g {number} --perf-determinism`."
        )
    else:
        _forget(address)


def _cap(number: str) -> str:
    """Any failure. amd-smi ends with status 0 when the driver refuses, so the level is read back."""
    output, failure = _as_root("set", "-g", number, "--perf-determinism", str(CAP_MHZ))
    # An earlier cap at another frequency would show the same level.
    if failure := failure or _complaint(output):
        return failure
    return "" if (level := _level(number)) == _CAPPED else _has_level(level)


def _lift(number: str) -> str:
    """Any failure. Only the level counts: nothing is left to do for a GPU that was reset meanwhile."""
    with uninterrupted():
        output, failure = _as_root("reset", "-g", number, "--perf-determinism")
        if (level := _level(number)) not in (_CAPPED, None):
            return ""
    return failure or _complaint(output) or _has_level(level)


def _level(number: str) -> str | None:
    """Such as AUTO. It is taken from the text, since the shape of the JSON differs between releases."""
    output, _ = _run(_amd_smi(), "metric", "-g", number, "--perf-level")
    return match[1] if (match := re.search(r"AMDSMI_DEV_PERF_LEVEL_(?!UNKNOWN)(\w+)", output)) else None


def _has_level(level: str | None) -> str:
    return f"its performance level is {level}" if level else "amd-smi shows no performance level"


def _complaint(output: str) -> str:
    return match[0].strip() if (match := re.search(r".*Unable to .*", output)) else ""


def _rocm() -> Path:
    return Path(os.environ.get("ROCM_PATH") or "/opt/rocm")


def _amd_smi() -> str:
    """As a whole path, since sudo has a PATH of its own."""
    if found := shutil.which("amd-smi") or shutil.which("amd-smi", path=_rocm() / "bin"):
        return found
    raise UnavailableError("Capping a clock needs amd-smi, which was not found; install it or set ROCM_PATH.")


def _run(*command: str) -> tuple[str, str]:
    """The output, and any failure. It runs in a group of its own, out of Ctrl-C's reach."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_S,
            process_group=0,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return "", str(error)
    last_words = (done.stderr or done.stdout).strip().rpartition("\n")[2]
    return done.stdout, (last_words or f"status {done.returncode}") if done.returncode else ""


def _as_root(*arguments: str) -> tuple[str, str]:
    sudo = ("sudo", "-n") if os.geteuid() or shutil.which("sudo") else ()
    return _run(*sudo, _amd_smi(), *arguments)


def _listed_gpus() -> dict[str, str]:
    """amd-smi's number for each PCI address."""
    output, failure = _run(_amd_smi(), "list", "--json")
    try:
        gpus, _ = json.JSONDecoder().raw_decode(output.lstrip())  # a list of network cards may follow
        return {str(gpu["bdf"]).lower(): str(int(gpu["gpu"])) for gpu in gpus}
    except (ValueError, KeyError, TypeError) as error:
        raise UnavailableError(f"Cannot read `amd-smi list --json` ({failure or error}).") from error


def _smi_numbers(devices: Sequence[int]) -> dict[str, str]:
    """By PCI address, since HIP and amd-smi need not number GPUs alike."""
    listed = _listed_gpus()
    if len(listed) == 1:
        return listed
    bundled = _rocm() / "lib" / "libamdhip64.so"
    runtime = str(bundled) if bundled.exists() else bundled.name
    numbers = {}
    for device in devices:
        output, failure = _run(sys.executable, "-I", "-c", _ASK_HIP, runtime, str(device))
        if (address := output.strip().lower()) not in listed:
            cause = failure or f"HIP gives {address or 'no address'}, which amd-smi does not list"
            raise UnavailableError(
                f"Cannot tell which GPU hipblaslt:{device} is ({cause}); set ROCM_PATH, or "
                "leave out --lock-clocks."
            )
        numbers[address] = listed[address]
    return numbers
