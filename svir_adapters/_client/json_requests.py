"""The requests whose response is one JSON value: the list of models, and embeddings."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from svir_core import Body, Embeddings, Error, Model, error_for
from svir_core._embedder import Embedder
from svir_core._http.error_body import is_failure
from svir_core._values.jsontext import parse

from .._retrying import with_retries
from .secrets import Secrets
from .sender import Sender

_MOST_PAGES = 100


async def list_models(sender: Sender) -> list[Model]:
    models: list[Model] = []
    cursors: list[str | None] = [None]
    room = sender.limits.wire_bytes  # for all pages together
    while len(cursors) <= _MOST_PAGES:
        url = sender.endpoint.models_url(cursors[-1])
        value, size = await _fetch(sender, url, None, room, "the list of models")
        page, cursor = sender.endpoint.protocol.api.read_models(value)
        models += page
        room -= size
        if cursor is None:
            return await _with_context_sizes(sender, models, room)
        if cursor in cursors:
            raise Error("protocol", "the list of models repeats a page")
        cursors.append(cursor)
    raise Error("response_limit", f"the list of models has more than {_MOST_PAGES} pages")


async def _with_context_sizes(sender: Sender, models: list[Model], room: int) -> list[Model]:
    """Add the sizes that some servers list at another URL. If that fails, they are left out."""
    sizes: dict[str, int | None] = {}
    if models and (url := sender.endpoint.context_sizes_url()):
        with suppress(Error):
            value, _ = await _fetch(sender, url, None, room, "the list of models")
            listed, _ = sender.endpoint.protocol.api.read_models(value)
            sizes = {model.id: model.context_tokens for model in listed}
    return [replace(m, context_tokens=sizes.get(m.id) or m.context_tokens) for m in models]


async def embed(sender: Sender, embedder: Embedder, retries: int) -> Embeddings:
    """Send one batch after another. Each has its own retries, so none is sent again for another."""
    has_sent, room = False, sender.limits.wire_bytes

    async def send_batch() -> None:
        nonlocal has_sent
        url, body = embedder.next_request()
        try:
            value, _ = await _fetch(sender, url, body, room, "the list of embeddings")
        except Error as error:
            error.unsent &= not has_sent
            if not embedder.shrinks_after(error):
                embedder.name_longest_text(error)
                raise
        else:
            embedder.accepted(value)
        has_sent = True

    while not embedder.is_done:
        await with_retries(send_batch, retries)
    return embedder.result()


async def _fetch(
    sender: Sender, url: str, body: Body | None, room: int, what: str
) -> tuple[object, int]:
    """Return the response's JSON and its size. `what` names it in an error."""
    most_bytes = min(room, sender.limits.event_bytes)
    data = bytearray()
    secrets_used: list[Secrets] = []
    try:
        stream = await sender.open_streams.open(partial(sender.fetch, url, body, secrets_used))
        async with stream:
            async for piece in stream:
                data += piece
                if len(data) > most_bytes:
                    raise Error("response_limit", f"{what} is too long; raise the limits")
        value = parse(data.decode("utf-8-sig", "replace"))
        if value is None or (isinstance(value, dict) and is_failure(value)):
            raise error_for(stream.status, stream.headers, bytes(data))
    except Error as error:
        for secrets in secrets_used:
            secrets.scrub_error(error)
        raise
    return value, len(data)
