from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from svir_adapters import Client
from svir_adapters.gateway import Gateway
from svir_adapters.testing import MockServer

from ..recordings import PROTOCOLS
from .hosting import Host


@pytest.fixture(scope="package")
def host():
    with Host() as host:
        yield host


@pytest.fixture
def gateway(host):
    """Start a gateway before a `MockServer` with these replies, or before the server at `url`."""

    def start(protocol, *replies, url=None, client_options=(), **options):
        backend = None if url else stack.enter_context(MockServer(*replies))
        client = Client(url or backend.url, protocol=PROTOCOLS[protocol], **dict(client_options))
        stack.callback(host.run, client.aclose)
        app = Gateway(client, **options)
        return SimpleNamespace(url=host.mount(app), backend=backend, app=app, client=client)

    with ExitStack() as stack:
        yield start


@pytest.fixture(params=PROTOCOLS)
def front(request):
    """The caller's protocol."""
    return request.param


@pytest.fixture(params=PROTOCOLS)
def back(request):
    """The back end's protocol."""
    return request.param
