"""The layer: a hit is answered from the store, and a miss is stored as it completes."""

import os
from collections.abc import AsyncIterator

import anyio

from svir_adapters import EventStream
from svir_core import Completed, Completion, Error, Event, Repair, Request
from svir_core._values.checks import check

from ..._client.call import Call
from .._base import BaseLayer
from .key import Key, key_of
from .store import KeyValueStore, Store


class Cache(BaseLayer):
    """Answers a request that it has seen, with no call. A hit has the header `x-svir-cache: hit`.

    store: the path of an SQLite file, which processes may share, or anything with `.get(key)` and
        `store[key] = text`: a dict, a `diskcache.Cache`, a `redis.Redis`. One that fails or hangs
        costs a warning on the `svir` logger, and never the answer.
    offline: makes a miss the error `config`, so that no call is ever made.

    The key is a hash of the URL, the protocol, the request with its headers and the content of its
    files, the client's headers and options (not its API key), and `request.context["cache_scope"]`,
    which keeps tenants or samples apart. It knows nothing of inner layers, so `Fallback` and
    rewrites belong outside. An answer that fails or is left before its end is not stored.
    """

    def __init__(
        self, store: str | os.PathLike[str] | KeyValueStore, *, offline: bool = False
    ) -> None:
        check("offline", offline, bool)
        self._store = Store(store, is_only_source=offline)
        self._offline = offline

    async def __call__(self, request: Request, call_next: Call) -> EventStream:
        key = await key_of(request, call_next.endpoint, call_next.options)
        if completion := await self._store.read(key.name):
            return EventStream.of(completion, headers={"x-svir-cache": "hit"})
        if self._offline:
            detail = (
                "the cache is offline and has no answer to this request; record one first, "
                "with the same store, URL and client options"
            )
            raise Error("config", detail, unsent=True)
        stream = await call_next(request)
        return EventStream.of(self._storing(key, stream, call_next), headers=stream.headers)

    async def _storing(self, key: Key, events: EventStream, call: Call) -> AsyncIterator[Event]:
        """Store before `Completed` goes out: whoever has the answer can count on a hit."""
        async for event in events:
            if (
                isinstance(event, Completed)
                and _is_whole(event.completion)
                and await key.is_current()
            ):
                with anyio.move_on_after(call.time_left):  # the store takes at most half of it
                    await self._store.write(key.name, event.completion)
            yield event


def _is_whole(completion: Completion) -> bool:
    """A server that broke off inside a call, and gave no reason, may do better the next time."""
    return Repair.CUT_ARGUMENTS not in completion.repairs
