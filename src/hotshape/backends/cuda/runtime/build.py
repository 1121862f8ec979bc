"""The two builds of the C runtime, which share the code that runs a plan."""

from collections.abc import Sequence
from pathlib import Path

from hotshape.support.compiler import build_library

_HERE = Path(__file__).parent
PLAN_SOURCES = tuple(_HERE / f"{name}.c" for name in ("api", "plan", "formulas", "library", "kernel"))
FLAGS = ("-O2", "-std=gnu11", "-D_GNU_SOURCE", "-fvisibility=hidden", "-pthread", "-ldl")


def timing_library() -> Path:
    return build_library("hotshape-timing", [*PLAN_SOURCES, _HERE / "timing.c"], FLAGS)


def preload_library(flags: Sequence[str] = ()) -> Path:
    sources = [*PLAN_SOURCES, *sorted((_HERE / "preload").glob("*.c"))]
    return build_library("hotshape", sources, [*FLAGS, "-lm", *flags])
