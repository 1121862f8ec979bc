"""Recorded spaces, which have no device to reopen and nothing to deploy."""

from collections.abc import Callable
from pathlib import Path

from hotshape.backends.plugin import Plugin


class ReplayPlugin(Plugin):
    def how_to_use(self, folder: Path, quote: Callable[[Path], str]) -> None:
        return None


PLUGIN = ReplayPlugin("replay")
