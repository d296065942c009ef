import pytest

from svir_adapters.cli import main

from ..client.conftest import mock

__all__ = ["mock"]


@pytest.fixture
def svir(capsys, monkeypatch):
    """Run the command, and return its status, standard output and standard error."""
    for name in ("SVIR_URL", "SVIR_MODEL"):
        monkeypatch.delenv(name, raising=False)
    return lambda *arguments: (main([str(a) for a in arguments]), *capsys.readouterr())
