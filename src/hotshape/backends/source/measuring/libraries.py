"""The languages that compile to a shared library: C, and host templates through nvcc or hipcc."""

import ctypes
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from hotshape.backends.source.code import Code
from hotshape.backends.source.definition import Case, Params
from hotshape.backends.source.measuring.executor import Executor, Launch
from hotshape.backends.source.measuring.operands import Operands
from hotshape.backends.source.toolchain import COMPILE_TIMEOUT_S, NICENESS, Binary, Toolchain, out_of_time
from hotshape.errors import UnavailableError
from hotshape.records.trial import CandidateError, Outcome
from hotshape.support import compiler
from hotshape.support.cache import cached, with_checksum
from hotshape.support.compiler import CompileError
from hotshape.support.digests import digest
from hotshape.support.files import cache_dir, write_whole

_TOOLKITS = {"nvcc": ("CUDA_HOME", "/usr/local/cuda"), "hipcc": ("ROCM_PATH", "/opt/rocm")}


def find_compiler(language: str) -> tuple[str, ...]:
    """Raises UnavailableError."""
    if language == "c":
        if found := compiler.find_compiler():
            return found
        raise UnavailableError(compiler.INSTALL_HINT)
    variable, usual = _TOOLKITS[language]
    chosen = [f"{os.environ[variable]}/bin"] if os.environ.get(variable) else []
    path = shutil.which(language, path=os.pathsep.join([*chosen, *os.get_exec_path(), f"{usual}/bin"]))
    if not path and language == "nvcc":  # last, since it prefers a wheel's compiler to the user's choice
        from cuda.pathfinder import find_nvidia_binary_utility

        path = find_nvidia_binary_utility("nvcc")
    if path:
        return (path,)
    raise UnavailableError(f"{language} was not found; put it on PATH, or set {variable} to its toolkit.")


class LibraryCompiler:
    """Compiles for an architecture without its device, into a cache that is keyed by content."""

    def __init__(self, code: Code, arch: str, target: str = "") -> None:
        self._code, self._language = code, code.kernel.language
        self._program = find_compiler(self._language)
        self.version = " ".join([_output([*self._program, "--version"]).strip(), *self._program[1:]])
        includes = [f"-I{folder}" for folder in code.folders]
        self._flags = [*self._own_flags(arch), *includes, *code.kernel.flags]
        self._key = digest(
            [self._program, self.version, self._flags, code.prelude, code.included, arch, target]
        )
        # Parsing a library's headers takes most of the time, and several candidates can share that.
        self.shares_prelude = bool(code.prelude) and self._language != "c"
        self._folder = cache_dir() / "kernels"

    def compile(self, texts: Sequence[str]) -> list[Binary]:
        paths = {text: self._folder / f"{digest([self._key, text])}.so" for text in texts}
        if missing := [text for text, path in paths.items() if not cached(path)]:
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                library = self._build(Path(scratch), self._code.prelude, *map(self._wrapped, missing))
                library.write_bytes(with_checksum(library.read_bytes()))
                for text in missing:
                    try:
                        paths[text].hardlink_to(library)
                    except OSError:  # the file exists already, or this file system has no hard links
                        write_whole(paths[text], library.read_bytes())
        return [
            Binary(path, self._symbol(text), digest(text if self.shares_prelude else cached(path)))
            for text, path in paths.items()
        ]

    def _symbol(self, text: str) -> str:
        function = self._code.kernel.function
        return f"{function}_{digest(text)}" if self.shares_prelude else function

    def _wrapped(self, text: str) -> str:
        if not self.shares_prelude:
            return text
        function, symbol = self._code.kernel.function, self._symbol(text)
        return f"namespace in_{symbol} {{\n#define {function} {symbol}\n{text}#undef {function}\n}}"

    def _build(self, scratch: Path, *parts: str) -> Path:
        source = {"c": "kernel.c", "nvcc": "kernel.cu", "hipcc": "kernel.hip"}[self._language]
        (scratch / source).write_text("\n".join(parts) + "\n", encoding="utf-8")
        command = [
            "nice",
            f"-n{NICENESS}",
            *self._program,
            "-shared",
            source,
            *self._flags,
            "-o",
            "kernel.so",
        ]
        try:
            done = subprocess.run(
                command,
                cwd=scratch,
                env=_environment() | {"TMPDIR": str(scratch)},
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=COMPILE_TIMEOUT_S,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise out_of_time() from None
        if done.returncode:
            lines = done.stderr.splitlines() or [f"status {done.returncode}"]
            cause = next((line for line in lines if re.search(r"\b(error|fatal)\b", line)), lines[-1])
            raise CompileError(f"it does not compile: {cause.strip()[:400]}")
        return scratch / "kernel.so"

    def _own_flags(self, arch: str) -> list[str]:
        if self._language == "c":
            return ["-O3", "-fPIC", "-lm"]
        common = ["-O3", "-std=c++17", "-DNDEBUG"]
        if self._language == "hipcc":
            return [*common, "-fPIC", f"--offload-arch={arch}"]
        # Without symbols and with a fixed seed, equal code gives equal files.
        flags = [*common, "-Xcompiler=-fPIC,-fno-gnu-unique", "-Xlinker=-s", "--frandom-seed=1"]
        flags = flags if "--frandom-seed" in _output([*self._program, "--help"]) else flags[:-1]
        flags.append(f"-gencode=arch={arch.replace('sm_', 'compute_')},code={arch}")
        # One runtime for all candidates: hundreds of static copies would use up the thread-local keys.
        plan = _output([*self._program, "--dryrun", "-shared", "kernel.cu"])
        for folder in map(Path, re.findall(r'"-L([^"]+)"', plan)):
            if (folder / "libcudart.so").exists():
                return [*flags, "--cudart=shared", f"-Xlinker=-rpath={folder.resolve()}"]
        return flags


class Libraries(Toolchain):
    def __init__(self, code: Code, executor: Executor) -> None:
        self._code, self._executor = code, executor
        self._compiler = LibraryCompiler(code, executor.arch, executor.versions.get("features", ""))
        self.version = digest(self._compiler.version)[:8]
        self.batch_s = 0.5 if code.kernel.language == "c" else 9.0
        self.together = 4 if self._compiler.shares_prelude else 1
        self._loaded: dict[Path, ctypes.CDLL] = {}

    def recipe(self, case: Case, params: Params, operands: Operands | None) -> str:
        return self._code.text(case, params)

    def compile(self, recipes: Sequence[str]) -> list[Binary]:
        return self._compiler.compile(recipes)

    def bind(self, binary: Binary, case: Case, params: Params, operands: Operands) -> Launch:
        try:
            if binary.path not in self._loaded:
                self._loaded[binary.path] = _load(binary.path)
            function = self._loaded[binary.path][binary.symbol]
        except OSError as error:
            raise CandidateError(Outcome.BUILD_FAILED, f"it cannot be loaded: {error}") from error
        except AttributeError as error:
            reason = f'it exports no {self._code.kernel.function}; it must be extern "C" and not static'
            raise CandidateError(Outcome.BUILD_FAILED, reason) from error
        values = list(operands.values.values())
        if self._code.kernel.language == "c":
            function.restype = None
            return lambda: function(*values)
        return self._two_calls(self._loaded[binary.path], function, values)

    def _two_calls(self, library: ctypes.CDLL, function: Any, values: list[Any]) -> Launch:
        """As in CUB and rocPRIM, a first call without scratch memory says how much is needed."""
        size, stream = c_size_t(), c_void_p(self._executor.stream)
        # Reading the runtime's last error clears it, or it would be charged to the next candidate.
        runtime = "cuda" if self._code.kernel.language == "nvcc" else "hip"
        last_error = getattr(library, f"{runtime}GetLastError", int)

        def call(scratch: int) -> None:
            status, pending = function(c_void_p(scratch), byref(size), *values, stream), last_error()
            if status or pending:
                self._executor.wait()
                raise CandidateError(Outcome.UNSUPPORTED, f"it fails with the status {status or pending}")

        call(0)
        scratch = self._executor.scratch(max(size.value, 256))
        return lambda: call(scratch)


def _load(path: Path) -> ctypes.CDLL:
    """Loading code that was built with fast math can make the thread flush subnormals, in NumPy too."""
    libm, floating_point = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(256)  # room for an fenv_t
    libm.fegetenv(floating_point)
    library = ctypes.CDLL(str(path))
    libm.fesetenv(floating_point)
    return library


def _environment() -> dict[str, str]:
    """Left to itself, hipcc hands over to nvcc wherever that is installed."""
    return {**os.environ, "HIP_PLATFORM": "amd"}


def _output(command: Sequence[str]) -> str:
    done = subprocess.run(
        command, env=_environment(), capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    return done.stdout or done.stderr
