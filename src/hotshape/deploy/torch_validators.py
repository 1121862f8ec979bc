"""The lines by which TunableOp knows a file as its own. One wrong value, and it drops the file."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from hotshape.device import Device
from hotshape.errors import InputError, UnavailableError

_ASK_TORCH = """
import torch
for key, value in torch.cuda.tunable.get_validators():
    print("Validator", key, value, sep=",")
print("GPUs", torch.cuda.device_count(), sep=",")
"""
_TIMEOUT_S = 300
# CUDA builds read a pinned algorithm from the first, and ROCm builds have today's signatures from the second.
_OLDEST = {"cuda": (2, 14), "hipblaslt": (2, 9)}


def from_python(python: str | None) -> tuple[dict[str, str], int]:
    """The validators of the PyTorch that this interpreter imports, and how many GPUs it sees."""
    python = python or shutil.which("python") or sys.executable
    try:
        done = subprocess.run(
            [python, "-c", _ASK_TORCH],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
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
    return _validators(output), int(gpus[1])


def from_file(path: Path) -> dict[str, str]:
    try:
        found = _validators(path.read_text(errors="replace"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}; check the path.") from error
    if not found:
        raise InputError(f"{path} has no Validator lines; give a results file that TunableOp wrote.")
    return found


def check(validators: dict[str, str], device: Device) -> None:
    """Refuse a PyTorch that would accept the file, but on another GPU or library than was tuned."""
    version = validators.get("PT_VERSION", "")
    oldest = _OLDEST[device.backend]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest:
        raise InputError(
            f"PyTorch {version} cannot read these winners from a file; that takes {oldest[0]}.{oldest[1]} or "
            "later. Use `hotshape run` instead."
        )
    if device.backend == "cuda":
        model = f"{device.details.get('compute_capability')}:{device.model}"
        pairs = [("CUBLASLT_VERSION", device.versions["cublaslt"]), ("CUDA_DEVICE", model)]
    else:
        library = f"{device.versions['hipblaslt']}-{device.versions['revision']}"
        pairs = [("HIPBLASLT_VERSION", library), ("GCN_ARCH_NAME", device.versions["architecture"])]
        validators = {
            **validators,
            "GCN_ARCH_NAME": validators.get("GCN_ARCH_NAME", "unset").partition(":")[0],
        }
    for key, tuned in pairs:
        if validators.get(key) != tuned:
            raise InputError(
                f"This PyTorch has {key} {validators.get(key, 'unset')}, but the winners were found with "
                f"{tuned}; tune again on its GPU and library."
            )


def _validators(text: str) -> dict[str, str]:
    return dict(re.findall(r"^Validator,([^,\n]+),(.*?)\r?$", text, re.MULTILINE))
