from contextlib import ExitStack

import pytest

from svir_adapters.cli import main
from svir_adapters.testing import MockServer


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
def mock():
    """Start a `MockServer` with these replies, until the test ends."""
    with ExitStack() as stack:
        yield lambda *replies, **options: stack.enter_context(MockServer(*replies, **options))


@pytest.fixture
def svir(capsys, monkeypatch):
    """Run the command, and return its status, standard output and standard error."""
    for name in ("SVIR_URL", "SVIR_MODEL"):
        monkeypatch.delenv(name, raising=False)
    return lambda *arguments: (main([str(a) for a in arguments]), *capsys.readouterr())
