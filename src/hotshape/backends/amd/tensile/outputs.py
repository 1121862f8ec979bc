"""The tensile commands replace only files that hotshape wrote."""

from pathlib import Path

from hotshape.store.result_files import head, not_ours


def check_replaceable(path: Path, mark: bytes | None) -> None:
    """Raises InputError unless the file is absent, empty, or has `mark` on its first line."""
    start = head(path)
    if start is None or (start and not (mark and mark in start.partition(b"\n")[0])):
        raise not_ours(path)
