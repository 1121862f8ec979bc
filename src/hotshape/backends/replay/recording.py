"""A recorded space: Kernel Tuner cache files, T4 results, and CSV tables with a `us` column."""

import contextlib
import csv
import gzip
import io
import json
import math
import random
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hotshape.errors import InputError
from hotshape.records.space import Config, Parameter, Space, Value
from hotshape.records.trial import Outcome

_LARGEST_BYTES = 2**31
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
_MICROSECONDS = {
    "seconds": 1e6,
    "milliseconds": 1e3,
    "miliseconds": 1e3,
    "microseconds": 1,
    "nanoseconds": 1e-3,
}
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


_Rows = Iterator[
    tuple[str, Mapping[str, Any], Evaluation]
]  # where in the file, the parameters, and the result


def read_recording(path: Path) -> Recording:
    """The format is told by the content, which may be gzipped. Raises InputError."""
    text = _text(path)
    names: tuple[str, ...] = ()
    entries: dict[Config, Evaluation] = {}
    try:
        for where, params, entry in (
            _json_rows(path, text) if text.lstrip()[:1] == "{" else _table(path, text)
        ):
            names = names or tuple(params)
            if not params or params.keys() != set(names):
                raise InputError(f"{path}, {where}: every entry needs the same parameters, and at least one.")
            config = tuple(_value(params[name]) for name in names)
            if config not in entries or entries[config].us is None:
                entries[config] = entry
    except (
        KeyError,
        TypeError,
        AttributeError,
        ValueError,
        OverflowError,
        RecursionError,
        csv.Error,
    ) as error:
        cause = f"it lacks the field {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is damaged: {cause}. Record it again.") from error
    if not any(entry.us for entry in entries.values()):
        raise InputError(f"{path} has no configuration with a time; give a recording in which one ran.")
    return Recording(path, names, entries)


def _text(path: Path) -> str:
    try:
        content = path.read_bytes()
        if content[:2] == b"\x1f\x8b":
            content = _gunzip(content)
        if len(content) > _LARGEST_BYTES:
            raise InputError(f"{path} holds more than 2 GiB; record a smaller space.")
        return content.decode("utf-8-sig")
    except (OSError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}. Give the file of a recorded space.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not text; give a Kernel Tuner cache, a T4 file or a CSV.") from error


def _gunzip(content: bytes) -> bytes:
    """A stream that was cut short yields what it has, as an unfinished file does."""
    unpacked = bytearray()
    with gzip.GzipFile(fileobj=io.BytesIO(content)) as file, contextlib.suppress(EOFError):
        while len(unpacked) <= _LARGEST_BYTES and (chunk := file.read1(2**20)):
            unpacked += chunk
    return bytes(unpacked)


def _json_rows(path: Path, text: str) -> _Rows:
    document = _document(path, text)
    if "cache" in document:
        return _cache_rows(document)
    if "results" in document:
        return _t4_rows(path, document)
    raise InputError(f"{path} has neither `cache` nor `results`; give a Kernel Tuner cache or a T4 file.")


def _document(path: Path, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        # An unfinished cache lacks its two closing braces, and its last line may be a part of an entry.
        for kept in (text.rstrip(), text.rstrip().rpartition("\n")[0].rstrip()):
            with contextlib.suppress(json.JSONDecodeError):
                if "cache" in (document := json.loads(kept.removesuffix(",") + "}}")):
                    return document
        raise InputError(f"{path}, line {error.lineno}: not JSON ({error.msg}); mend that line.") from error


def _cache_rows(document: dict[str, Any]) -> _Rows:
    names = document.get("tune_params_keys") or list(document["tune_params"])
    for key, fields in document["cache"].items():
        results = (value for name, value in fields.items() if name not in names and isinstance(value, str))
        marker = next((value for value in results if value.endswith("Config") and value in _FAILURES), None)
        cost_ms = sum(
            _positive(fields.get(f"{part}_time")) for part in ("compile", "verification", "benchmark")
        )
        entry = _entry(marker, _positive(fields.get("time")) * 1e3, cost_ms / 1e3)
        yield f"entry {key}", {name: fields[name] for name in names}, entry


def _t4_rows(path: Path, document: dict[str, Any]) -> _Rows:
    if int(str(version := document.get("schema_version", "1")).partition(".")[0]) > 1:
        raise InputError(f"{path} is T4 version {version}, and only version 1 can be read; convert it.")
    unit = document.get("metadata", {}).get("timeunit", "milliseconds")
    if not (unit_us := _MICROSECONDS.get(unit)):
        raise InputError(f"{path} has the time unit {unit!r}; use milliseconds.")
    for number, result in enumerate(document["results"], start=1):
        times = result.get("times", {})
        runtimes = [_positive(runtime) for runtime in times.get("runtimes") or []]
        measured = {each["name"]: each.get("value") for each in result.get("measurements", [])}
        time = _positive(measured["time"]) if "time" in measured else sum(runtimes) / max(1, len(runtimes))
        cost = sum(_positive(times.get(part)) for part in _T4_COSTS)
        cost += _positive(times.get("benchmark")) or sum(runtimes)
        marker = None if result["invalidity"] == "correct" else result["invalidity"]
        yield (
            f"result {number}",
            result["configuration"],
            _entry(marker, time * unit_us, cost * unit_us / 1e6),
        )


def _table(path: Path, text: str) -> _Rows:
    reader = csv.reader(io.StringIO(text, newline=""))
    header = [name.strip() for name in next(filter(None, reader), [])]
    if "us" not in header or len(set(header)) < len(header):
        raise InputError(
            f"{path}, line {max(1, reader.line_num)}: a table needs one column for each parameter and one "
            "named `us`; or give a Kernel Tuner cache or a T4 file."
        )
    for cells in filter(None, reader):
        where = f"line {reader.line_num}"
        if len(cells) != len(header):
            raise InputError(f"{path}, {where}: {len(cells)} cells under {len(header)} headings; mend it.")
        params = {name: _cell(cell.strip()) for name, cell in zip(header, cells, strict=True)}
        us, cost_s = params.pop("us"), params.pop("cost_s", 0)
        failed = us in ("", "nan", "NaN", "inf", *_FAILURES)
        if not failed and not _positive(us):
            raise InputError(f"{path}, {where}: us is {us!r}; give a time above 0, or nothing for a failure.")
        yield where, params, _entry(str(us) if failed else None, _positive(us), _positive(cost_s))


def _entry(marker: str | None, us: float, cost_s: float) -> Evaluation:
    if marker is None and us:
        return Evaluation(Outcome.OK, us, cost_s)
    return Evaluation(_FAILURES.get(marker or "", Outcome.CRASHED), None, cost_s)


def _positive(value: Any) -> float:
    """0 for anything else. Old files have 1e20 or the largest float for a failure."""
    return float(value) if isinstance(value, int | float) and 0 < value < 1e20 else 0.0


def _cell(text: str) -> Value:
    with contextlib.suppress(ValueError):
        return int(text)
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    return text


def _value(value: Any) -> Value:
    """What cannot be calculated with, such as a list, becomes its JSON."""
    plain = isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 2**63)
    return value if plain else json.dumps(value)
