"""One request to `/responses`: what it refers to, its answer, and storing that."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from svir_adapters import Client
from svir_core import Completion, Error, FinishReason, Request, Usage
from svir_core.openai_responses import StoredWriter

from .._exchange import Exchange
from .._reading import Asked, Reading
from . import compaction
from .stored import History, Shelf, to_line
from .websocket import Connection

# How a backend, or the translation for it, says that it does not know a `compaction_trigger`.
_CANNOT_COMPACT = ("unsupported", "invalid_request", "server")


class Turn:
    """Answers through `exchange`.

    choose: gives the client for a request.
    shelf: the caller's stored responses, or None if the gateway has no store.
    connection: the WebSocket that the request came by, if any.
    """

    def __init__(
        self,
        exchange: Exchange,
        reading: Reading,
        choose: Callable[[Request], Awaitable[Client]],
        shelf: Shelf | None,
        connection: Connection | None,
    ) -> None:
        self._exchange = exchange
        self._reading = reading
        self._choose = choose
        self._shelf = shelf
        self._connection = connection
        self._history = History()
        self._earlier: list[Any] = []  # the items of that history
        self._new: list[Any] = []  # the request's own items, with their references replaced

    async def answer(self, body: dict[str, Any]) -> None:
        is_warm_up = self._connection is not None and self._connection.begin_turn(body)
        previous_id = body.get("previous_response_id") or None
        shelf = None if body.get("store") is False else self._shelf
        await self.expand(body)
        request, is_stream, writer = await self._read(body)
        exchange = self._exchange
        exchange.call.action = "stream" if is_stream else "whole"
        client = await self._choose(request)
        if shelf or self._connection or previous_id:
            writer = StoredWriter(request, previous_id, is_stored=shelf is not None)
            exchange.before_last_event = partial(self._keep, writer, shelf)
        if is_warm_up:
            await exchange.send_at_once(_no_answer, writer, is_stream)
        elif self._is_compacting():
            compact = partial(self._compact, client, request, body)
            await exchange.send_at_once(compact, writer, is_stream)
        elif is_stream:
            await exchange.send_stream(client, request, writer)
        else:
            await exchange.send_at_once(partial(client.complete, request), writer, is_stream)

    async def compact(self, body: dict[str, Any]) -> None:
        """Answer `/responses/compact` as a request that ends in a `compaction_trigger`.

        A request to the backend's own route for compaction would pass through no layer.
        """
        self._exchange.call.action = "compact"
        await self.expand(body)
        if not (items := [*self._earlier, *self._new]):
            raise _fault("input", "must have something to compact")
        body["input"] = items if self._is_compacting() else [*items, {"type": "compaction_trigger"}]
        request, _, writer = await self._read(body)
        client = await self._choose(request)
        answer = await self._exchange.complete(partial(self._compact, client, request, body))
        await self._exchange.send_json(compaction.compacted_response(writer.whole(answer), items))

    async def expand(self, body: dict[str, Any]) -> None:
        """Put the stored history and items that the body refers to into it."""
        previous_id, given = body.pop("previous_response_id", None), body.get("input")
        if previous_id not in (None, ""):  # first, so that any failure makes a connection forget it
            self._history = await self._find_history(previous_id)
        if isinstance(given, str):
            self._new = [{"role": "user", "content": given}]
        elif isinstance(given, list):
            self._new = body["input"] = await self._with_stored_items(given)
        elif given is not None:
            raise _fault("input", "must be a string or a list of items")
        if self._history.turns:
            turns = await self._reading.parse_stored(self._history.turns)
            self._earlier = [item for turn in turns for item in turn]
            body["input"] = [*self._earlier, *self._new]
            self._check_tool_outputs()
        if body.get("store") is True and body.get("input") is not given:
            del body["store"]  # or reasoning from the store would be taken for a reference

    async def _find_history(self, id: object) -> History:
        history = self._connection.take(id) if self._connection else None
        if history is None and self._shelf and isinstance(id, str):
            history = await self._shelf.history(id)
        if history is None:
            problem = "names no stored response; send the whole conversation instead"
            raise _fault("previous_response_id", problem, code="previous_response_not_found")
        return history

    async def _with_stored_items(self, items: list[Any]) -> list[Any]:
        wanted = {n: i["id"] for n, i in enumerate(items) if _is_reference(i) or _is_unsigned(i)}
        found = await self._shelf.items(wanted.values(), self._reading.room) if self._shelf else {}
        for index, id in wanted.items():
            if id not in found and _is_reference(items[index]):
                raise _fault(f"input[{index}].id", "names no stored item; send the item itself")
        if not (ids := {index: id for index, id in wanted.items() if id in found}):
            return items
        stored = await self._reading.parse_stored([found[id] for id in ids.values()])
        by_index = dict(zip(ids, stored, strict=True))
        return [by_index.get(index, item) for index, item in enumerate(items)]

    def _check_tool_outputs(self) -> None:
        """The caller cannot see the history, so it must be told when it has lost track of it."""
        calls = set()
        for index, item in enumerate([*self._earlier, *self._new], -len(self._earlier)):
            if not (isinstance(item, dict) and isinstance(id := item.get("call_id"), str) and id):
                continue
            if not (isinstance(kind := item.get("type"), str) and kind.endswith("_output")):
                calls.add(id)
            elif index >= 0 and id not in calls:
                raise _fault(f"input[{index}].call_id", "matches no tool call in the conversation")

    async def _read(self, body: dict[str, Any]) -> Asked:
        """An error names an item by its place in the caller's own input."""

        def as_sent(found: re.Match[str]) -> str:
            index = int(found[1]) - len(self._earlier)
            return f"input[{index}]" if index >= 0 else "previous_response_id"

        try:
            return await self._reading.read(body)
        except Error as error:
            renumber = partial(re.sub, r"\binput\[(\d{1,9})\]", as_sent, count=1)
            error.detail = renumber(error.detail)
            error.param = error.param and renumber(error.param)
            raise

    def _is_compacting(self) -> bool:
        return bool(self._new) and compaction.is_trigger(self._new[-1])

    async def _compact(self, client: Client, request: Request, body: dict[str, Any]) -> Completion:
        """A Responses backend gets the trigger, and may compact in its own way.

        For any other backend, the client refuses that request without sending it.
        """
        try:
            if compaction.is_compaction(answer := await client.complete(request)):
                return answer
        except Error as error:
            if error.kind not in _CANNOT_COMPACT:
                raise
        asked = await self._read(compaction.summary_body(body))
        return compaction.as_compaction(await client.complete(asked.request))

    async def _keep(self, writer: StoredWriter, shelf: Shelf | None) -> None:
        """Store the response. If that fails or is not wanted, a connection remembers it."""
        if not (response := writer.response) or not (shelf or self._connection):
            return
        history, items = self._history, self._new
        if self._is_compacting():  # the summary takes the place of the history
            items = compaction.kept_messages([*self._earlier, *items], response["output"])
            history = History()
        elif shelf and not history.earlier:  # only the connection has the history, if there is one
            history, items = History(), [*self._earlier, *items]
        try:
            turn = await self._reading.run(partial(to_line, [*items, *response["output"]]))
        except (ValueError, RecursionError):  # in a field that the reader skipped
            return
        is_stored = shelf is not None and await shelf.save(response, turn, history)
        if self._connection:
            self._connection.remember(response["id"], [] if is_stored else [*history.turns, turn])


async def _no_answer() -> Completion:
    return Completion(FinishReason.STOP, [], usage=Usage(0, 0))


def _is_reference(item: object) -> bool:
    if not (isinstance(item, dict) and isinstance(item.get("id"), str)):
        return False
    return item.get("type") == "item_reference" or not (item.get("type") or "role" in item)


def _is_unsigned(item: object) -> bool:
    """Some clients send reasoning back with only its id and summary, as OpenAI looks it up."""
    if not (isinstance(item, dict) and item.get("type") == "reasoning"):
        return False
    is_bare = not (item.get("encrypted_content") or item.get("content"))
    return is_bare and isinstance(item.get("id"), str)


def _fault(param: str, problem: str, code: str | None = None) -> Error:
    error = Error("invalid_request", f"`{param}` {problem}", param=param, code=code, unsent=True)
    if code:
        error.protocol, error.body = "responses", {"error": {"code": code}}
    return error
