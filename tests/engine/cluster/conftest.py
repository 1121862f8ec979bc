import pytest

from tests.engine.faults.conftest import sandbox as sandbox
from tests.engine.faults.sandbox import Dask


@pytest.fixture
def dask(sandbox):
    pytest.importorskip("distributed")
    return Dask(sandbox)
