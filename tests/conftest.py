import os
import signal
from pathlib import Path

import pytest

from tests.backends.source.support import tune, write_tuner


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """One cache for the whole test run, so that nothing compiled is left in the user's."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOTSHAPE_CACHE", str(shared / "cache"))
        patch.setenv("HOTSHAPE_LOCKS", str(base / "locks"))  # or parallel tests would take turns on a core
        patch.setenv("HOTSHAPE_REPORT", "0")  # a second for every run; tests/report turns it on
        yield


@pytest.fixture(scope="session", autouse=True)
def _signals_as_at_a_terminal():
    """A run in the background or under nohup ignores some signals, and its children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture(scope="session")
def test_data():
    """The folder of real logs and recorded spaces, which are not ours to ship."""
    if not os.environ.get("HOTSHAPE_TEST_DATA"):
        pytest.skip("HOTSHAPE_TEST_DATA does not name the folder of sample files")
    return Path(os.environ["HOTSHAPE_TEST_DATA"])


@pytest.fixture(scope="session")
def kernel_output(tmp_path_factory):
    """What `kernel tune` wrote for a tuner, which lies beside it."""
    folder = tmp_path_factory.mktemp("kernel")
    tune(folder / "output", write_tuner(folder), "--report")
    return folder / "output"
