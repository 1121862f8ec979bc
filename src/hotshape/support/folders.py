"""Making a folder for output, and keeping other runs out of it."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

from hotshape.errors import InputError


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}; choose another.") from error


@contextlib.contextmanager
def held(folder: Path) -> Iterator[None]:
    """Be the folder's one writer. The lock ends with the process, however that ends."""
    make_folder(folder)
    with contextlib.ExitStack() as opened:
        try:
            fcntl.flock(opened.enter_context((folder / ".lock").open("ab")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another run is writing to {folder}; wait for it or choose another.") from None
        except OSError as error:
            raise InputError(f"Cannot write in {folder}: {error.strerror}; choose another.") from error
        yield
