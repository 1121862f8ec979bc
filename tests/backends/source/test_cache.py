"""Users' kernels in the cache of compiled code."""

import ctypes

from hotshape.backends.source.code import Code
from hotshape.backends.source.measuring.libraries import LibraryCompiler
from hotshape.backends.source.tuners import load
from tests.backends.source.support import write_tuner


def test_a_damaged_library_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("HOTSHAPE_CACHE", str(tmp_path / "cache"))
    tuner = write_tuner(tmp_path)
    code = Code(load(tuner)[0], tuner)
    compiler, texts = LibraryCompiler(code, "x86_64"), [code.text(code.kernel.cases[0], {"US": 20})]
    (binary,) = compiler.compile(texts)
    binary.path.write_bytes(binary.path.read_bytes()[:4096])
    assert compiler.compile(texts) == [binary]
    assert binary.path.stat().st_size > 4096
    assert hasattr(ctypes.CDLL(str(binary.path)), binary.symbol)
