"""A recorded space: Kernel Tuner cache files, T4 results, and CSV tables with a `us` column."""

import contextlib
import json
import math
import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hotshape.errors import InputError
from hotshape.records.space import Config, Parameter, Space, Value
from hotshape.records.trial import Outcome
from hotshape.support.text_input import open_text
from hotshape.workload import times
from hotshape.workload.parameter_table import read_columns
from hotshape.workload.values import AmbiguousError, duration, quoted

# A recording is parsed whole. At these limits that takes 2 to 3 GB.
LARGEST_BYTES = 512 * 2**20
_MOST_JSON_VALUES = 30_000_000
_MOST_VALUES = 2**16
_FAILURES = {
    "CompilationFailedConfig": Outcome.BUILD_FAILED,
    "RuntimeFailedConfig": Outcome.CRASHED,
    "InvalidConfig": Outcome.UNSUPPORTED,
    "ErrorConfig": Outcome.CRASHED,
    "compile": Outcome.BUILD_FAILED,
    "runtime": Outcome.CRASHED,
    "timeout": Outcome.TIMED_OUT,
    "correctness": Outcome.WRONG,
    "constraints": Outcome.UNSUPPORTED,
}
_NO_TIME = ("", "nan", "inf", "n/a", "none", "null")
_T4_COSTS = ("compilation", "compilation_time", "validation")


class Evaluation(NamedTuple):
    outcome: Outcome
    us: float | None
    cost_s: float  # 0 where it was not recorded

    def observe(self, noise: float, rng: random.Random) -> float | None:
        """The time as one measurement would give it; `noise` is the deviation of its logarithm."""
        return self.us and self.us * rng.lognormvariate(0, noise)


@dataclass(frozen=True)
class Recording:
    path: Path
    names: tuple[str, ...]
    entries: dict[Config, Evaluation]
    other_objective: str | None = None  # what it was tuned for, where that ranks otherwise than time

    @property
    def best_us(self) -> float:
        return min(entry.us or math.inf for entry in self.entries.values())

    def space(self) -> Space:
        """Sorted, so that the order of the file tells a strategy nothing."""
        parameters, rows = [], np.empty((len(self.entries), len(self.names)), "<u2")
        for axis, (name, column) in enumerate(zip(self.names, zip(*self.entries, strict=True), strict=True)):
            values = sorted(set(column), key=lambda value: (isinstance(value, str), value))
            if len(values) > _MOST_VALUES:
                raise InputError(f"{self.path}: {name} has over {_MOST_VALUES} values; is it a parameter?")
            places = {value: place for place, value in enumerate(values)}
            rows[:, axis] = [places[value] for value in column]
            parameters.append(Parameter(name, tuple(values)))
        return Space(tuple(parameters), listed=rows[np.lexsort(rows.T[::-1])].tobytes())


class _Result(NamedTuple):
    where: str  # in the file
    params: Mapping[str, Any]
    evaluation: Evaluation
    objectives: Mapping[str, Any] = {}  # the measured value of each but time


def read_recording(path: Path) -> Recording:
    """The format is told by the content, which may be gzipped. Raises InputError."""
    names: tuple[str, ...] = ()
    entries: dict[Config, Evaluation] = {}
    scores: dict[str, list[tuple[float, Any]]] = {}  # for each objective, times with its values
    try:
        for where, params, entry, objectives in _results(path):
            names = names or tuple(params)
            if not params or params.keys() != set(names):
                raise InputError(f"{path}, {where}: every entry needs the same parameters, and at least one.")
            config = tuple(_value(params[name]) for name in names)
            if config not in entries or entries[config].us is None:
                entries[config] = entry
            for name, score in objectives.items() if entry.us else ():
                scores.setdefault(name, []).append((entry.us or 0, score))
    except MemoryError:
        raise InputError(f"{path} does not fit in memory; record a smaller space.") from None
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
        cause = f"it lacks the field {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is damaged: {cause}. Record it again.") from error
    if not any(entry.us for entry in entries.values()):
        raise InputError(f"{path} has no configuration with a time; give a recording in which one ran.")
    others = [name for name, pairs in scores.items() if not _restates_time(pairs)]
    return Recording(path, names, entries, ", ".join(others) or None)


def _restates_time(pairs: list[tuple[float, Any]]) -> bool:
    """Whether the score is the time in another unit, or a rate such as GFLOP/s, but for rounding."""
    if not all(_positive(score) for _, score in pairs):
        return False
    factors = ([score * us**power for us, score in pairs] for power in (-1, 1))
    return any(max(each) <= min(each) * 1.01 for each in factors)


def _results(path: Path) -> Iterator[_Result]:
    with open_text(path, LARGEST_BYTES) as file:
        text = "".join(file.chunks)
    if not re.match(r"\s*\{", text):
        if re.search(r'\{\s*"\w+"\s*:', text[:200]) and re.search(r'"(cache|results)"\s*:', text):
            raise InputError(f"{path} is not valid JSON; remove any text before the `{{`.")
        return _table(path, text.rpartition("\n")[0] if file.cut_short else text)
    document = _document(path, text)
    if "cache" in document:
        return _cache_rows(document)
    if "results" in document:
        return _t4_rows(path, document)
    raise InputError(f"{path} has neither `cache` nor `results`; give a Kernel Tuner cache or a T4 file.")


def _document(path: Path, text: str) -> Any:
    if text.count(",") > _MOST_JSON_VALUES:
        raise InputError(f"{path} has more than the limit of {_MOST_JSON_VALUES:,} values; give a part.")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        # An unfinished cache lacks its two closing braces, and its last line may be a part of an entry.
        for kept in (text.rstrip(), text.rstrip().rpartition("\n")[0].rstrip()):
            with contextlib.suppress(json.JSONDecodeError):
                if "cache" in (document := json.loads(kept.removesuffix(",") + "}}")):
                    return document
        raise InputError(f"{path}, line {error.lineno}: not JSON ({error.msg}); mend that line.") from error


def _cache_rows(document: dict[str, Any]) -> Iterator[_Result]:
    names = document.get("tune_params_keys") or list(document["tune_params"])
    objectives = _other_objectives(document.get("objective"))
    for key, fields in document["cache"].items():
        results = (value for name, value in fields.items() if name not in names and isinstance(value, str))
        marker = next((value for value in results if value.endswith("Config") and value in _FAILURES), None)
        cost_ms = sum(
            _positive(fields.get(f"{part}_time")) for part in ("compile", "verification", "benchmark")
        )
        entry = _entry(marker, _positive(fields.get("time")) * 1e3, cost_ms / 1e3)
        scores = {name: fields.get(name) for name in objectives}
        yield _Result(f"entry {key}", {name: fields[name] for name in names}, entry, scores)


def _t4_rows(path: Path, document: dict[str, Any]) -> Iterator[_Result]:
    if int(str(version := document.get("schema_version", "1")).partition(".")[0]) > 1:
        raise InputError(f"{path} is T4 version {version}, and only version 1 can be read; convert it.")
    unit = document.get("metadata", {}).get("timeunit", "milliseconds")
    if not (unit_us := times.unit_us(unit)):
        raise InputError(f"{path} has the time unit {unit!r}; use milliseconds.")
    for number, result in enumerate(document["results"], start=1):
        spent = result.get("times", {})
        runtimes = [_positive(runtime) for runtime in spent.get("runtimes") or []]
        measured = {each["name"]: each for each in result.get("measurements", [])}
        time_us = sum(runtimes) / max(1, len(runtimes)) * unit_us
        if time := measured.get("time"):
            time_us = _positive(time.get("value")) * (times.unit_us(time.get("unit") or "") or unit_us)
        cost = sum(_positive(spent.get(part)) for part in _T4_COSTS)
        cost += _positive(spent.get("benchmark")) or sum(runtimes)
        invalidity = result["invalidity"]
        if time_us and invalidity != "correct" and invalidity not in _FAILURES:
            raise InputError(
                f"{path}, result {number}: it has a time, but its invalidity is {quoted(str(invalidity))}; "
                "write `correct`, or a failure such as `runtime`."
            )
        entry = _entry(None if invalidity == "correct" else invalidity, time_us, cost * unit_us / 1e6)
        objectives = _other_objectives(result.get("objectives"))
        scores = {name: measured.get(name, {}).get("value") for name in objectives}
        yield _Result(f"result {number}", result["configuration"], entry, scores)


def _other_objectives(named: str | list[str] | None) -> list[str]:
    return [name for name in ([named] if isinstance(named, str) else named or []) if name.lower() != "time"]


def _table(path: Path, text: str) -> Iterator[_Result]:
    columns = read_columns(str(path), text, lambda names: bool(_time_heading(names)))
    if not columns or not (time_name := _time_heading(columns.table.header)):
        raise InputError(
            f"{path}, line 1: a table needs rows under one column for each parameter and one named `us`; "
            "or give a Kernel Tuner cache or a T4 file."
        )
    table, cells = columns.table, columns.cells
    cost_name = next((name for name in cells if re.fullmatch(r"(?i)cost[ _]\(?s\)?", name)), "")
    params = {name: columns.parameter(name) for name in cells if name not in (time_name, cost_name)}
    counts = [table.header.index(name) for name in params if all(type(x) is int for x in params[name])]
    time_column = times.TimeColumn(
        table, table.header.index(time_name), times.column_unit_us(time_name), counts
    )
    cost_column = times.TimeColumn(table, table.header.index(cost_name), 1e6, counts) if cost_name else None
    for at, line in enumerate(columns.lines):
        time, cost = cells[time_name][at], cells[cost_name][at] if cost_name else ""
        failed = time.lower() in _NO_TIME or time in _FAILURES
        try:
            us = 0.0 if failed or time.startswith("-") else _positive(time_column.microseconds(time))
            cost_us = cost_column.microseconds(cost) if cost_column and cost.lower() not in _NO_TIME else 0
        except ValueError as error:
            remedy = "" if isinstance(error, AmbiguousError) else "; give a number, or nothing for a failure"
            raise InputError(f"{path}, line {line}: {error}{remedy}.") from None
        if not failed and not us:
            raise InputError(
                f"{path}, line {line}: {time_name} is {time[:40]}; "
                "give a time above 0, or nothing for a failure."
            )
        entry = _entry(time if failed else None, us, _positive(cost_us) / 1e6)
        yield _Result(f"line {line}", {name: column[at] for name, column in params.items()}, entry)


def _time_heading(names: list[str]) -> str | None:
    """`us`, or else the only one of times with a unit. A bare `ms` or `ns` may well be a parameter."""
    found = [name for name in names if name.lower() == "us"] or [
        name for name in names if len(name) > 2 and times.is_time_column(name) and times.column_unit_us(name)
    ]
    return found[0] if len(found) == 1 else None


def _entry(marker: str | None, us: float, cost_s: float) -> Evaluation:
    if marker is None and us:
        return Evaluation(Outcome.OK, us, cost_s)
    return Evaluation(_FAILURES.get(marker or "", Outcome.CRASHED), None, cost_s)


def _positive(value: Any) -> float:
    """0 for anything else. Old files have 1e20 or the largest float for a failure."""
    if isinstance(value, str):
        value = duration(value)
    return float(value) if isinstance(value, int | float) and 0 < value < 1e20 else 0.0


def _value(value: Any) -> Value:
    """What cannot be calculated with, such as a list, becomes its JSON."""
    plain = isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 2**63)
    return value if plain else json.dumps(value)
