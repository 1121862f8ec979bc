"""Put a table's winners into TunableOp's results files, beside the rows that those already have."""

import itertools
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from hotshape.backends.exporting import Export, ExportOptions, foreign_file, present_lines
from hotshape.backends.tunableop import rows, validators
from hotshape.backends.tunableop.build import TorchBuild
from hotshape.records.device import Device
from hotshape.records.result import Result
from hotshape.records.space import Candidate
from hotshape.records.trial import Outcome, Trial
from hotshape.store import database
from hotshape.store.history import read_only
from hotshape.store.result_files import STORE_NAME
from hotshape.store.retirements import read_retirements

_NAMED = 20  # of the winners that were left out
_RISK = (
    "can meet a call that they do not fit, and PyTorch then leaves the output unwritten and reports nothing. "
    "`hotshape run` uses every winner and checks each call"
)


def export(build: TorchBuild, folder: Path, table: Result, path: Path, options: ExportOptions) -> Export:
    if path.is_dir():
        path /= "tunableop_results.csv"
    if options.validators:
        header, gpus = validators.from_file(options.validators), len(table.devices)
    else:
        header, gpus = validators.from_python(options.python)
    validators.check(header, build.oldest_version, build.validators(table.devices[0]))
    pattern, paths = _file_names(path, options.gpus or max(1, gpus))
    chosen = rows.select(build, table, options)
    present = {each: _present_rows(each, header) for each in paths}
    others = {line for lines in present.values() for line in lines if _key(line) not in chosen.lines}
    withdrawn = _withdrawn(build, folder, table, others)
    kept = others - withdrawn.keys()
    head = [f"Validator,{name},{value}" for name, value in header.items()]
    files = {
        each: "\n".join([*head, *(line for line in lines if line in kept), *chosen.lines.values(), ""])
        for each, lines in present.items()
    }
    settings = {"ENABLED": "1", "TUNING": "0", "FILENAME": shlex.quote(str(pattern.absolute()))}
    variables = [f"PYTORCH_TUNABLEOP_{name}={value}" for name, value in settings.items()]
    if chosen.workspace_bytes > build.usual_workspace_bytes:
        variables += build.variables(max(chosen.workspace_bytes, options.workspace_bytes or 0))
    written = f"{len(chosen.lines)} row{'s' * (len(chosen.lines) != 1)}"
    beside = f", and kept {len(kept):,} already there" if kept else ""
    summary = [
        f"Wrote {written} to {', '.join(map(str, paths))}{beside}. Run with:",
        f"  {' '.join(variables)}",
    ]
    removals = [f"Removed the row {_key(line)}: {why}." for line, why in withdrawn.items()]
    return Export(files, summary, [*removals, *_warnings(chosen, options.risk_unwritten_output)])


def _file_names(path: Path, gpus: int) -> tuple[Path, list[Path]]:
    """The value for PYTORCH_TUNABLEOP_FILENAME, and the files to write: PyTorch puts each GPU's number in."""
    if "%d" in path.name:
        pattern, own = path.name, []
    else:
        pattern, own = re.sub(r"(?<!\d)0$", "", path.stem) + "%d" + path.suffix, [path]
    copies = [path.with_name(pattern.replace("%d", str(number), 1)) for number in range(gpus)]
    return path.with_name(pattern), list(dict.fromkeys(own + copies))


def _present_rows(path: Path, header: Mapping[str, str]) -> list[str]:
    """Raises InputError unless the file is absent, empty, or a results file of the same PyTorch."""
    lines = present_lines(path)
    if lines and not lines[0].startswith("Validator,"):
        raise foreign_file(path, "is not a results file of TunableOp")
    if lines and (theirs := validators.parse("\n".join(lines))) != header:
        name = min(name for name, _ in theirs.items() ^ header.items())
        difference = f"{name} {theirs.get(name, 'unset')}, not {header.get(name, 'unset')}"
        raise foreign_file(path, f"is for another PyTorch or GPU ({difference})")
    return [line for line in lines if not line.startswith("Validator,")]


def _key(line: str) -> str:
    return ",".join(line.split(",")[:2])


def _withdrawn(build: TorchBuild, folder: Path, table: Result, lines: Collection[str]) -> dict[str, str]:
    """Of the rows that this export does not replace, those that must go all the same, with the reasons."""
    groups = rows.by_row(table)
    served = [(line, row) for line in sorted(lines) for row in groups.get(_key(line), ())]
    # The time in a row has six digits, so an equal row is an earlier export's and not PyTorch's own.
    found = {
        line: "an earlier export wrote it, and this one leaves it out"
        for line, row in served
        if line == rows.line_of(build, _key(line), row)
    }
    wrong = _wrong_candidates(folder, table.devices[0], {row.key for _, row in served})
    for line, row in served:
        if any(f"{line},".startswith(f"{_key(line)},{build.solution(each)},") for each in wrong[row.key]):
            found[line] = "its solution was found to be wrong"
    return found


def _wrong_candidates(folder: Path, device: Device, keys: Collection[str]) -> dict[str, set[Candidate]]:
    wrong: dict[str, set[Candidate]] = defaultdict(set)
    for retirement in read_retirements(folder):
        if retirement.platform == device.platform:
            wrong[retirement.task.key].add(retirement.candidate)
    if keys and (store := folder / STORE_NAME).is_file():
        with read_only(store) as db:
            for device_key, key in itertools.product((device.key, device.platform), keys):
                for record in database.task_records(db, device_key, key):
                    if isinstance(record, Trial) and record.outcome is Outcome.WRONG:
                        wrong[key].add(record.candidate)
    return wrong


def _warnings(chosen: rows.Selection, risk_taken: bool) -> list[str]:
    warnings = [f"Left out {row.label}: {reason}." for row, reason in chosen.left_out[:_NAMED]]
    further = Counter(reason for _, reason in chosen.left_out[_NAMED:])
    warnings += [f"Left out {count} more: {reason}." for reason, count in further.items()]
    if short := [key for key in chosen.lines if rows.is_short(key)]:
        warnings.append(
            f"Rows whose key has a leading dimension below the matrix's height ({len(short):,}, such as "
            f"{short[0]}) may be refused by the library on every call; check the program's output."
        )
    if chosen.risky and risk_taken:
        warnings.append(f"Winners that were written ({chosen.risky:,}) {_RISK}.")
    elif chosen.risky:
        warnings.append(
            f"Winners that were left out ({chosen.risky:,}) {_RISK}; --risk-unwritten-output exports them."
        )
    elif chosen.left_out:
        warnings.append("`hotshape run` also uses winners that TunableOp cannot hold.")
    return warnings
