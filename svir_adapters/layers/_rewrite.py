"""Changing an answer on its way to the caller, as a redaction does."""

from collections.abc import AsyncIterable, Callable

from svir_adapters import EventStream
from svir_core import Event, Request
from svir_core._values.checks import check

from .._client.call import Call, rewrite
from ._base import BaseLayer


class Rewrite(BaseLayer):
    """Replaces each answer's events with those that `fn(events)`, an async generator, yields.

        async def without_reasoning(events):
            async for event in events:
                if isinstance(event, Completed):
                    parts = [p for p in event.completion.parts if not isinstance(p, Reasoning)]
                    yield Completed(replace(event.completion, parts=parts))
                elif not isinstance(event, ReasoningDelta):
                    yield event

        layers = [Rewrite(without_reasoning)]

    The deltas must add up to the text and reasoning of the completion, or the stream raises
    `config`. svir then makes sure that what `fn` changed gets out by no other way:

    - Whatever may repeat the old text is removed: the `opaque` of changed parts, and the
      completion's `logprobs` and `extra`.
    - Tool-call deltas are made anew from the completion, so change a call there.
    - An error's `partial` has only what `fn` yielded.
    - If the original stream fails, so does the new one.
    """

    def __init__(self, fn: Callable[[EventStream], AsyncIterable[Event]]) -> None:
        check("fn", fn, Callable)
        self._fn = fn

    async def __call__(self, request: Request, call_next: Call) -> EventStream:
        if request.origin:
            request = request.replace(origin=request.origin.replace(is_rewritten=True))
        return await rewrite(call_next, request, self._fn)
