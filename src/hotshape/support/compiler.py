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
from hotshape.support.cache import cached, with_checksum
from hotshape.support.digests import digest
from hotshape.support.files import cache_dir

INSTALL_HINT = (
    "No C compiler was found; install one (`apt install gcc` or `dnf install gcc`), or set CC to its path."
)
# These undo -Ofast and -ffast-math in CC, with which a compiler links in a constructor that makes every
# process that loads the library flush subnormals to zero. A wrapper script can still add them after ours.
_EXACT_MATH = ("-O2", "-fno-fast-math", "-fno-unsafe-math-optimizations")
_FLUSHES_SUBNORMALS = b"set_fast_math"  # that constructor's name


class CompileError(HotshapeError):
    pass


def find_compiler() -> tuple[str, ...] | None:
    try:
        chosen = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        cause = "a backslash at its end" if "escape" in str(error) else "a quote that is not closed"
        raise UnavailableError(f"CC has {cause}; set it to a command such as gcc, or unset it.") from None
    commands = [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]
    return next((tuple(command) for command in commands if shutil.which(command[0])), None)


@functools.cache
def _version(compiler: tuple[str, ...]) -> str:
    return _run([*compiler, "--version"]).stdout.partition("\n")[0]


def _run(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    except OSError as error:
        raise UnavailableError(
            f"Cannot run {command[0]}: {error.strerror}; set CC to a C compiler."
        ) from error


def compiler_version() -> str:
    return _version(_required_compiler())


def source_digest(sources: Sequence[Path]) -> str:
    """Covers the headers beside the sources too."""
    headers = sorted({header for source in sources for header in source.parent.glob("*.h")})
    return digest([path.read_text(encoding="utf-8") for path in (*sources, *headers)])


def build_library(name: str, sources: Sequence[Path], flags: Sequence[str], target: str = "") -> Path:
    """`target` names whatever else the binary depends on, such as the processor under -march=native."""
    compiler = _required_compiler()
    key = digest([source_digest(sources), flags, compiler, _version(compiler), target, os.uname().machine])
    library = cache_dir() / "native" / f"lib{name}-{key}.so"
    if cached(library):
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
        done = _run(
            [*compiler, *_EXACT_MATH, "-shared", "-fPIC", *map(str, sources), *flags, "-o", str(partial)]
        )
        if done.returncode:
            lines = done.stderr.splitlines() or [f"status {done.returncode}"]
            cause = next((line for line in lines if "error" in line), lines[-1])
            raise CompileError(f"{compiler[0]} could not build {name}: {cause}")
        if _FLUSHES_SUBNORMALS in (binary := partial.read_bytes()):
            raise CompileError(
                f"{shlex.join(compiler)} links in code that makes the whole process flush subnormal numbers "
                "to zero; set CC to a compiler without fast math."
            )
        partial.write_bytes(with_checksum(binary))
        partial.replace(library)
    finally:
        partial.unlink(missing_ok=True)
    return library


def _required_compiler() -> tuple[str, ...]:
    if compiler := find_compiler():
        return compiler
    raise UnavailableError(INSTALL_HINT)
