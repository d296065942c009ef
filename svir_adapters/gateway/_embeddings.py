"""Answering a request for embeddings."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import anyio.to_thread

from svir_adapters import Client
from svir_core import Embeddings, Error, Request
from svir_core.server import EmbeddingsAsked, Route

from ._exchange import Exchange, for_the_caller
from ._memory import Charge

# A float in a list, and its digits in the response.
_BYTES_PER_NUMBER = 52
# A small body can ask for a large answer, so room is taken first, for vectors of this length.
_USUAL_DIMENSIONS = 1024
_ENCODER = json.JSONEncoder(separators=(",", ":"))


async def serve_embeddings(
    exchange: Exchange,
    route: Route,
    asked: EmbeddingsAsked,
    charge: Charge,
    context: Mapping[str, Any],
    choose: Callable[[Request], Awaitable[Client]],
) -> None:
    """`choose` gives the backend for a request, which here has only a model and a context."""
    exchange.call.action = "embed"
    client = await choose(Request(asked.model, context=context))
    charge.add(len(asked.texts) * _USUAL_DIMENSIONS * _BYTES_PER_NUMBER)
    try:
        # The caller's own SDK retries, as it does for an answer.
        result = await client.embed(
            asked.model, asked.texts, dimensions=asked.dimensions, retries=0
        )
    except Error as error:
        raise for_the_caller(error) from None
    exchange.call.usage = result.usage
    body = await anyio.to_thread.run_sync(_write, route, asked, result)
    await exchange.send_encoded_json(body, asked.dropped)


def _write(route: Route, asked: EmbeddingsAsked, embeddings: Embeddings) -> bytes:
    """`json.dumps` would let no other thread run until it had written millions of numbers."""
    body = bytearray()
    for piece in _ENCODER.iterencode(route.role.embeddings.write(asked, embeddings)):
        body += piece.encode()
    return bytes(body)
