"""A timer's version is in the device's key. It must go up whenever the timer changes what it measures."""

import ast
import re

import pytest

from hotshape.backends.cuda.device import timer
from hotshape.backends.source.measuring.cuda_executor import CudaExecutor
from hotshape.backends.source.measuring.hip_executor import HipExecutor
from hotshape.backends.source.measuring.host_executor import HostExecutor
from hotshape.support.digests import digest
from tests.backends.source.support import problems, tune, write_tuner
from tests.support.cli import ROOT

PACKAGE = ROOT / "src" / "hotshape"


def python_code(name, *definitions):
    """Without comments, docstrings, imports or layout. The file may lie anywhere in the package."""
    (path,) = PACKAGE.rglob(name)
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
            node.body = [each for each in node.body if not isinstance(each, ast.Import | ast.ImportFrom)]
    chosen = [node for node in ast.walk(tree) if getattr(node, "name", None) in definitions]
    assert len(chosen) == len(definitions)
    return [ast.unparse(node) for node in chosen]


def c_code(name, pattern=".*"):
    (path,) = PACKAGE.rglob(name)
    text = " ".join(re.sub(r"//[^\n]*|/\*.*?\*/", "", path.read_text(), flags=re.DOTALL).split())
    return re.search(pattern, text)[0]


def cuda_code():
    loop = c_code("timing.c", r"int hs_launch_rotated.*cuEventElapsedTime.*?}")
    kernels = [
        c_code("harness.cu", rf"void {name}\(.*?(?= extern | struct |$)")
        for name in ("flush", "gate", "spacer")
    ]
    return [
        python_code("timer.py", "CudaTimer"),
        constants(timer),
        python_code("cuda_executor.py", "time", "sustained"),
        loop,
        kernels,
    ]


def constants(module):
    return {name: value for name, value in vars(module).items() if name.isupper() and name != "METHOD"}


@pytest.mark.parametrize(
    ("executor", "code", "recorded"),
    [
        (CudaExecutor, cuda_code, ("2", "c4f9b02e")),
        (HipExecutor, lambda: python_code("hip_executor.py", "time"), ("1", "f2a64c36")),
        (
            HostExecutor,
            lambda: [python_code("host_executor.py", "time"), c_code("evict.c")],
            ("1", "b9086ce2"),
        ),
    ],
    ids=["cuda", "hip", "host"],
)
def test_a_timer_has_not_changed_without_its_version(executor, code, recorded):
    found = executor.timer_version, digest([code(), python_code("measuring/operands.py", "time")])[:8]
    assert found == recorded, "Raise the timer's version if any timing can differ. Then record both here."


def test_the_cuda_timers_version_serves_users_kernels_too():
    assert CudaExecutor.timer_version == timer.METHOD


def test_a_new_version_retires_the_stored_timings(tmp_path):
    tuner = write_tuner(tmp_path, changes='parameters={"US": [20]}')
    (first,) = problems(tune(tmp_path, tuner))
    (tmp_path / "sitecustomize.py").write_text(
        "from hotshape.backends.source.measuring.host_executor import HostExecutor as executor\n"
        "executor.timer_version, executor.time = 'next', lambda *arguments: 7.0\n"
    )
    (second,) = problems(tune(tmp_path, tuner, env={"PYTHONPATH": f"{ROOT / 'src'}:{tmp_path}"}))
    assert first["default_us"] > 300 and second["default_us"] == pytest.approx(7) and not second["winner"]
