"""Kernels' names as C++ spells them."""

import ctypes
import functools
import re

# Without these, the part of a name that tells kernels apart fits on a line.
_NOISE = re.compile(r"^void |at::native::|\(anonymous namespace\)::")


def readable(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    if not (text := _runtime().__cxa_demangle(symbol.encode(), None, None, None)):  # it was cut short
        return symbol
    name = ctypes.string_at(text).decode()
    _runtime().free(ctypes.c_void_p(text))
    return _NOISE.sub("", name)


@functools.cache
def _runtime() -> ctypes.CDLL:
    library = ctypes.CDLL("libstdc++.so.6")  # which NumPy needs too
    library.__cxa_demangle.restype = ctypes.c_void_p
    return library
