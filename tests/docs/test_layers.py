"""`lint-imports` holds the code to its contract, and this holds the contract to the architecture page."""

import re
import tomllib
from collections import defaultdict

from tests.support.cli import ROOT


def test_the_page_has_the_layers_of_the_contract():
    on_page = defaultdict(set)
    page = (ROOT / "docs/architecture.md").read_text()
    for number, names in re.findall(r"^\| (\d+) \| (.*?) \|", page, re.MULTILINE):
        on_page[int(number)].update(re.findall(r"\w+", names))
    (contract,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    layers = [set(re.findall(r"\w+", layer)) for layer in reversed(contract["layers"])]
    assert on_page == dict(enumerate(layers, 1))
