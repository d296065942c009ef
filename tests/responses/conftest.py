from contextlib import ExitStack

import pytest

from ..server.conftest import back, gateway, host  # noqa: F401
from .callers import sdk_for


@pytest.fixture
def serve(gateway):  # noqa: F811
    """Like `gateway`, with the `openai` package as `sdk`, and the records of the `calls`."""

    def start(protocol, *replies, **options):
        calls = []
        served = gateway(protocol, *replies, on_call=calls.append, **options)
        served.calls, served.sdk = calls, stack.enter_context(sdk_for(served.url))
        return served

    with ExitStack() as stack:
        yield start
