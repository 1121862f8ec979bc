"""The feasible set that is read, the daily seed, and the manifest of what was chosen."""

import dataclasses
import datetime
import hashlib
import json
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hotshape.errors import InputError
from hotshape.instances.allocation import op_names
from hotshape.support.tables import squeezed
from hotshape.support.text_input import read_text
from hotshape.workload.parameter_table import read_columns

_LARGEST_BYTES = 256 * 2**20
_LISTED_AXES = (
    *(f"{part}_{size}" for part in ("tile", "warp", "warp_tile") for size in "mnk"),
    *("pipeline", "epilogue", "scheduler", "pad_m", "pad_n", "pad_k", "persistent"),
)


@dataclasses.dataclass(frozen=True)
class Build:
    """What the instances are for."""

    op: str
    dtype: str
    layout: str
    arch: str
    tier: str

    def __post_init__(self) -> None:
        for part in (self.op, self.dtype, self.layout):
            if part and op_names(part) != [part]:
                raise InputError(f"{part!r} cannot be part of the manifest's name; give one plain word.")

    @property
    def file_name(self) -> str:
        return "_".join(filter(None, ("chosen_instances", self.op, self.dtype, self.layout))) + ".json"

    def daily_seed(self, day: datetime.date) -> int:
        targets = ";".join(sorted({target.strip() for target in self.arch.split(";")} - {""}))
        text = ":".join(filter(None, (day.isoformat(), targets, self.dtype, self.layout)))
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[-4:], "big")


def instance_hash(instance: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(instance, sort_keys=True).encode()).hexdigest()[:16]


def read_instances(path: Path) -> list[dict[str, Any]]:
    """The distinct ones, from a JSON list of objects or a table. The content tells which it is."""
    text = read_text(path, _LARGEST_BYTES)
    is_json = text.lstrip().startswith(("[", "{")) or path.suffix.lower() == ".json"
    listed = _json(path, text) if is_json else _table(path, text)
    listed = listed.get("instances") if isinstance(listed, dict) else listed
    if not (listed and isinstance(listed, list) and all(isinstance(item, dict) for item in listed)):
        raise InputError(
            f"{path} lists no instances; give a JSON list with an object for each, or a CSV file."
        )
    return list({instance_hash(instance): instance for instance in listed}.values())


def manifest(build: Build, chosen: Sequence[Mapping[str, Any]], method: str, seed: int) -> dict[str, Any]:
    what = {"op": build.op, "dtype": build.dtype, "layout": build.layout, "arch": build.arch}
    git_sha = _git_sha()
    how = {"sampler_method": method, "seed": seed, "tier": build.tier, "git_sha": git_sha}
    instances = [
        {
            "instance_hash": instance_hash(i),
            **what,
            **{axis: i[axis] for axis in _LISTED_AXES if axis in i},
            **how,
        }
        for i in chosen
    ]
    head = {"version": "1.0", **what, "seed": seed, "tier": build.tier, "sampler_method": method}
    return {**head, "git_sha": git_sha, "instance_count": len(instances), "instances": instances}


def _json(path: Path, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}); mend it.") from error


def _table(path: Path, text: str) -> list[dict[str, Any]]:
    if not (columns := read_columns(str(path), text)):
        return []
    rows = zip(*map(columns.parameter, columns.cells), strict=True)
    listed = {squeezed(axis): axis for axis in _LISTED_AXES}  # the manifest needs their own spelling
    names = [listed.get(squeezed(name), name) for name in columns.cells]
    return [
        dict(zip(names if len(set(names)) == len(names) else columns.cells, row, strict=True)) for row in rows
    ]


def _git_sha() -> str:
    try:
        done = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, encoding="utf-8", timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return "unknown"
    return done.stdout.strip() if done.returncode == 0 else "unknown"
