"""Servers for tests: `MockServer` on a real socket, and `ScriptedTransport` on none."""

from .._extras import needs
from ._reply import Received, Reply
from ._server import MockServer

with needs("httpx"):
    from ._scripted import ScriptedTransport

__all__ = ["MockServer", "Received", "Reply", "ScriptedTransport"]
