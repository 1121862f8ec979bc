import pytest

from tests.backends.cuda.test_run import winners


@pytest.fixture
def tuned(tmp_path):
    return winners(tmp_path / "tuned")
