"""Sending a request again without the one thing that a server refuses, and remembering that."""

import logging
import re
from collections.abc import Awaitable, Callable, Mapping

from svir_core import Error, Request
from svir_core._internal import LEAN, Attachment, BaseEncoder

from ._transport import HttpResponse

Layout = list[bytes | Attachment]

_MOST_LESSONS = 4096  # a gateway's own callers choose the names of models
_OTHER_FIELDS = (
    r"temperature|top_p|seed|stop|logprobs|tools|tool_choice|parallel_tool_calls|response_format"
    r"|max_tokens|max_output_tokens"
)

_logger = logging.getLogger("svir")


class Compatibility:
    def __init__(self, encoder: BaseEncoder, refusals: Mapping[str, str]) -> None:
        self._encoder = encoder
        self._refusals = refusals
        self._learned: dict[object, None] = {}  # the oldest first

    async def send(
        self, request: Request, post: Callable[[Request, Layout], Awaitable[HttpResponse]]
    ) -> HttpResponse:
        adjustments = frozenset(n for n in self._refusals if _lesson(request, n) in self._learned)
        errors = []
        while True:
            try:
                response = await post(request, self._encoder._lay_out(request, adjustments))
            except Error as error:
                errors.append(error)
            else:
                self._remember(request, adjustments)
                return response
            if not (more := self._next(errors[-1], request, adjustments)):
                raise errors[0]
            adjustments |= more

    def _next(self, error: Error, request: Request, tried: frozenset[str]) -> frozenset[str]:
        """Return what to adjust next. Only what changes the body is worth a try."""
        if not self._refusals or error.status not in (400, 422) or error.kind != "invalid_request":
            return frozenset()
        words = f"{error.param or ''} {error.server_message or ''}"
        named = [
            name
            for name, pattern in self._refusals.items()
            if re.search(pattern, words, re.IGNORECASE | re.DOTALL)
        ]
        others = "|".join([_OTHER_FIELDS, *map(re.escape, request.extra)])
        if not named and re.search(rf"\b({others})\b", words):
            return frozenset()
        layout = self._encoder._lay_out(request, tried)
        useful = [n for n in named or LEAN if self._changes(request, tried | {n}, layout)]
        return frozenset(useful[:1] if named else useful)

    def _changes(self, request: Request, adjustments: frozenset[str], layout: Layout) -> bool:
        try:
            return self._encoder._lay_out(request, adjustments) != layout
        except Error:  # the adjusted field collides with `extra`
            return False

    def _remember(self, request: Request, adjustments: frozenset[str]) -> None:
        if new := sorted(n for n in adjustments if _lesson(request, n) not in self._learned):
            self._learned |= dict.fromkeys(_lesson(request, name) for name in new)
            while len(self._learned) > _MOST_LESSONS:
                del self._learned[next(iter(self._learned))]
            _logger.warning(
                "the server refused a request for the model %r; from now on svir adjusts: %s",
                request.model,
                ", ".join(new),
            )


def _lesson(request: Request, adjustment: str) -> object:
    """A model that refuses one effort may well take another."""
    effort = request.reasoning_effort if adjustment == "reasoning_effort" else None
    return request.model, adjustment, effort
