"""Servers for tests: `MockServer` on a real socket, and `ScriptedTransport` in memory.

A test writes `Reply`s. Both servers hand each `Received` request to a script, which picks the
reply that is due and writes it as events, in the protocol that the request's path names. The
server then sends those events, and adds the delays, cuts and stalls that the reply asks for.
"""

from .._extras import STACKS, needs
from ._reply import Received, Reply
from ._server import MockServer

with needs(*STACKS):
    from ._scripted import ScriptedTransport

__all__ = ["MockServer", "Received", "Reply", "ScriptedTransport"]
