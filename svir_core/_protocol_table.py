"""The one table of protocols. Each is imported when it is first asked for."""

from importlib import import_module

from ._protocol import WireProtocol

_PACKAGES = {
    "chat": "openai_chat",
    "messages": "anthropic_messages",
    "responses": "openai_responses",
}

PROTOCOL_NAMES = tuple(_PACKAGES)


def protocol_named(name: str) -> WireProtocol:
    protocol: WireProtocol = import_module(f"svir_core.{_PACKAGES[name]}").PROTOCOL
    return protocol
