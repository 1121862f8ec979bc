import pytest

from tests.faults.conftest import rig as rig
from tests.faults.rig import Dask


@pytest.fixture
def dask(rig):
    pytest.importorskip("distributed")
    return Dask(rig)
