"""What can go wrong in any command ends in a sentence."""

import ctypes
import os
import subprocess

import pytest

from hotshape.errors import InputError, UnavailableError
from hotshape.records.settings import parse_duration, parse_size
from hotshape.support.compiler import build_library, find_compiler
from tests.support.cli import COMMAND, environment, hotshape

HUGE = "9" * 400


@pytest.mark.parametrize(
    "arguments", [["--help"], ["inspect", "--shape", "8x8x8"], ["inspect", "--example", "--json"]]
)
def test_a_full_standard_output(arguments):
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        done = subprocess.run(
            [*COMMAND, *arguments], stdout=full, stderr=subprocess.PIPE, encoding="utf-8", env=environment()
        )
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("hotshape: Cannot write to standard output: No space")
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["tune", "--example", "--workspace", HUGE], "more than 1 PiB"),
        (["kernel", "replay", "space.json", "--seeds", HUGE], "seeds is out of range"),
        (["devices", "--json", "--hipblaslt", os.fsdecode(b"caf\xe9")], r"caf\xe9 is not valid UTF-8"),
        (["report", "x" * 5000], "File name too long"),
    ],
    ids=range(4),
)
def test_odd_arguments(arguments, cause, tmp_path):
    done = hotshape(*arguments, cwd=tmp_path)
    assert done.returncode
    assert (cause in done.stderr, "Traceback" in done.stderr) == (True, False), done.stderr


@pytest.mark.parametrize("parse", [parse_size, parse_duration])
@pytest.mark.parametrize("digits", [20, 400, 5000])
def test_sizes_and_durations_have_a_limit(parse, digits):
    with pytest.raises(InputError, match="than"):
        parse("9" * digits)


@pytest.mark.parametrize(("value", "cause"), [('gcc "-O2', "quote"), ("gcc \\", "backslash")])
def test_a_compiler_command_that_a_shell_could_not_split(value, cause, monkeypatch):
    monkeypatch.setenv("CC", value)
    with pytest.raises(UnavailableError, match=f"CC has a {cause}"):
        find_compiler()


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda code: code[:4096], lambda code: code[:999] + b"x" * 9 + code[1008:]]
)
def test_a_damaged_library_is_built_again(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("HOTSHAPE_CACHE", str(tmp_path))
    (source := tmp_path / "answer.c").write_text("int answer(void) { return 42; }")
    library = build_library("answer", [source], [])
    whole, inode = library.read_bytes(), library.stat().st_ino
    assert build_library("answer", [source], []).stat().st_ino == inode
    assert damage(whole) != whole
    library.write_bytes(damage(whole))
    assert build_library("answer", [source], []).read_bytes() == whole
    assert ctypes.CDLL(str(library)).answer() == 42
