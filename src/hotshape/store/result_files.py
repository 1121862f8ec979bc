"""results.json, and results.csv beside it for spreadsheets."""

import contextlib
import csv
import io
import itertools
import json
from pathlib import Path
from typing import Any

import msgspec

from hotshape.errors import InputError
from hotshape.files import write_whole
from hotshape.result import SCHEMA, Result, TaskResult

JSON_NAME = "results.json"
CSV_NAME = "results.csv"


def json_text(document: dict[str, Any]) -> str:
    return msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n"


def write_results(folder: Path, result: Result) -> None:
    """The table of a second kind of device goes to results.2.csv, and so on."""
    write_whole(folder / JSON_NAME, json_text(result.to_json()))
    paths = (folder / (f"results.{n}.csv" if n > 1 else CSV_NAME) for n in itertools.count(1))
    for table, path in zip(result.tables, paths, strict=False):
        write_whole(path, _csv_text(table))
    for stale in itertools.takewhile(Path.exists, paths):
        stale.unlink()


def check_replaceable(folder: Path) -> None:
    """Raises InputError if a newer hotshape wrote the folder's results. Damaged ones may be replaced."""
    path = folder / JSON_NAME
    with contextlib.suppress(OSError, msgspec.DecodeError, RecursionError):
        _check_schema(path, msgspec.json.decode(path.read_bytes(), type=_Header).schema)


class _Header(msgspec.Struct):
    schema: int


def _check_schema(path: Path, schema: int) -> None:
    if schema > SCHEMA:
        raise InputError(f"{path} has schema {schema}, from a newer hotshape; upgrade to read it.")


def _csv_text(table: Result) -> str:
    common = {"device_model": inert_cell(table.devices[0].model) if table.devices else None, "schema": SCHEMA}
    rows = [_csv_row(problem) | common for problem in table.problems]
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def read_results(folder: Path) -> Result:
    path = folder / JSON_NAME
    try:
        document = json.loads(path.read_bytes())
        _check_schema(path, document["schema"])
        return Result.from_json(document)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give the folder that `tune` wrote."
        ) from error
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
        msgspec.ValidationError,
    ) as error:
        raise InputError(
            f"{path} is damaged ({error}); run `tune` into that folder to write it again."
        ) from error


def inert_cell(value: Any) -> Any:
    """Keep a spreadsheet from running text that came from someone's log."""
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in ("=", "+", "-", "@") else value


def _csv_row(result: TaskResult) -> dict[str, Any]:
    row = {
        name: value for name, value in result.problem.items() if not isinstance(value, list | tuple | dict)
    }
    for name in ("calls", "share", "status", "default_us", "tuned_us", "speedup"):
        row[name] = getattr(result, name)
    row["speedup_low"], row["speedup_high"] = result.speedup_ci or (None, None)
    row |= {"trials": result.trials, "verified": result.verified, "winner": None, "reason": result.reason}
    span = result.token_range
    row |= {
        "interpolated": result.interpolated,
        "range_low": span and span.low,
        "range_high": span and span.high,
    }
    if result.winner:
        params = (f"{name}={value}" for name, value in result.winner.params.items())
        row["winner"] = " ".join([result.winner.family, *params])
    return {name: inert_cell(value) for name, value in row.items()}
