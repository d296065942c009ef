"""Choosing and writing the response to a request, for both kinds of test server."""

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias
from urllib.parse import unquote

from svir_core._http.framing import JSON_ARRAY, SERVER_SENT_EVENTS
from svir_core._values.checks import each
from svir_core.server import Route, find_models_route, find_route, role_named

from ._answers import answer_body, embeddings_body, error_body, models_body
from ._reply import Received, Reply

Step: TypeAlias = Reply | Callable[[Received], Reply]


@dataclass(frozen=True)
class Play:
    """A reply, ready to be sent."""

    reply: Reply
    headers: list[tuple[str, str]]
    events: list[bytes]  # only those that come before a cut or a stall


class Script:
    """Gives the replies in order, and then the last one again and again."""

    def __init__(self, steps: Sequence[Step], models: Sequence[str]) -> None:
        self.requests: list[Received] = []
        self._steps = each("the replies", steps, Reply | Callable) or (Reply("Hello."),)
        self._models = each("models", models, str)
        self._played = 0
        self._lock = threading.Lock()

    def play(self, request: Received) -> Play:
        path, _, query = request.path.partition("?")
        route = find_route(unquote(path), query)
        route = None if route and route.action == "count" else route
        reply = self._reply_to(request, path, route)
        framing = route.role.writer_for(query).framing if route else JSON_ARRAY
        is_stream = route and route.action != "embed" and reply.status < 300
        media_type = framing.media_type if is_stream else "application/json"
        headers = {"content-type": media_type, **reply.headers}
        ends = rb"(?<=\n\n)|(?<=\n\r\n)" if framing is SERVER_SENT_EVENTS else rb"(?<=\n)"
        events = [event for event in re.split(ends, _body(reply, route, request)) if event]
        last = reply.stall_after if reply.cut_after is None else reply.cut_after
        return Play(reply, list(headers.items()), events[:last])

    def _reply_to(self, request: Received, path: str, route: Route | None) -> Reply:
        with self._lock:
            self.requests.append(request)
            step = self._steps[min(self._played, len(self._steps) - 1)]
            if route and not (route.action == "embed" and _is_an_answer(step)):
                self._played += 1
        if route:
            return step if isinstance(step, Reply) else step(request)
        if (listing := find_models_route(path, request.headers)) and not listing.model:
            return Reply(body=models_body(listing, self._models))
        return Reply("no such path", status=404)


def _body(reply: Reply, route: Route | None, request: Received) -> bytes:
    if reply.body is not None:
        return reply.body
    if not route or reply.status >= 300:
        return error_body(route.role if route else role_named("chat"), reply)
    if route.action == "embed":
        return embeddings_body(route, request.body)
    return answer_body(route, reply, request.body)


def _is_an_answer(step: Step) -> bool:
    """A model's answer is kept for the next request that asks for one."""
    return isinstance(step, Reply) and step.status < 300 and step.body is None
