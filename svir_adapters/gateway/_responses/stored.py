"""Stored responses: the form of their entries, and how a chain is read and kept alive.

Later versions must read these entries. A response has two, each of which is lines of JSON:

    svir:turn:CALLER:ID        {"version": 1, "expires": TIME, "earlier": [IDS]}
                               the items that it added to the conversation: its input and its output

    svir:response:CALLER:ID    {"version": 1, "expires": TIME, "items": [IDS]}
                               the response, with an empty `output`
                               each item of the output, on a line of its own

A continuation reads only turns, so it does not pay for the tools that each response repeats. An
item reference reads only a response, so it does not pay for the input.

A turn holds only its own items, so the size of a chain is linear in its length. `earlier`
lists the turns just before it, oldest first, and the oldest of those lists more. A long chain is
thus read in batches.

Using a response postpones its expiry, and that of all the responses before it. That rewrites their
entries, so it is done at most once in ten minutes. A new turn gets the expiry of its chain, so that
they expire together. If a turn is missing nevertheless, the response cannot be continued: a part of
a history is never used.
"""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import anyio

from svir_adapters.layers import Store
from svir_core import Error
from svir_core.openai_responses import StoredWriter

from .._asgi import http_error
from .memory import ChainMemory

Storage: TypeAlias = Store | ChainMemory

_MEMORY = 256 * 2**20
_LIFETIME = 24 * 3600
_RENEWAL_INTERVAL = 600
_BATCH = 32
_TURN, _RESPONSE = "turn", "response"
_is_an_id = re.compile(r"resp_[0-9a-f]{32}").fullmatch


def open_storage(store: Any) -> Storage | None:
    """Return the storage for the `store` option of a `Gateway`."""
    if store is None or store is True:
        return ChainMemory(_MEMORY, _LIFETIME)
    return None if store is False else Store(store, timeout=5, user="the gateway")


def to_line(value: object) -> str:
    """Half of a surrogate pair, which no storage takes, becomes its JSON escape again."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


class History(NamedTuple):
    """A conversation up to the end of a response.

    turns: the JSON lists of its items, in order.
    earlier, expires: for the turn that follows it. Without `earlier`, it is not in the storage.
    """

    turns: Sequence[str] = ()
    earlier: Sequence[str] = ()
    expires: float = 0


class _Entry(NamedTuple):
    head: dict[str, Any]
    body: str


class Shelf:
    """One caller's responses. A storage that cannot be read is the error `unavailable`."""

    def __init__(self, storage: Storage, scope: object) -> None:
        self._storage = storage
        self._caller = hashlib.sha256(json.dumps(scope, sort_keys=True).encode()).hexdigest()[:32]

    async def save(self, response: Mapping[str, Any], turn: str, history: History) -> bool:
        """Store a response, whose items are `turn`. Return whether that succeeded."""
        id, output = response["id"], response["output"]
        head = {"version": 1, "expires": history.expires or int(time.time()) + _LIFETIME}
        lines = "\n".join(map(to_line, [{**response, "output": []}, *output]))
        entries = {
            _TURN: _Entry({**head, "earlier": history.earlier}, turn),
            _RESPONSE: _Entry({**head, "items": [item["id"] for item in output]}, lines),
        }
        previous, failed = history.earlier[-1] if history.earlier else id, []

        async def write(kind: str) -> None:
            if not await self._write(kind, id, entries[kind], previous):
                failed.append(kind)

        await self._for_each(write, entries)
        return not failed

    async def history(self, id: str) -> History | None:
        """Return the conversation that ends with this response, if all of it is still there."""
        chain: dict[str, _Entry] = {}  # the newest first
        batch = [id]
        while batch:
            found = await self._read(_TURN, batch)
            if len(found) < len(batch) or batch[0] in chain:
                return None
            chain |= reversed(found.items())
            batch = found[batch[0]].head["earlier"]
        expires = min(entry.head["expires"] for entry in chain.values())
        if _is_due(expires):
            expires = await self._renew((_TURN, _RESPONSE), chain)
        earlier = chain[id].head["earlier"]
        earlier = [*earlier, id] if len(earlier) < _BATCH else [id]
        return History([entry.body for entry in reversed(chain.values())], earlier, expires)

    async def items(self, ids: Iterable[str], most_characters: int) -> dict[str, str]:
        """Return the JSON of those output items that are known, by their ids."""
        wanted: dict[str, list[tuple[str, int]]] = {}
        for id in dict.fromkeys(ids):
            if place := StoredWriter.place_of(id):
                wanted.setdefault(place[0], []).append((id, place[1]))
        responses, items, due = [*wanted], {}, []
        for start in range(0, len(responses), _BATCH):
            found = await self._read(_RESPONSE, responses[start : start + _BATCH])
            for response_id, (head, body) in found.items():
                lines = body.split("\n")[1:]
                by_id = dict(zip(head["items"], lines, strict=False))
                for id, index in wanted[response_id]:
                    # Some backends end with other ids for their items than they streamed.
                    if line := by_id.get(id) or "".join(lines[index : index + 1]):
                        items[id] = line
                        most_characters -= len(line)
                if _is_due(head["expires"]):
                    due.append(response_id)
            if most_characters < 0:
                raise http_error(413, "the items that the request refers to are too large")
        await self._renew((_RESPONSE,), due)
        return items

    async def retrieve(self, id: str) -> dict[str, Any]:
        turn = (await self._read(_TURN, [id])).get(id)
        if not turn or not (entry := (await self._read(_RESPONSE, [id])).get(id)):
            raise _no_such_response()
        if _is_due(turn.head["expires"]):
            await self.history(id)  # which renews it
        response, *output = map(json.loads, entry.body.split("\n"))
        return {**response, "output": output}

    async def delete(self, id: str) -> dict[str, Any]:
        if not (await self._read(_RESPONSE, [id]) or await self._read(_TURN, [id])):
            raise _no_such_response()
        for kind in _TURN, _RESPONSE:
            if not await self._storage.delete(self._key(kind, id)):
                raise Error("unavailable", "the store cannot be written, so nothing is deleted")
        return {"id": id, "object": "response", "deleted": True}

    async def _renew(self, kinds: Sequence[str], ids: Iterable[str]) -> int:
        """Entries are read again just before they are written, or a deleted one would come back."""
        expires, all_ids = int(time.time()) + _LIFETIME, [*ids]
        entries: dict[str, _Entry] = {}

        async def write(id: str) -> None:
            head, body = entries[id]
            if not await self._write(kind, id, _Entry({**head, "expires": expires}, body), id):
                renewal.cancel()  # the request can be answered without it

        with anyio.CancelScope() as renewal:
            for kind in kinds:
                for start in range(0, len(all_ids), _BATCH):
                    entries = await self._read(kind, all_ids[start : start + _BATCH])
                    await self._for_each(write, entries)
        return expires

    async def _for_each(self, work: Callable[[str], Any], names: Iterable[str]) -> None:
        """Writes that run together share one wait, and one connection to an SQLite file."""
        if isinstance(self._storage, ChainMemory):
            for name in names:
                await work(name)
        else:
            async with anyio.create_task_group() as tasks:
                for name in names:
                    tasks.start_soon(work, name)

    async def _read(self, kind: str, ids: Sequence[str]) -> dict[str, _Entry]:
        ids = [*filter(_is_an_id, ids)]
        texts = await self._storage.get_many([self._key(kind, id) for id in ids]) if ids else []
        entries = zip(ids, map(_entry_in, texts), strict=True)
        return {id: entry for id, entry in entries if entry}

    async def _write(self, kind: str, id: str, entry: _Entry, chain_of: str) -> bool:
        key, text = self._key(kind, id), f"{to_line(entry.head)}\n{entry.body}\n"
        if isinstance(self._storage, ChainMemory):
            self._storage.add(key, text, self._caller, self._key(kind, chain_of))
            return True
        return await self._storage.set(key, text, ttl=max(entry.head["expires"] - time.time(), 1))

    def _key(self, kind: str, id: str) -> str:
        return f"svir:{kind}:{self._caller}:{id}"


def _no_such_response() -> Error:
    return http_error(404, "there is no stored response with this id")


def _entry_in(text: str | None) -> _Entry | None:
    """An entry that is cut short, expired or of a later version counts as missing."""
    line, _, body = (text or "").partition("\n")
    try:
        head = json.loads(line)
        is_usable = head["version"] == 1 and head["expires"] > time.time() and body.endswith("\n")
    except (ValueError, TypeError, KeyError):
        return None
    return _Entry(head, body[:-1]) if is_usable else None


def _is_due(expires: float) -> bool:
    return expires < time.time() + _LIFETIME - _RENEWAL_INTERVAL
