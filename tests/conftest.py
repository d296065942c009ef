import gc
import ssl
from types import SimpleNamespace

import pytest
import trustme

from .sockets import RawServer
from .stacks import SETUPS

pytest.register_assert_rewrite("tests.core.samples", "tests.layers.prompts", "tests.manual.batches")

# These folders test the adapters. To trace the core's coverage there would double their CPU time.
UNTRACED = {"contract", "layers", "manual"}

# The other four still have each transport, both event loops and the blocking client.
SLOW = {"httpx-trio", "httpx2-asyncio", "httpx2-trio"}


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in UNTRACED:
            item.add_marker(pytest.mark.no_cover)


@pytest.fixture(
    params=[
        pytest.param(setup, id=setup.name, marks=pytest.mark.slow if setup.name in SLOW else ())
        for setup in SETUPS
    ]
)
def setup(request):
    """Each HTTP stack in turn. Whatever it leaks is a warning, and so an error, of this test."""
    gc.freeze()
    yield request.param
    gc.collect()
    gc.unfreeze()


@pytest.fixture
def serve():
    servers = []

    def start(handler, tls=None):
        servers.append(RawServer(handler, tls))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture(scope="session")
def tls():
    authority = trustme.CA()
    server, client = (
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH),
        ssl.create_default_context(),
    )
    authority.issue_cert("127.0.0.1", "models.test").configure_cert(server)
    authority.configure_trust(client)
    return SimpleNamespace(server=server, client=client)
