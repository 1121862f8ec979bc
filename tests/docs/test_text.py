"""What can be checked of the docs without running anything: flags, links, examples and indexes."""

import re

import pytest
from typer.testing import CliRunner

from hotshape.cli import app
from tests.docs.pages import COMMANDS, PAGES, shell_lines, split
from tests.support.cli import ROOT


def parse(line):
    """Raises if the command line would refuse it as bad usage."""
    name, arguments = split(line.replace('"$address"', "address"))
    assert not hasattr(COMMANDS[name], "commands"), f"{line} names no command"
    COMMANDS[name].make_context(" ".join(name), arguments)
    return name


@pytest.mark.parametrize("name", COMMANDS, ids=lambda name: " ".join(("hotshape", *name)))
def test_every_help_has_a_valid_example_of_its_own_command(name):
    shown = CliRunner().invoke(app, [*name, "--help"]).output
    examples = re.search(r"^ *Examples?:\n((?:.+\n)+)", shown, re.MULTILINE)
    assert examples, shown
    assert name in [parse(line)[: len(name)] for line in shell_lines(examples[1])]


@pytest.mark.parametrize("page", PAGES)
def test_commands_have_only_flags_that_exist(page):
    for line in shell_lines(PAGES[page]):
        parse(line)
    for mention in re.findall(r"`(hotshape [a-z][^`]*)`", PAGES[page]):
        name, arguments = split(mention.partition(" -- ")[0])
        flags = {flag for p in COMMANDS[name].params for flag in (*p.opts, *p.secondary_opts)}
        assert name, mention
        assert {word for word in arguments if word.startswith("--")} <= flags | {"--help"}, mention


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], file


def test_every_benchmark_is_in_the_index():
    programs = {path.stem for path in ROOT.glob("benchmarks/*.py") if "__main__" in path.read_text()}
    assert set(re.findall(r"^\| `(\w+)`", PAGES["docs/benchmarks.md"], re.MULTILINE)) == programs
