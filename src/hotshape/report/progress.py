"""Live progress on standard error: a table on a terminal, and a line now and then in a pipe."""

import contextlib
import heapq
import math
import sys
from collections.abc import Iterator

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from hotshape.engine.schedule.campaign import Campaign
from hotshape.engine.schedule.checks import Checks
from hotshape.engine.schedule.task_state import TaskState
from hotshape.report.terminal import console, microseconds, warn
from hotshape.support.text import plain

_ROWS = 12
_FRAME_S = 0.25
_FRAME_EACH_S = 2e-5  # more for each problem, so that drawing never holds up the devices


@contextlib.contextmanager
def show_progress(budget_s: float, wanted: bool) -> Iterator["PlainProgress | None"]:
    if not wanted:
        yield None
    elif sys.stderr.isatty():
        with Live(console=console(stderr=True), auto_refresh=False, transient=True) as live:
            yield _LiveProgress(budget_s, live)
    else:
        yield PlainProgress(budget_s)


class PlainProgress:
    def __init__(self, budget_s: float) -> None:
        self._budget_s = budget_s
        self._next_s = 0.0
        self._phase = ""

    def update(self, work: Campaign | Checks | None, elapsed_s: float) -> None:
        if work and (elapsed_s >= self._next_s or work.phase != self._phase):
            self._next_s, self._phase = elapsed_s + min(60.0, max(2.0, self._budget_s / 12)), work.phase
            print(self._headline(work, elapsed_s), file=sys.stderr, flush=True)

    def notice(self, text: str) -> None:
        warn(text)

    def _headline(self, work: Campaign | Checks | None, elapsed_s: float) -> str:
        clock = (
            f"[{elapsed_s:4.0f} s]"
            if self._budget_s == math.inf
            else f"[{elapsed_s:4.0f} of {self._budget_s:.0f} s]"
        )
        if work is None:
            return f"{clock} opening the device"
        doing = f"{clock} {work.phase} on {work.device.model}"
        if isinstance(work, Checks):
            return plain(f"{doing}: {len(work.answers)} of {len(work.checks)} checks done")
        states = work.states.values()
        return plain(
            f"{doing}: "
            f"{sum(state.default_us is not None for state in states)} of {len(states)} problems timed, "
            f"{sum(len(state.trials) for state in states)} trials, "
            f"{sum(state.winner is not None for state in states)} improved"
        )


class _LiveProgress(PlainProgress):
    def __init__(self, budget_s: float, live: Live) -> None:
        super().__init__(budget_s)
        self._live = live

    def update(self, work: Campaign | Checks | None, elapsed_s: float) -> None:
        if elapsed_s < self._next_s:
            return
        table = Table("problem", box=None, pad_edge=False)
        for heading in ("share", "default µs", "trials", "speed-up"):
            table.add_column(heading, justify="right")
        states = list(work.states.values()) if isinstance(work, Campaign) else []
        self._next_s = elapsed_s + _FRAME_S + _FRAME_EACH_S * len(states)
        total_us = sum(state.weight_us for state in states)
        for state in heapq.nlargest(_ROWS, states, key=lambda state: state.weight_us):
            if state.default_us:
                cells = (
                    f"{state.weight_us / total_us:.1%}",
                    microseconds(state.default_us),
                    str(len(state.trials)),
                )
                table.add_row(plain(state.task.label), *cells, _speedup(state))
        bar = ProgressBar(total=self._budget_s, completed=elapsed_s, width=60)
        self._live.update(Group(self._headline(work, elapsed_s), bar, "", table), refresh=True)


def _speedup(state: TaskState) -> str:
    if (winner := state.winner) and winner.comparison:
        return f"{winner.comparison.speedup:.3f}×"
    # The best of many noisy timings flatters, so it is never shown as a result.
    return f"up to {1 / state.best_relative_time:.2f}×, unconfirmed" if state.finalist_count else ""
