import pytest

from tests.backends.cuda import machines


@pytest.fixture(scope="session")
def standin():
    return machines.standin_machine()


@pytest.fixture(scope="session")
def gpu():
    return machines.real_machine()


@pytest.fixture(scope="session", params=["standin", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    return request.getfixturevalue(request.param)
