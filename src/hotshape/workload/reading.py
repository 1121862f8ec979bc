"""Read tables of shapes in the BLAS convention."""

import csv
import os
from collections import Counter
from pathlib import Path

from hotshape.errors import InputError
from hotshape.problem import Problem
from hotshape.workload.model import Entry, Workload


def read_workload(*paths: str | os.PathLike[str], dtype: str | None = None) -> Workload:
    """Merge the GEMM calls in these files. Raises InputError for a file that cannot be read."""
    calls: Counter[Problem] = Counter()
    for path in paths:
        try:
            for row in csv.DictReader(Path(path).read_text().splitlines()):
                m, n, k = (int(row[size]) for size in "mnk")
                layout = {"trans_a": row["trans_a"], "trans_b": row["trans_b"]}
                calls[Problem.of(m, n, k, row.get("dtype") or dtype or "bf16", **layout)] += int(
                    row.get("calls", 1)
                )
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"Cannot read {path}: {error}.") from error
    if not calls:
        raise InputError("There are no GEMM calls in the input.")
    return Workload(tuple(Entry(*item) for item in calls.items()))
