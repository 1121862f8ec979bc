"""The lines by which TunableOp knows a file as its own. One wrong value, and it drops the file."""

import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from hotshape.errors import InputError, UnavailableError
from hotshape.support.tables import cells_of
from hotshape.support.text_input import read_text

_ASK_TORCH = """
import torch
for key, value in torch.cuda.tunable.get_validators():
    print("Validator", key, value, sep=",")
print("GPUs", torch.cuda.device_count(), sep=",")
"""
_TIMEOUT_S = 300
_LARGEST_BYTES = 256 * 2**20


def from_python(python: str | None) -> tuple[dict[str, str], int]:
    """The validators of the PyTorch that this interpreter imports, and how many GPUs it sees."""
    python = python or shutil.which("python") or sys.executable
    try:
        done = subprocess.run(
            [python, "-c", _ASK_TORCH],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_S,
        )
        output, cause = done.stdout, done.stderr.strip().rpartition("\n")[2] or "it printed none"
    except (OSError, subprocess.TimeoutExpired) as error:
        output, cause = "", str(error)
    if not (gpus := re.search(r"^GPUs,(\d+)$", output, re.MULTILINE)):
        raise UnavailableError(
            f"Cannot get TunableOp's validators from {python} ({cause}); give the application's "
            "interpreter with --python, or a file that its TunableOp wrote with --validators."
        )
    return parse(output), int(gpus[1])


def from_file(path: Path) -> dict[str, str]:
    found = parse(read_text(path, _LARGEST_BYTES))
    if not found:
        raise InputError(f"{path} has no Validator lines; give a results file that TunableOp wrote.")
    return found


def check(validators: Mapping[str, str], oldest: tuple[int, int], tuned: Mapping[str, str]) -> None:
    """Refuse a PyTorch that would accept the file, but on another GPU or library than was tuned."""
    version = validators.get("PT_VERSION", "")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest:
        raise InputError(
            f"PyTorch {version} cannot read these winners from a file; that takes {oldest[0]}.{oldest[1]} or "
            "later. Use `hotshape run` instead."
        )
    for key, value in tuned.items():
        # An architecture is followed by its features, as in gfx942:sramecc+:xnack-.
        if not f"{validators.get(key)}:".startswith(f"{value}:"):
            raise InputError(
                f"This PyTorch has {key} {validators.get(key, 'unset')}, but the winners were found with "
                f"{value}; tune again on its GPU and library."
            )


def parse(text: str) -> dict[str, str]:
    lines = re.finditer(r'(?im)^[ \t]*("?Validator"? *([,;\t]).*)', text)
    rows = (cells_of(line[1], line[2]) for line in lines)
    return {cells[1]: cells[2] for cells in rows if len(cells) > 2 and cells[1]}
