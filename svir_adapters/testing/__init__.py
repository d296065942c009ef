"""Servers for tests: `MockServer` on a real socket, and `ScriptedTransport` on none."""

from .._extras import STACKS, needs
from ._reply import Received, Reply
from ._server import MockServer

with needs(*STACKS):
    from ._scripted import ScriptedTransport

__all__ = ["MockServer", "Received", "Reply", "ScriptedTransport"]
