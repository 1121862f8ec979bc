"""Folders as 0.1.0 wrote them. Never write these archives again with a later release.

`h100` is from a real GPU, `ranges` and `amd` are from the stand-ins, and `cpu` and `kernel` from a processor.
Only the paths in them were changed.
"""

import tarfile
from pathlib import Path

from hotshape.store.result_files import read_results


def released(name, folder):
    with tarfile.open(Path(__file__).parent / "0.1.0" / f"{name}.tar.xz") as archive:
        for member in archive:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


def winners(folder):
    """By key, over all tables."""
    rows = (row for table in read_results(folder).tables for row in table.problems)
    return {row.key: row.winner.candidate for row in rows if row.winner}
