"""Write a result in another tool's format."""

from pathlib import Path

import msgspec

from hotshape.backends import registry
from hotshape.backends.exporting import Export, ExportOptions
from hotshape.errors import InputError
from hotshape.files import write_whole
from hotshape.folders import make_folder
from hotshape.result import Result
from hotshape.store.result_files import JSON_NAME, read_results


def export(folder: Path, format_name: str, path: Path, options: ExportOptions) -> Export:
    """Raises InputError, before anything is written, if the format or the path cannot take this result."""
    offers = {name: registry.plugin(name).export_formats for name in registry.BACKENDS}
    if not (backends := [name for name, formats in offers.items() if format_name in formats]):
        known = sorted({name for formats in offers.values() for name in formats})
        raise InputError(f"There is no format {format_name!r}; choose from {', '.join(known)}.")
    table = _table(read_results(folder), options.model)
    plugin = registry.plugin_of(table)
    if format_name not in plugin.export_formats:
        found = f"is from the {plugin.name} back end" if table.devices else "has no measurements"
        raise InputError(f"{folder} {found}, but {format_name} needs a result from {' or '.join(backends)}.")
    try:
        made: Export = plugin.exporter(format_name).export(folder, table, path, options)
    except (msgspec.ValidationError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder / JSON_NAME} does not hold tuned GEMMs ({error}); give a folder that `tune` wrote."
        ) from error
    inputs = {given.resolve() for given in (options.validators, options.input_file) if given}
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
