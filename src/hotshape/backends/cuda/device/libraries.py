"""Find NVIDIA's libraries on disk, without loading them."""

import os
import re
import sys
from pathlib import Path

from hotshape.errors import InputError

INSTALL_HINT = "install it with `pip install '.[cuda]'` in hotshape's folder"


def _folders() -> list[Path]:
    """The Python environment comes first, as it does for PyTorch."""
    wheels = [
        folder for entry in sys.path for folder in sorted(Path(entry).glob("nvidia/*/lib"), reverse=True)
    ]
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    return [
        *wheels,
        *(Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry),
        *(Path(toolkit, lib) for toolkit in toolkits if toolkit for lib in ("lib64", "extras/CUPTI/lib64")),
        *(Path(sys.prefix, "lib"), Path(f"/usr/lib/{os.uname().machine}-linux-gnu"), Path("/usr/lib64")),
    ]


def major_version(library: Path) -> int:
    match = re.search(r"\.so\.(\d+)", library.name) or re.search(r"\.so\.(\d+)", library.resolve().name)
    return int(match[1]) if match else 0


def find_library(name: str, newest_major: int, folders: list[Path] | None = None) -> Path | None:
    """lib`name` from CUDA 12 up to `newest_major`, in the first folder that has one."""
    for folder in folders or _folders():
        found = [path for path in folder.glob(f"lib{name}.so.*") if 12 <= major_version(path) <= newest_major]
        if found:
            return min(found, key=lambda path: (-major_version(path), len(path.name))).absolute()
    return None


def chosen_cublaslt(choice: str) -> Path:
    """libcublasLt, given itself, the libcublas beside it, or a folder that holds them."""
    path = Path(choice).absolute()
    if path.is_file() and path.name.startswith("libcublasLt"):
        return path
    if path.is_file() and path.name.startswith("libcublas."):
        found = find_library("cublasLt", major_version(path), [path.parent])
    else:
        found = find_library("cublasLt", 99, [path, path / "lib", path / "lib64"])
    if found is None:
        raise InputError(f"--cublas {choice} is no cuBLAS 12 or later; give libcublasLt.so or its folder.")
    return found


def classic_beside(cublaslt: Path) -> Path | None:
    return find_library("cublas", major_version(cublaslt), [cublaslt.parent])
