"""From bytes to text, in files and in pipes."""

import gzip
import os
import threading

import pytest

from hotshape.errors import InputError
from hotshape.support.text_input import open_text, read_text

TEXT = "m,n,k,time (µs)\n1,2,3,4\n"


@pytest.fixture
def piped(tmp_path):
    """A FIFO that gives its content a byte at a time."""

    def write(path, content):
        with path.open("wb", buffering=0) as pipe:
            for at in range(len(content)):
                pipe.write(content[at : at + 1])

    def pipe(content):
        os.mkfifo(path := tmp_path / "pipe")
        threading.Thread(target=write, args=(path, content), daemon=True).start()
        return path

    return pipe


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_files_and_pipes_give_the_same_text(pack, encoding, line_end, save, piped):
    content = pack(TEXT.replace("\n", line_end).encode(encoding))
    assert read_text(save(content), 2**20) == read_text(piped(content), 2**20) == TEXT


def test_a_hole_does_not_join_what_lies_around_it(save):
    assert read_text(save(b"-m 40" + bytes(4096) + b"96"), 2**20) == "-m 40" + "\ufffd" * 1024 + "96"


def test_a_log_that_starts_with_a_hole_is_read(read):
    assert read(bytes(4097) + b"hipblaslt-bench -m 1 -n 2 -k 3\n").calls == 1


def test_a_gzip_file_that_is_cut_off_gives_all_that_it_holds(save):
    with open_text(save(gzip.compress(TEXT.encode() * 10**5)[:-8]), 2**30) as text:
        assert ("".join(text.chunks), text.cut_short) == (TEXT * 10**5, True)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_limit_holds_for_what_is_unpacked(pack, save):
    assert len(read_text(save(pack(b"x" * 2**20)), 2**20)) == 2**20
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_text(save(pack(b"x" * 2**20 + b"x")), 2**20)
