"""The Python API in a real notebook kernel, which has its own event loop, streams and signals."""

import pytest
from jupyter_client import KernelManager

from tests.api.support import PRINTED, SCRIPT
from tests.support.cli import environment


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    manager = KernelManager(connection_file=str(folder / "kernel.json"))
    manager.kernel_spec_manager.kernel_dirs = []  # this interpreter's own kernel, and none of the user's
    manager.start_kernel(cwd=folder, env=environment(IPYTHONDIR=folder / "ipython"))
    client = manager.client()
    client.start_channels()

    def run(cell, interrupt_at=None):
        streams = {"stdout": "", "stderr": ""}

        def hear(message):
            nonlocal interrupt_at
            if message["msg_type"] == "stream":
                streams[message["content"]["name"]] += message["content"]["text"]
            if interrupt_at and interrupt_at in streams["stderr"]:
                interrupt_at = None
                manager.interrupt_kernel()

        reply = client.execute_interactive(cell, output_hook=hear, timeout=600)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return streams["stdout"], streams["stderr"]

    try:
        client.wait_for_ready(timeout=600)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_cell_reads_tunes_and_loads_and_shows_progress(notebook):
    printed, progress = notebook(SCRIPT.read_text())
    assert printed == PRINTED
    assert "problems timed" in progress


def test_an_interrupt_returns_the_result_so_far(notebook):
    cell = """
import hotshape
workload = hotshape.read_workload(shapes="3072x4x768", dtype="f32")
result = hotshape.tune(workload, "long", backend="cpu", budget="1h", strategy="brute_force", progress=True)
print(result.interrupted, result.problems[0].default_us > 0)
"""
    assert notebook(cell, interrupt_at="searching")[0] == "True True\n"


def test_a_result_prints_as_one_line(notebook):
    cell = """
import hotshape
workload = hotshape.read_workload(shapes="8x2x8", dtype="f16")
print([hotshape.tune(workload, "short", backend="cpu", budget="10m", report=False)])
"""
    printed = notebook(cell)[0]
    assert printed.startswith("[<Result: nothing measured on ")
    assert printed.endswith(", 0 of 1 problems improved>]\n")
