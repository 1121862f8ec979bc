"""From files, folders and shapes to one merged workload."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from hotshape.errors import InputError
from hotshape.store.result_files import CSV_NAME, JSON_NAME
from hotshape.support.files import StrPath
from hotshape.support.text_input import STDIN
from hotshape.workload import merging, values
from hotshape.workload.detection import read_source
from hotshape.workload.model import NoCallsError, Workload
from hotshape.workload.readers import shapes as shape_reader
from hotshape.workload.source import open_source
from hotshape.workload.tally import Findings
from hotshape.workload.vocabulary import without_quotations


def read_workload(
    *paths: StrPath,
    dtype: str | None = None,
    shapes: str | Sequence[str] = (),
    strict: bool = False,
    allow_empty: bool = False,
    gpu_time_suffices: bool = False,
) -> Workload:
    """Merge the GEMM calls in these files and folders; `-` is standard input.

    `dtype` is the type for tables and `shapes` that name none. A damaged record is skipped and listed,
    unless `strict` makes it an error. A file without calls is passed over if it lies in a folder or
    `allow_empty` is set. Raises NoCallsError if there are no calls at all, unless there is GPU time and
    `gpu_time_suffices`, and InputError for other bad input.
    """
    try:
        dtype = None if dtype is None else values.element_type("--dtype", dtype)
    except ValueError as error:
        raise InputError(f"{error}.") from None

    def holds_enough(findings: Findings) -> bool:
        return findings.has_calls or (gpu_time_suffices and findings.has_gpu_time)

    total = Findings("", dtype, strict)
    for shape in [shapes] if isinstance(shapes, str) else shapes:
        shape_reader.read(shape, total)
    empty: list[str] = []  # for each file without calls, why
    for path, optional in _files(paths, total):
        with open_source(path) as source:
            findings = Findings(source.name, dtype, strict)
            read_source(source, findings)
        findings.skipped.sort(key=lambda record: record.line)
        if not holds_enough(findings):
            findings.notes.clear()
            empty.append(_why_empty(findings))
            if not (optional or allow_empty):
                raise (NoCallsError if len(paths) == 1 and not shapes else InputError)(empty[-1])
        merging.add_file(findings, total)
    if not holds_enough(total):
        raise NoCallsError(
            empty[0] if len(empty) == 1 else " ".join(["There are no GEMM calls in the input.", *empty[:1]])
        )
    if empty and not allow_empty:
        first = without_quotations(empty[0])
        total.note(f"Files without GEMM calls were passed over ({len(empty)}). The first: {first}")
    return merging.workload_of(total)


def _files(paths: Sequence[StrPath], total: Findings) -> Iterator[tuple[str, bool]]:
    """Each file, and whether it was found in a folder."""
    for path in (os.fspath(given) for given in paths):
        if path == STDIN or not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir can raise)
            yield path, False
            continue
        for folder, subfolders, names in os.walk(path, onerror=_unreadable_folder):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            if JSON_NAME in names and CSV_NAME in names:
                # Results repeat the workload that they came from, and in more than one file.
                names, subfolders[:] = [JSON_NAME] if folder == path else [], []
                total.note(
                    f"{folder} holds results, so {f'only its {JSON_NAME} is' if names else 'it is not'} read."
                )
            for name in sorted(names):
                if not name.startswith(".") and Path(folder, name).is_file():
                    yield str(Path(folder, name)), True


def _unreadable_folder(error: OSError) -> None:
    raise InputError(f"Cannot read {error.filename}: {error.strerror}; check the path.")


def _why_empty(findings: Findings) -> str:
    if findings.skipped:
        return f"{findings.skipped[0]}; mend it, since the file has no other usable record."
    if findings.shapeless:
        names = ", ".join(list(findings.shapeless)[:10])
        return f"{findings.file} has only GEMMs that cannot be tuned: {names}."
    return f"{findings.file} {findings.why_empty}."
