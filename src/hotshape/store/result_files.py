"""results.json, and results.csv beside it for spreadsheets."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from hotshape.errors import InputError
from hotshape.records.result import SCHEMA, Result, TaskResult
from hotshape.store.retirements import read_retirements, without_retired
from hotshape.support.files import write_whole
from hotshape.support.text import STEERING, csv_text

JSON_NAME = "results.json"
CSV_NAME = "results.csv"
REPORT_NAME = "report.html"
STORE_NAME = "store.sqlite"
# Our files are known by how they start, since a folder has no list of them.
_SIGNATURES = {
    ".json": rb'\{\s*"schema": ?\d+,\s*"(devices": ?\[\s*[]{]|[a-z]{0,8}$)',
    ".csv": rb".*,speedup_low,speedup_high,trials,verified,winner,reason,.*,device_model,schema",
    ".html": rb"(?s)\s*<!doctype html>.{0,600}<title>hotshape: ",
}
_HEAD_BYTES = 2**14
_NESTED = {list, tuple, dict}  # fields that fit no cell


def json_text(document: dict[str, Any]) -> str:
    """Safe to print: JSON itself lets some of the characters through that steer a terminal."""
    text = msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n"
    if text.isascii() and "\x7f" not in text:
        return text
    return STEERING.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def write_results(folder: Path, result: Result) -> None:
    """The table of a second kind of device goes to results.2.csv, and so on. Commands call `publish`."""
    write_whole(folder / JSON_NAME, json_text(result.to_json()))
    if is_replaceable(report := folder / REPORT_NAME):
        with contextlib.suppress(OSError):
            report.unlink()  # it shows the results that were just replaced
    names = (f"results.{n}.csv" if n > 1 else CSV_NAME for n in itertools.count(1))
    paths = filter(is_replaceable, (folder / name for name in names))
    for table, path in zip(result.tables, paths, strict=False):
        write_whole(path, _csv_text(table))
    for stale in itertools.takewhile(Path.exists, paths):
        stale.unlink()


def head(path: Path) -> bytes | None:
    """How a file starts: empty if there is none, and None if it is no plain file that can be read."""
    if not os.path.lexists(path):
        return b""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_HEAD_BYTES) or (None if path.is_symlink() else b"")
    return None


def is_replaceable(path: Path) -> bool:
    """Whether a result file or report is absent, blank, or written by hotshape."""
    start, signature = head(path), _SIGNATURES.get(path.suffix, _SIGNATURES[".html"])
    return start is not None and (not start.strip(b" \r\n\0") or bool(re.match(signature, start)))


def not_ours(path: Path) -> InputError:
    return InputError(
        f"{path} would be replaced, but it is no result of hotshape's; move it or write elsewhere."
    )


def check_inputs(folder: Path, inputs: Iterable[Path]) -> None:
    """A results.csv that is given as the workload may have been edited, so it is never replaced."""
    for path in inputs:
        real = Path(os.path.realpath(path))
        if re.fullmatch(r"results(\.\d+)?\.csv", real.name) and str(real.parent) == os.path.realpath(folder):
            raise InputError(
                f"{path} is an input, but the results would replace it; rename it or change --out."
            )


def check_report(path: Path) -> None:
    if not is_replaceable(path):
        raise not_ours(path)


def check_replaceable(folder: Path) -> None:
    """Raises InputError if writing results would replace a user's file, or a newer hotshape's."""
    path, table = folder / JSON_NAME, folder / CSV_NAME
    whole = False
    if head(path):
        with contextlib.suppress(OSError, msgspec.DecodeError, RecursionError):
            header = msgspec.json.decode(path.read_bytes(), type=_Header)
            _check_schema(path, header.schema)
            whole = bool(header.speedup_ci and header.devices)  # whatever tool has reformatted it
    if not (whole or is_replaceable(path)):
        raise not_ours(path)
    # Away from its folder, a results.csv is a copy that the user keeps, or gives as the workload.
    alone = head(table) and not (os.path.lexists(path) or os.path.lexists(folder / STORE_NAME))
    if alone or not is_replaceable(table):
        raise not_ours(table)


class _Header(msgspec.Struct):
    schema: int
    speedup_ci: msgspec.Raw = msgspec.Raw()
    devices: msgspec.Raw = msgspec.Raw()


def _check_schema(path: Path, schema: int) -> None:
    if schema > SCHEMA:
        raise InputError(f"{path} has schema {schema}, from a newer hotshape; upgrade to read it.")


def _csv_text(table: Result) -> str:
    common = {"device_model": table.devices[0].model if table.devices else None, "schema": SCHEMA}
    rows = [_csv_row(problem) | common for problem in table.problems]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    return csv_text([columns, *([row.get(name) for name in columns] for row in rows)])


def read_results(folder: Path) -> Result:
    """Without the winners that were retired while the folder was locked or read-only."""
    path = folder / JSON_NAME
    try:
        document = msgspec.json.decode(path.read_text(encoding="utf-8-sig"))
        _check_schema(path, document["schema"])
        return without_retired(Result.from_json(document), read_retirements(folder))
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
        msgspec.DecodeError,
    ) as error:
        raise InputError(
            f"{path} is damaged ({error}); run `tune` into that folder to write it again."
        ) from error


def read_all_results(path: Path) -> dict[Path, Result]:
    """By folder: the one that `path` is or lies in, or each tuner's in the output of `kernel tune`."""
    folder = path.parent if path.name == JSON_NAME and path.is_file() else path
    inside = [] if os.path.lexists(folder / JSON_NAME) else sorted(folder.glob(f"*/{JSON_NAME}"))
    return {each: read_results(each) for each in [file.parent for file in inside] or [folder]}


def _csv_row(result: TaskResult) -> dict[str, Any]:
    row = {name: value for name, value in result.problem.items() if type(value) not in _NESTED}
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
        row["winner"] = result.winner.candidate.label
    return row | {"label": result.label}
