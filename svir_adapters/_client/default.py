"""Choosing a transport for a client that was given none: the first one that is installed."""

from contextlib import suppress
from importlib import import_module

from .._transport import Transport

_HTTPX = ("..httpx", "HttpxTransport")  # httpx2 if it is installed, else httpx
_ORDER = {
    "asyncio": [("..aiohttp", "AiohttpTransport"), _HTTPX],
    "trio": [("..h11_trio", "H11TrioTransport"), _HTTPX],
}


def default_transport(*backends: str) -> Transport:
    for backend in backends:
        for module, name in _ORDER[backend]:
            with suppress(ImportError):
                transport: Transport = getattr(import_module(module, __package__), name)()
                return transport
    raise ImportError(
        f"svir has no HTTP stack for {' or '.join(backends)}: install one of the extras "
        "svir[httpx], svir[httpx2], svir[aiohttp] (asyncio only) and svir[trio] (trio only)"
    )
