"""Compile CUDA C++ to a binary for one GPU model, cached by content. Needs no GPU."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

from hotshape.support.cache import cached, with_checksum
from hotshape.support.compiler import CompileError
from hotshape.support.digests import digest
from hotshape.support.files import cache_dir, write_whole


class Nvrtc:
    def __init__(self, path: Path) -> None:
        # NVRTC asks for this library by name, and a wheel's folder is on no search path.
        for builtins in sorted(path.parent.glob("libnvrtc-builtins.so.*"))[:1]:
            ctypes.CDLL(str(builtins))
        self._library = ctypes.CDLL(str(path))
        major, minor = c_int(), c_int()
        self._library.nvrtcVersion(byref(major), byref(minor))
        self.version = f"{major.value}.{minor.value}"
        # From 12.9 on it would start the driver, for a cache of its own.
        self._options = ["--std=c++17", *(["--no-cache"] if (major.value, minor.value) >= (12, 9) else [])]

    def cubin(self, source: str, architecture: str, options: Sequence[str] = ()) -> bytes:
        """Raises CompileError with the compiler's first complaint."""
        options = [f"--gpu-architecture={architecture}", *self._options, *options]
        path = cache_dir() / "cuda" / f"{digest([source, options, self.version])}.cubin"
        if not (cubin := cached(path)):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, with_checksum(cubin := self._compile(source, options)))
        return cubin

    def _compile(self, source: str, options: Sequence[str]) -> bytes:
        program = c_void_p()
        self._library.nvrtcCreateProgram(byref(program), source.encode(), b"kernel.cu", 0, None, None)
        try:
            encoded = (c_char_p * len(options))(*(option.encode() for option in options))
            if self._library.nvrtcCompileProgram(program, len(options), encoded):
                lines = self._fetch(program, "ProgramLog").decode(errors="replace").strip("\0\n").splitlines()
                cause = next((line for line in lines if "error" in line), "no message")
                raise CompileError(f"NVRTC {self.version} could not compile a kernel: {cause}")
            return self._fetch(program, "CUBIN")
        finally:
            self._library.nvrtcDestroyProgram(byref(program))

    def _fetch(self, program: c_void_p, what: str) -> bytes:
        size = c_size_t()
        self._library[f"nvrtcGet{what}Size"](program, byref(size))
        content = ctypes.create_string_buffer(size.value)
        self._library[f"nvrtcGet{what}"](program, content)
        return content.raw
