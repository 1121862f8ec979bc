"""What CC says reaches only its own builds, and never the arithmetic of a process that loads one."""

import ctypes
import subprocess
import sys

import pytest

from hotshape.support.compiler import CompileError, build_library

SUBNORMAL_SURVIVES = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(sys.float_info.min / 2 * 2**60 > 0)"


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "value.c"
    path.write_text("#ifndef VALUE\n#define VALUE 0\n#endif\nint value(void) { return VALUE; }\n")
    return path


def survives(library):
    done = subprocess.run(
        [sys.executable, "-c", SUBNORMAL_SURVIVES, library], capture_output=True, check=True
    )
    return done.stdout == b"True\n"


def test_flags_in_cc_are_part_of_the_caches_key(source, monkeypatch):
    values = []
    for command in ("cc -DVALUE=1", "cc", "cc -DVALUE=2"):
        monkeypatch.setenv("CC", command)
        values.append(ctypes.CDLL(build_library("value", [source], [])).value())
    assert values == [1, 0, 2]


@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-funsafe-math-optimizations"])
def test_fast_math_in_cc_does_not_flush_subnormals(source, monkeypatch, flag):
    monkeypatch.setenv("CC", f"cc {flag}")
    assert survives(build_library("value", [source], []))


def test_a_wrapper_that_forces_fast_math_is_refused(source, tmp_path, monkeypatch):
    (wrapper := tmp_path / "fastcc").write_text('#!/bin/sh\nexec cc "$@" -ffast-math\n')
    wrapper.chmod(0o755)
    subprocess.run([wrapper, "-shared", "-fPIC", source, "-o", tmp_path / "plain.so"], check=True)
    if survives(tmp_path / "plain.so"):
        pytest.skip("this compiler keeps fast math out of shared libraries")
    monkeypatch.setenv("CC", str(wrapper))
    with pytest.raises(CompileError, match="subnormal"):
        build_library("value", [source], [])
