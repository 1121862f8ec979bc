"""Build a shared library with the system's C compiler, cached by content."""

import functools
import os
import secrets
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from hotshape.errors import HotshapeError, UnavailableError
from hotshape.files import cache_dir
from hotshape.task import digest

INSTALL_HINT = (
    "No C compiler was found; install one (`apt install gcc` or `dnf install gcc`), or set CC to its path."
)


class CompileError(HotshapeError):
    pass


def find_compiler() -> tuple[str, ...] | None:
    commands = (
        [shlex.split(os.environ["CC"])] if os.environ.get("CC", "").strip() else [["cc"], ["gcc"], ["clang"]]
    )
    return next((tuple(command) for command in commands if shutil.which(command[0])), None)


@functools.cache
def _version(compiler: tuple[str, ...]) -> str:
    return subprocess.run([*compiler, "--version"], capture_output=True, text=True, check=False).stdout.split(
        "\n"
    )[0]


def compiler_version() -> str:
    return _version(_required_compiler())


def source_digest(sources: Sequence[Path]) -> str:
    """Covers the headers beside the sources too."""
    headers = sorted({header for source in sources for header in source.parent.glob("*.h")})
    return digest([path.read_text() for path in (*sources, *headers)])


def build_library(name: str, sources: Sequence[Path], flags: Sequence[str], target: str = "") -> Path:
    """`target` names whatever else the binary depends on, such as the processor under -march=native."""
    compiler = _required_compiler()
    key = digest([source_digest(sources), flags, _version(compiler), target, os.uname().machine])
    library = cache_dir() / "native" / f"lib{name}-{key}.so"
    if library.exists():
        return library
    partial = library.with_suffix(f".{secrets.token_hex(4)}.partial")
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    except OSError as error:
        raise UnavailableError(
            f"Cannot write to {library.parent}: {error.strerror}. Set HOTSHAPE_CACHE to a writable folder."
        ) from error
    try:
        command = [*compiler, "-shared", "-fPIC", *map(str, sources), *flags, "-o", str(partial)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            lines = done.stderr.splitlines() or [f"status {done.returncode}"]
            cause = next((line for line in lines if "error" in line), lines[-1])
            raise CompileError(f"{compiler[0]} could not build {name}: {cause}")
        partial.replace(library)
    finally:
        partial.unlink(missing_ok=True)
    return library


def _required_compiler() -> tuple[str, ...]:
    if compiler := find_compiler():
        return compiler
    raise UnavailableError(INSTALL_HINT)
