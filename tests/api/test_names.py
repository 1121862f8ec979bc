"""The public names, and the page that describes them."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import hotshape
from tests.support.cli import ROOT

PAGE = (ROOT / "docs/python.md").read_text()


def test_each_name_is_typed_documented_and_offered_for_completion():
    tree = ast.parse(Path(hotshape.__file__).read_text())
    typed = {n.asname for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for n in node.names}
    assert typed - {None} == set(hotshape.__all__) <= set(dir(hotshape))
    for name in hotshape.__all__:
        assert getattr(hotshape, name).__doc__, name
        assert re.search(rf"`{name}\b", PAGE), name


@pytest.mark.parametrize("name", ["optimize", "read_workload", "tune", "load", "capture", "run"])
def test_each_argument_is_documented(name):
    section = PAGE.partition(f"## `{name}`")[2].partition("\n## ")[0]
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", section))))
    assert set(inspect.signature(getattr(hotshape, name)).parameters) <= words


@pytest.mark.parametrize(
    "call",
    [
        lambda: hotshape.merge("absent", "out"),
        lambda: hotshape.tune("absent", "out"),
        lambda: hotshape.tune_kernels("absent"),
        lambda: hotshape.export_kernels("absent", "out"),
        lambda: hotshape.read_workload(shapes="absent"),
        lambda: hotshape.tune(
            hotshape.read_workload(shapes="8x2x8", dtype="f32"), "out", backend="cpu", warm_start="absent"
        ),
    ],
)
def test_a_string_is_one_item_and_not_a_list_of_letters(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(hotshape.HotshapeError, match="absent"):
        call()


def test_a_cast_to_an_unknown_type_is_refused():
    with pytest.raises(hotshape.HotshapeError, match="Cannot cast to 'f7'"):
        hotshape.read_workload(shapes="8x2x8").cast("f7")


def test_a_scheduler_file_may_be_a_path(tmp_path):
    with pytest.raises(hotshape.HotshapeError, match=r"absent\.json"):
        hotshape.tune(hotshape.read_workload(shapes="8x2x8"), tmp_path, scheduler=tmp_path / "absent.json")
