"""From a request to the response that is due, for both kinds of test server."""

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from svir_core._internal import PROTOCOL_NAMES, api_of, each, protocol_named

from ._reply import Received, Reply
from ._writers import write_answer, write_error, write_models

Step: TypeAlias = Reply | Callable[[Received], Reply]


@dataclass(frozen=True)
class Play:
    """A reply, ready to be sent."""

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
        protocol = _protocol_at(path)
        with self._lock:
            self.requests.append(request)
            step = self._steps[min(self._played, len(self._steps) - 1)]
            self._played += protocol is not None
        if protocol:
            reply = step if isinstance(step, Reply) else step(request)
        elif path.endswith("/models"):
            headers = {"content-type": "application/json"}
            reply = Reply(body=write_models(self._models), headers=headers)
        else:
            reply = Reply("no such path", status=404)

        if reply.body is not None:
            events = [event for event in re.split(rb"(?<=\n\n)|(?<=\n\r\n)", reply.body) if event]
        elif protocol and reply.status < 300:
            events = write_answer(protocol, reply, request.body)
        else:
            events = [write_error(reply.text)]
        media_type = "text/event-stream" if reply.status < 300 else "application/json"
        last = reply.stall_after if reply.cut_after is None else reply.cut_after
        return Play(
            reply, list({"content-type": media_type, **reply.headers}.items()), events[:last]
        )


def _protocol_at(path: str) -> str | None:
    """Return the name of the protocol whose requests go to this path."""
    for name in PROTOCOL_NAMES:
        if path.endswith(api_of(protocol_named(name)).path):
            return name
    return None
