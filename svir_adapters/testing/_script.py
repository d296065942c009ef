"""From a request to the response that is due, for both kinds of test server."""

import json
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from svir_core._internal import each

from ._reply import Received, Reply
from ._writers import WRITERS, write

Step: TypeAlias = Reply | Callable[[Received], Reply]


@dataclass(frozen=True)
class Play:
    reply: Reply
    headers: list[tuple[str, str]]
    events: list[bytes]  # those that are sent, before a cut or a stall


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
        ending = next((ending for ending in WRITERS if path.endswith(ending)), None)
        with self._lock:
            self.requests.append(request)
            step = self._steps[min(self._played, len(self._steps) - 1)]
            self._played += ending is not None
        if ending:
            reply = step if isinstance(step, Reply) else step(request)
        elif path.endswith("/models"):
            models = {"object": "list", "data": [{"id": id} for id in self._models]}
            headers = {"content-type": "application/json"}
            reply = Reply(body=json.dumps(models).encode(), headers=headers)
        else:
            reply = Reply("no such path", status=404)

        if reply.body is not None:
            events = [event for event in re.split(rb"(?<=\n\n)|(?<=\n\r\n)", reply.body) if event]
        elif ending and reply.status < 300:
            events = write(ending, reply, request.body)
        else:  # a shape that the clients of all three protocols read
            events = [json.dumps({"type": "error", "error": {"message": reply.text}}).encode()]
        media_type = "text/event-stream" if reply.status < 300 else "application/json"
        last = reply.stall_after if reply.cut_after is None else reply.cut_after
        return Play(
            reply, list({"content-type": media_type, **reply.headers}.items()), events[:last]
        )
