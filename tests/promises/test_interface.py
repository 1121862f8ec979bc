"""A program that follows the docs of 0.1.0 keeps working. interface.json lists what that release showed."""

import inspect
import json
from pathlib import Path

import pytest

import hotshape
from tests.docs.pages import COMMANDS
from tests.docs.test_text import parse

RELEASED = json.loads((Path(__file__).parent / "0.1.0" / "interface.json").read_bytes())


def test_the_documented_command_lines_still_parse():
    names = {" ".join(parse(line)) for line in RELEASED["commands"]}
    assert names > {"tune", "run", "capture", "merge", "kernel tune"}


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_every_flag_still_exists(command):
    parameters = COMMANDS[tuple(command.split())].params
    flags = {flag for each in parameters for flag in (*each.opts, *each.secondary_opts)}
    assert set(RELEASED["flags"][command].split()) <= flags


@pytest.mark.parametrize("name", RELEASED["python"])
def test_every_python_name_still_takes_its_arguments(name):
    value, released = getattr(hotshape, name), RELEASED["python"][name].split()
    assert callable(value)
    if released:
        assert [each for each in inspect.signature(value).parameters if each in released] == released
