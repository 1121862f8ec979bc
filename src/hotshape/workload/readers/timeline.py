"""Give each kernel's time in a trace to the GEMM operator that launched it.

The two may lie gigabytes apart in the file, so a few numbers of each are kept and joined at the end.
"""

import re
from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotshape.workload import limits
from hotshape.workload.tally import Call, Findings, Tally

_NO_ID = -1
_NAME_CHARACTERS = 200
_NAMES = 20_000
# Attention and convolution kernels have such words in their names too.
_LIBRARY_GEMM = re.compile(
    r"(?i)^(?!.*(flash|fmha|attn|attention|triton|conv(?!ert)|igemm_[fbw]|implicit_gemm|fprop|[dw]grad))"
    r".*(gemm|gemv|cijk_|nvjet|splitkreduce)"
)
Column = NDArray[Any]


class _Rows:
    """A growing table of numbers. Doubles hold ids exactly, and times to under a microsecond."""

    def __init__(self, width: int) -> None:
        self._width, self._numbers = width, array("d")

    def add(self, *row: float) -> None:
        if not sum(map(abs, row)) < 1e19:  # NaN fails this too
            raise ValueError("a time or an id is out of range")
        self._numbers.extend(row)

    def columns(self) -> Column:
        return np.frombuffer(self._numbers).reshape(-1, self._width).T


class KernelOwners:
    def __init__(self) -> None:
        # Each of these gives a number to whatever it has not seen yet.
        self._calls: dict[Call | None, int] = {None: 0}
        self._names: dict[str, int] = {}
        self._threads: dict[tuple[object, object], int] = {}
        self._processes: set[object] = set()  # of the operators
        self._operators = _Rows(5)  # id, call, thread, start, duration
        self._kernels = _Rows(4)  # operator's id, launch's id, name, duration
        self._launches = _Rows(3)  # id, thread, start

    def add_operator(self, event: dict[str, Any], call: Call | None) -> None:
        """None is an operator such as a convolution, whose kernels are its own even if they are GEMMs."""
        number = self._calls.setdefault(call, len(self._calls))
        if number > 2 * limits.PROBLEMS:  # a problem can have two origins
            raise limits.too_many_problems(limits.PROBLEMS)
        self._processes.add(event.get("pid"))
        self._operators.add(
            _operator_id(event), number, self._thread(event), event.get("ts", 0), _duration(event)
        )

    def add_kernel(self, event: dict[str, Any]) -> None:
        launch = event.get("args", {}).get("correlation", _NO_ID)
        self._kernels.add(_operator_id(event), launch, self._name(event), _duration(event))

    def add_transfer(self, event: dict[str, Any]) -> None:
        self._kernels.add(_NO_ID, _NO_ID, self._name(event), _duration(event))

    def add_launch(self, event: dict[str, Any]) -> None:
        launch = event.get("args", {}).get("correlation", _NO_ID)
        if launch != _NO_ID and _operator_id(event) in (launch, _NO_ID):  # see `_owners`
            self._launches.add(launch, self._thread(event), event.get("ts", 0))

    def attribute(self, tally: Tally, findings: Findings) -> None:
        _, call_numbers, threads, starts, durations = self._operators.columns()
        _, _, names, kernel_us = self._kernels.columns()
        owners = self._owners()
        if len(self._processes) > 1 and len(owners):
            owners[:] = -1
            findings.note(
                "The trace joins several processes, whose ids collide; give each one's own for times."
            )
        foreign = np.append(call_numbers == self._calls[None], False)[owners]
        owned = (owners >= 0) & ~foreign
        operator_us = np.bincount(owners[owned], kernel_us[owned], len(starts))
        ran = (operator_us > 0) | ~_encloses_another(threads, starts, durations)
        calls, timed, total_us = (
            np.bincount(call_numbers.astype(np.int32), weights, len(self._calls))
            for weights in (ran, operator_us > 0, operator_us)
        )
        for call, number in self._calls.items():
            if call and calls[number]:
                mean_us = float(total_us[number] / timed[number]) if timed[number] else None
                tally.add(call._replace(calls=int(calls[number]), measured_us=mean_us))
            if call and timed[number]:
                findings.problem_us[call.problem] += float(total_us[number])
        for others, may_be_gemms in ((owners < 0, True), (foreign, False)):
            numbers = names[others].astype(np.int32)
            launches, other_us = (
                np.bincount(numbers, w, len(self._names)) for w in (None, kernel_us[others])
            )
            for name, number in self._names.items():
                if launches[number]:
                    kernel = (name, may_be_gemms and bool(_LIBRARY_GEMM.match(name)))
                    findings.other_launches[kernel] += int(launches[number])
                    findings.other_us[kernel] += float(other_us[number])

    def _owners(self) -> Column:
        """For each kernel, the position of its operator, or -1."""
        ids, _, threads, starts, durations = self._operators.columns()
        operator_ids, launch_ids, _, _ = self._kernels.columns()
        known_launches, launch_threads, launch_starts = self._launches.columns()
        if not len(known_launches) or ((operator_ids != launch_ids) & (operator_ids != _NO_ID)).any():
            return _positions(operator_ids, ids)
        # Some releases give a kernel only its launch's id. Its operator is then the one around the launch.
        around = np.full(len(known_launches) + 1, -1)
        for thread in np.unique(threads):
            operators, launches = np.flatnonzero(threads == thread), np.flatnonzero(launch_threads == thread)
            operators = operators[np.argsort(starts[operators], kind="stable")]
            latest = operators[np.searchsorted(starts[operators], launch_starts[launches], "right") - 1]
            after_us = launch_starts[launches] - starts[latest]
            around[launches] = np.where((after_us >= 0) & (after_us <= durations[latest]), latest, -1)
        return around[_positions(launch_ids, known_launches)]

    def _thread(self, event: dict[str, Any]) -> int:
        return self._threads.setdefault((event.get("pid"), event.get("tid")), len(self._threads))

    def _name(self, event: dict[str, Any]) -> int:
        name = event["name"][:_NAME_CHARACTERS].encode(errors="replace").decode()
        if name not in self._names and len(self._names) >= _NAMES:
            name = "other kernels"
        return self._names.setdefault(name, len(self._names))


def _operator_id(event: dict[str, Any]) -> Any:
    arguments = event.get("args", {})
    return arguments.get("External id", arguments.get("external id")) or _NO_ID


def _duration(event: dict[str, Any]) -> Any:
    if (duration := event.get("dur", 0)) < 0:
        raise ValueError("the event's duration is negative")
    return duration


def _positions(wanted: Column, ids: Column) -> Column:
    """Where each wanted id stands in `ids`, or -1."""
    if not len(ids):
        return np.full(len(wanted), -1)
    order = np.argsort(ids, kind="stable")
    found = order[np.searchsorted(ids, wanted, sorter=order) % len(ids)]
    return np.where((ids[found] == wanted) & (wanted != _NO_ID), found, -1)


def _encloses_another(threads: Column, starts: Column, durations: Column) -> Column:
    """Autocast and dispatch modes record an operator twice, the call that ran inside the other."""
    order = np.lexsort((starts, threads))
    outer, inner = order[:-1], order[1:]
    gap = starts[inner] - starts[outer]
    encloses = np.zeros(len(starts), bool)
    encloses[outer] = (
        (threads[outer] == threads[inner]) & (gap > 0) & (gap + durations[inner] < durations[outer])
    )
    return encloses
