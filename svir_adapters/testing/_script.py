"""Choosing and writing the response to a request, for both kinds of test server."""

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias
from urllib.parse import unquote

from svir_core._values.checks import each
from svir_core.server._role import find_route, role_named

from ._answers import answer_body, error_body, models_body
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
        path = request.path.partition("?")[0]
        route = find_route(unquote(path))
        route = None if route and route.action == "count" else route
        with self._lock:
            self.requests.append(request)
            step = self._steps[min(self._played, len(self._steps) - 1)]
            self._played += route is not None
        if route:
            reply = step if isinstance(step, Reply) else step(request)
        elif path.endswith("/models"):
            headers = {"content-type": "application/json"}
            reply = Reply(body=models_body([*self._models]), headers=headers)
        else:
            reply = Reply("no such path", status=404)

        if reply.body is not None:
            body = reply.body
        elif route and reply.status < 300:
            body = answer_body(route.role, route.model, reply, request.body)
        else:
            body = error_body(route.role if route else role_named("chat"), reply)
        events = [event for event in re.split(rb"(?<=\n\n)|(?<=\n\r\n)", body) if event]
        media_type = "text/event-stream" if reply.status < 300 else "application/json"
        last = reply.stall_after if reply.cut_after is None else reply.cut_after
        headers = {"content-type": media_type, **reply.headers}
        return Play(reply, list(headers.items()), events[:last])
