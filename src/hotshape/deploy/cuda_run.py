"""The environment in which an NVIDIA program runs with the winners."""

import os
import re
import struct
from collections.abc import Mapping
from pathlib import Path

import msgspec

from hotshape.deploy.plan_table import plan_table
from hotshape.errors import InputError
from hotshape.files import write_whole
from hotshape.native.runtime import preload_library
from hotshape.result import Result

TABLE_NAME = "plans.bin"
LIBRARY_NAME = "libhotshape.so"
_CHECKED_HITS = 3


def can_preload_from(folder: Path) -> bool:
    """LD_PRELOAD is split at spaces and colons, and has no way to escape them."""
    return not re.search(r"[\s:]", str(folder))


def cuda_environment(
    result: Result, home: Path, counts: Path | None, *, check: bool, scratch_limit_bytes: int | None
) -> dict[str, str]:
    """Writes the table and the runtime into `home`, which must last as long as the program."""
    try:
        table = plan_table(result)
    except (LookupError, TypeError, ValueError, struct.error, msgspec.ValidationError) as error:
        raise InputError(f"A winner in results.json is damaged ({error!r}); run `tune` again.") from error
    home = home.absolute()
    if not can_preload_from(home):
        raise InputError(f"LD_PRELOAD cannot name a file in {home}; use a path without spaces and colons.")
    write_whole(home / TABLE_NAME, table)
    write_whole(home / LIBRARY_NAME, preload_library().read_bytes())
    # Others go first, since a sanitizer's runtime insists on it; an earlier `run` of ours gives way.
    preload = [*_other_preloads(os.environ), str(home / LIBRARY_NAME)]
    optional = {
        "HOTSHAPE_COUNTS": counts and counts.absolute(),
        "HOTSHAPE_CHECK": _CHECKED_HITS if check else None,
        "HOTSHAPE_SCRATCH_LIMIT": scratch_limit_bytes,
    }
    variables = {"LD_PRELOAD": ":".join(preload), "HOTSHAPE_PLANS": home / TABLE_NAME, **optional}
    return {name: str(value) for name, value in variables.items() if value is not None}


def without_runtime(environment: Mapping[str, str]) -> dict[str, str]:
    rest = {name: value for name, value in environment.items() if name != "LD_PRELOAD"}
    return rest | ({"LD_PRELOAD": ":".join(others)} if (others := _other_preloads(environment)) else {})


def _other_preloads(environment: Mapping[str, str]) -> list[str]:
    paths = re.split(r"[ :]", environment.get("LD_PRELOAD", ""))
    return [path for path in paths if path and Path(path).name != LIBRARY_NAME]
