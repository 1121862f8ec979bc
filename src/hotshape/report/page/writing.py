"""Write the page, with no harm to the budget or to the other results."""

import contextlib
import importlib
import logging
import math
import os
import threading
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from hotshape.engine.workers.signals import uninterrupted
from hotshape.errors import UnavailableError
from hotshape.records.result import Result
from hotshape.records.settings import leeway_s
from hotshape.report.comparison import TableComparison
from hotshape.report.terminal import warn
from hotshape.store.result_files import REPORT_NAME
from hotshape.support.files import write_whole

# A run may last 1.1 times its budget. Reading the store stops at this multiple, which leaves time to draw.
_READING_LIMIT = 1.07
_LEAST_READING_S = 0.4
_PAGE_S, _PROBLEM_S = 0.7, 6e-5  # to write a page, and more for each of its problems
_LOADING = threading.Lock()


class Part(NamedTuple):
    """The table of one kind of device, and the folder that it is from."""

    folder: Path
    table: Result
    comparison: TableComparison | None = None


def write_page(path: Path, parts: Sequence[Part], deadline: float = math.inf) -> None:
    """What needs the store is left out if that is not read by `deadline`. Raises HotshapeError."""
    write_whole(path, _document().page_text(parts, deadline))


def _document() -> ModuleType:
    logger = logging.getLogger("matplotlib")
    with _LOADING:
        level = logger.level
        logger.setLevel(logging.ERROR)  # it complains of a home that is read-only, and then manages without
        try:
            return importlib.import_module("hotshape.report.page.document")
        except (ImportError, ValueError, OSError) as error:
            raise UnavailableError(f"The report needs Matplotlib, which does not load ({error}).") from error
        finally:
            logger.setLevel(level)


def reserve_s(problems: int, budget_s: float) -> float:
    """What a search has to leave of its budget. The page may use the leeway that the engine does not."""
    rows_s = min(_PROBLEM_S * problems, budget_s / 10 + leeway_s(budget_s))
    return min(budget_s / 2, max(0.0, _PAGE_S + rows_s - leeway_s(budget_s)))


def load_ahead() -> None:
    """Matplotlib takes a second to load. At the start of a run, that passes while the devices open."""

    def load() -> None:
        with contextlib.suppress(Exception):  # writing the page reports the same failure
            _document()

    thread = threading.Thread(target=load)
    thread.start()
    if len(os.sched_getaffinity(0)) == 1:  # on one core, loading would disturb the first timings
        thread.join()


def write_after_run(folder: Path, result: Result, started: float, announce: bool) -> None:
    """Never raises. The budget counts from `started` on `time.monotonic`."""
    try:
        with uninterrupted():
            _document()  # loading Matplotlib must not use up the time for reading the store
            parts = [Part(folder, table) for table in result.tables]
            deadline = max(started + _READING_LIMIT * result.budget_s, time.monotonic() + _LEAST_READING_S)
            write_page(folder / REPORT_NAME, parts, deadline)
    except Exception as error:
        cause = str(error).rstrip(".") or type(error).__name__
        (warn if announce else warnings.warn)(
            f"{REPORT_NAME} was not written: {cause}. The other results are whole."
        )
    else:
        if announce:
            warn(f"The report is in {folder / REPORT_NAME}.")
