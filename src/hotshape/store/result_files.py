"""results.json, and results.csv beside it for spreadsheets."""

import csv
import io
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
    write_whole(folder / JSON_NAME, json_text(result.to_json()))
    rows = [_csv_row(problem) for problem in result.problems]
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(rows)
    write_whole(folder / CSV_NAME, text.getvalue())


def read_results(folder: Path) -> Result:
    path = folder / JSON_NAME
    try:
        document = json.loads(path.read_bytes())
        if document["schema"] > SCHEMA:
            raise InputError(
                f"{path} has schema {document['schema']}, from a newer hotshape; upgrade to read it."
            )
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
    if result.winner:
        params = (f"{name}={value}" for name, value in result.winner.params.items())
        row["winner"] = " ".join([result.winner.family, *params])
    return {name: inert_cell(value) for name, value in row.items()}
