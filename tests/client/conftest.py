from contextlib import ExitStack

import pytest

from svir_adapters.testing import MockServer


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
def mock():
    """Start a `MockServer` with these replies, until the test ends."""
    with ExitStack() as stack:
        yield lambda *replies, **options: stack.enter_context(MockServer(*replies, **options))
