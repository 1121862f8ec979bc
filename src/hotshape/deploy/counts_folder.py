"""A folder for one run's counters. It goes when the run ends or, if that was killed, when the next starts."""

import contextlib
import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hotshape.files import cache_dir


@contextlib.contextmanager
def counts_folder() -> Iterator[Path]:
    with contextlib.ExitStack() as stack:
        try:
            folder = _claimed(cache_dir() / "runs", stack)
        except OSError:
            folder = Path(tempfile.mkdtemp(prefix="hotshape-run-"))
        try:
            yield folder
        finally:
            stack.close()
            shutil.rmtree(folder, ignore_errors=True)


def _claimed(runs: Path, stack: contextlib.ExitStack) -> Path:
    """A run holds its folder's lock, which the kernel frees however the run ends."""
    runs.mkdir(parents=True, exist_ok=True)
    with (runs / ".lock").open("ab") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)  # or a folder could be swept before it is locked
        for other in runs.glob("run-*"):
            with contextlib.suppress(OSError):
                with (other / ".lock").open("ab") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(other)
        folder = Path(tempfile.mkdtemp(prefix="run-", dir=runs))
        fcntl.flock(stack.enter_context((folder / ".lock").open("ab")), fcntl.LOCK_EX)
    return folder
