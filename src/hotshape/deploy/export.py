"""Write a result in another tool's format."""

import dataclasses
import shlex
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from hotshape.backends.hipblaslt import override
from hotshape.deploy import amd_quicktune, torch_validators, tunableop
from hotshape.errors import InputError
from hotshape.files import write_whole
from hotshape.folders import make_folder
from hotshape.result import Result
from hotshape.store.result_files import JSON_NAME, read_results

_NAMED = 20  # of the winners that were left out


@dataclasses.dataclass(frozen=True)
class ExportOptions:
    """Each format takes the ones that concern it."""

    python: str | None = None  # the application's interpreter
    validators: Path | None = None  # or a file that its TunableOp wrote
    gpus: int | None = None
    workspace_bytes: int | None = None
    input_file: Path | None = None  # the log that was tuned
    model: str | None = None  # where the result has a table for each of several


class Export(NamedTuple):
    files: Mapping[Path, str]
    summary: list[str]
    warnings: list[str]


def export(folder: Path, format_name: str, path: Path, options: ExportOptions) -> Export:
    """Raises InputError, before anything is written, if the format cannot hold this result."""
    if format_name not in _FORMATS:
        raise InputError(f"There is no format {format_name!r}; choose from {', '.join(_FORMATS)}.")
    backends, make = _FORMATS[format_name]
    result = _table(read_results(folder), options.model)
    if not result.devices or result.devices[0].backend not in backends:
        found = (
            f"is from the {result.devices[0].backend} back end" if result.devices else "has no measurements"
        )
        raise InputError(f"{folder} {found}, but {format_name} needs a result from {' or '.join(backends)}.")
    try:
        made = make(folder, result, path, options)
    except (msgspec.ValidationError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder / JSON_NAME} does not hold tuned GEMMs ({error}); give a folder that `tune` wrote."
        ) from error
    kept = [folder / name for name in (JSON_NAME, "results.csv", "store.sqlite")]
    inputs = {given.resolve() for given in (*kept, options.validators, options.input_file) if given}
    if clash := next((target for target in made.files if target.resolve() in inputs), None):
        raise InputError(f"The export would overwrite its own input, {clash}; choose another name with -o.")
    for target, content in made.files.items():
        make_folder(target.parent)
        write_whole(target, content)
    return made


def _table(result: Result, model: str | None) -> Result:
    if model is None and not result.other_models:
        return result
    if model is not None and (table := result.for_model(model)):
        return table
    models = ", ".join(repr(table.devices[0].model) for table in result.tables if table.devices)
    raise InputError(f"Choose the GPU with --model; this result has {models or 'none'}.")


def _quicktune(folder: Path, result: Result, path: Path, options: ExportOptions) -> Export:
    files = amd_quicktune.files(result, options.input_file)
    if (written := folder / override.FILE_NAME).is_file():
        files[written.name] = written.read_text()
    summary = [f"Wrote {', '.join(files)} in {path}.", f"Gemm Speedup: {result.speedup:.4f}x"]
    return Export({path / name: content for name, content in files.items()}, summary, [])


def _tunableop(folder: Path, result: Result, path: Path, options: ExportOptions) -> Export:
    if path.is_dir():
        path /= "tunableop_results.csv"
    table = tunableop.table(result, options.workspace_bytes)
    if options.validators:
        validators, gpus = torch_validators.from_file(options.validators), len(result.devices)
    else:
        validators, gpus = torch_validators.from_python(options.python)
    torch_validators.check(validators, result.devices[0])
    pattern, paths = tunableop.file_names(path, options.gpus or max(1, gpus))
    settings = {"ENABLED": "1", "TUNING": "0", "FILENAME": shlex.quote(str(pattern.absolute()))}
    variables = [f"PYTORCH_TUNABLEOP_{name}={value}" for name, value in settings.items()]
    if result.devices[0].backend == "hipblaslt":  # there PyTorch wants more than a solution needs
        variables.append(f"HIPBLASLT_WORKSPACE_SIZE={table.workspace_bytes // 1024 + 1}")
    elif table.workspace_bytes > tunableop.CUDA_WORKSPACE_BYTES:
        variables.append(f"CUBLASLT_WORKSPACE_SIZE={-(-table.workspace_bytes // 1024)}")
    warnings = [f"Left out {problem.label}: {reason}." for problem, reason in table.left_out[:_NAMED]]
    further = Counter(reason for _, reason in table.left_out[_NAMED:])
    warnings += [f"Left out {count} more: {reason}." for reason, count in further.items()]
    if not table.rows:
        warnings.append("The file has no rows, so it changes nothing.")
    rows = f"{len(table.rows)} row{'s' * (len(table.rows) != 1)}"
    summary = [f"Wrote {rows} to {', '.join(map(str, paths))}. Run with:", f"  {' '.join(variables)}"]
    return Export(dict.fromkeys(paths, tunableop.text(validators, table.rows)), summary, warnings)


# The back ends whose results each format can hold, and its maker.
_FORMATS: dict[str, tuple[tuple[str, ...], Callable[[Path, Result, Path, ExportOptions], Export]]] = {
    "quicktune": (("hipblaslt",), _quicktune),
    "tunableop": (("cuda", "hipblaslt"), _tunableop),
}
