"""Compile kernels for one GPU model on all cores, each once."""

import functools
import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from hotshape import native
from hotshape.backends.cuda.nvrtc import Nvrtc
from hotshape.native.compiler import CompileError
from hotshape.trial import CandidateError, Outcome

ARGUMENTS = Path(native.__file__).with_name("arguments.h")


class Recipe(NamedTuple):
    files: tuple[Path, ...]
    macros: tuple[tuple[str, str], ...] = ()
    specific: bool = False  # it uses instructions that only this very architecture has

    @property
    def source(self) -> str:
        defines = (f"#define {name} {value}" for name, value in self.macros)
        return "\n".join([*defines, *map(_text, (ARGUMENTS, *self.files))])


@functools.cache
def _text(path: Path) -> str:
    return path.read_text()


class Binaries:
    def __init__(self, nvrtc: Nvrtc, architecture: str) -> None:
        self._nvrtc = nvrtc
        self._architecture = architecture
        # One core is the worker's, and one the coordinator's.
        self._threads = ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) - 2))
        self._builds: dict[Recipe, Future[bytes]] = {}
        self._guard = threading.Lock()

    def prepare(self, recipes: Iterable[Recipe]) -> None:
        """Compile them in the background."""
        with self._guard:
            for recipe in recipes:
                if recipe not in self._builds:
                    self._builds[recipe] = self._threads.submit(self._compile, recipe)

    def is_ready(self, recipe: Recipe) -> bool:
        with self._guard:
            return recipe in self._builds and self._builds[recipe].done()

    def get(self, recipe: Recipe) -> bytes:
        """What is needed now does not wait behind what was only prepared. Raises CandidateError."""
        with self._guard:
            build = self._builds.get(recipe)
            if mine := build is None or build.cancel():
                build = self._builds[recipe] = Future()
                build.set_running_or_notify_cancel()
        assert build
        if mine:
            try:
                build.set_result(self._compile(recipe))
            except Exception as error:  # other threads may be waiting for it
                build.set_exception(error)
        return build.result()

    def _compile(self, recipe: Recipe) -> bytes:
        try:
            return self._nvrtc.cubin(recipe.source, self._architecture + "a" * recipe.specific)
        except CompileError as error:
            raise CandidateError(Outcome.BUILD_FAILED, str(error)) from error
