import pytest

from tests.engine.faults.conftest import rig as rig
from tests.engine.faults.rig import Dask


@pytest.fixture
def dask(rig):
    pytest.importorskip("distributed")
    return Dask(rig)
