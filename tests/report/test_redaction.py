"""report.html is for sending on, so it names no path, host or address."""

import re
import socket

import pytest
from msgspec.structs import replace

from hotshape.commands.report import write_report
from hotshape.report.page.redaction import without_places
from tests.report.made_up import GPU, row, save, table
from tests.report.test_text_stays_text import saturated


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("library=/srv/app/lib/libcublasLt.so.13  core=3", "library=…/libcublasLt.so.13  core=3"),
        ("/tmp/b1/kernel.cu:1204:5: error: expected ';'", "…/kernel.cu:1204:5: error: expected ';'"),
        ('File "/home/Ann Lee/my work/tuner.py", line 3', 'File "…/tuner.py", line 3'),
        ("cc -I/opt -o /a.out #include </opt/x/y.h>", "cc …/opt -o …/a.out #include <…/y.h>"),
        ("me/ann/secret/k.c(3): cut at its start", "…/k.c(3): cut at its start"),
        ("cannot write /home/ann", "cannot write …"),
        ("file:///srv/x/store.sqlite", "…/store.sqlite"),
        ("at tls://me:pw@head.corp:8786 does not", "at [address] does not"),
        ("The Dask scheduler at zeus:786 has", "The Dask scheduler at [address] has"),
        ("from 10.0.0.7:40123 or [fe80::1]:8786", "from [address] or [address]"),
        ("Connect call failed ('10.0.0.7', 8786)", "Connect call failed [address]"),
    ],
)
def test_places_go_and_the_rest_stays(text, left):
    assert without_places(text) == left


@pytest.mark.parametrize(
    "text", ["3 GB/s, N/A", "a / b /* c */ // d", "cuda:10 at 0000:00:06.0", "k.cu:1204 m:4096", "13.1.1.3"]
)
def test_what_only_resembles_a_place_stays(text):
    assert without_places(text) == text


def test_a_rule_of_slashes_in_quoted_source_takes_no_backtracking():
    assert without_places("/" * 10**6) == "/" * 10**6


@pytest.mark.parametrize("backend", ["cuda", "cpu", "source"])
def test_no_field_brings_one_into_the_page(tmp_path, monkeypatch, backend):
    monkeypatch.setattr(socket, "gethostname", lambda: "zeus.corp")
    text = "/srv/ann/k.cu tcp://10.1.2.3:8786 node7.corp/cuda:0 node7 zeus"
    folder = save(tmp_path / "on-zeus" / "tuned", *saturated(text, backend))
    (folder / "store.sqlite").rename(tmp_path / "store.sqlite")
    for _ in ("without the store", "with it"):
        page = write_report(folder, against=folder).pages[0].read_text()
        assert not re.findall(rf"/srv|\bann\b|10\.1\.2|8786|node7|\.corp|zeus|{tmp_path.parent.name}", page)
        assert "…/k.cu" in page
        (folder / "store.sqlite").write_bytes((tmp_path / "store.sqlite").read_bytes())


def test_a_clusters_devices_can_still_be_told_apart(tmp_path, monkeypatch):
    devices = tuple(replace(GPU, id=name) for name in ("ares/cuda:0", "ares/cuda:1", "hera/cuda:0"))
    notices = ("hera/cuda:0 is set aside: slow.", "Other work holds iris/cuda:0; it joins when that ends.")
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "runs/a/b", replace(table([row(100, 9.0, 3.0)], notices=notices), devices=devices))
    page = write_report("runs/a/b").pages[0].read_text()
    assert re.findall(r"\w+/cuda:\d", page) == [
        f"host{each}" for each in ("1/cuda:0", "1/cuda:1", "2/cuda:0", "2/cuda:0", "3/cuda:0")
    ]
    assert "hotshape run runs/a/b -- python serve.py" in page


def test_a_kernels_page_has_commands_that_work_beside_its_output(kernel_output, tmp_path):
    page = write_report(kernel_output, out=tmp_path / "page.html").pages[0].read_text()
    assert kernel_output.parent.name not in page
    assert "hotshape kernel export output -o" in page
    assert (
        kernel_output.parent / re.search(r"<code>hotshape verify ([^<]+)<", page)[1] / "results.json"
    ).exists()
