import pytest


@pytest.fixture
def anyio_backend(setup):
    return setup.backend
