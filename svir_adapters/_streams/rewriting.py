"""The source of a rewritten stream, which makes sure that none of the old text gets past.

The user's function may get things wrong: it may change the deltas and forget the completion, or
pass on a `PartCompleted` that still has the original text. This source checks what the function
yields, so that a mistake in a redaction is an error and never a leak.
"""

import sys
from collections.abc import AsyncIterable
from dataclasses import replace
from typing import TYPE_CHECKING

from svir_core import (
    Completed,
    Completion,
    Error,
    Event,
    Image,
    PartCompleted,
    Partial,
    Reasoning,
    Text,
    ToolCallDelta,
    Usage,
)
from svir_core._values.rewritten import may_repeat_reasoning, without_old_text
from svir_core._values.wire import Provenance, provenance_of, with_provenance

from .deltas import add_up, call_deltas
from .made import IterableSource
from .source import Items

if TYPE_CHECKING:
    from .events import EventStream


class RewritingSource(IterableSource):
    def __init__(self, iterable: AsyncIterable[Event], original: "EventStream") -> None:
        super().__init__(iterable, original.headers)
        self._original = original  # the stream that the function reads
        self._original_answer: Completion | None = None
        self._original_parts: list[object] = []  # those that have been announced
        self._holds_parts = False
        self._provenance: Provenance | None = None  # the latest, without the backend's JSON

    def see_original(self, item: Event | Error) -> None:
        """Record what the function was given. This is a hook on the original stream."""
        if provenance := provenance_of(item):
            self._provenance = provenance._replace(events=(), is_whole=False)
        if isinstance(item, Completed):
            self._original_answer = item.completion
        elif isinstance(item, PartCompleted):
            self._original_parts.append(item.part)

    @property
    def usage(self) -> Usage | None:
        return self._original.partial.usage

    @property
    def opening(self) -> Provenance | None:
        opening = self._original.opening
        return opening and opening._replace(events=())

    async def read(self) -> Items | None:
        """The function may raise from the original's error, whose `partial` has the old text."""
        earlier = sys.exception()
        try:
            items = await super().read()
        except BaseException as failure:
            forget_partials(failure, earlier)
            raise
        if items and isinstance(error := items[-1], Error):
            forget_partials(error, earlier)
            self.abort(error)  # which gives it the new text
        return items

    def _early_end(self) -> Error:
        return self._original._raised() or super()._early_end()

    def _pass_on(self, event: Event) -> list[Event]:
        """Keep the backend's ids, but not its JSON, which may repeat the old text anywhere."""
        events = self._checked_events(event)
        if not self._provenance:
            return events
        return [with_provenance(replace(each), self._provenance) for each in events]

    def _checked_events(self, event: Event) -> list[Event]:
        if isinstance(event, ToolCallDelta):
            return []  # the function may yet change the call, in the completion
        if isinstance(event, PartCompleted):
            return self._pass_on_part(event)
        if not isinstance(event, Completed):
            return super()._pass_on(event)
        completion = self._checked(event.completion)
        *parts, last = super()._pass_on(Completed(completion))
        return [*parts, *call_deltas(completion), last]

    def _pass_on_part(self, event: PartCompleted) -> list[Event]:
        """Hold back a part that may say more than its deltas did, and all parts after it.

        They are announced at the end instead, from the completion, which has been checked.
        """
        part = event.part
        if isinstance(part, Text | Reasoning):
            self._holds_parts |= not self._open_parts.has_streamed(part)
            if part not in self._original_parts:
                event = replace(event, part=replace(part, opaque=None))
        self._holds_parts |= isinstance(part, Image) or may_repeat_reasoning(part)
        return [] if self._holds_parts else super()._pass_on(event)

    def _checked(self, completion: Completion) -> Completion:
        if self._original._raised():  # the function swallowed the error
            raise self._early_end()
        came_out, went_in = add_up(self._events, None), self._original.partial
        original = self._original_answer
        # Blocks that a server streams side by side add up in another order, even when untouched.
        is_only_reordered = (
            original is not None
            and _texts(completion) == _texts(original)
            and _texts(came_out) == _texts(went_in)
            and list(map(len, _texts(came_out))) == list(map(len, _texts(completion)))
        )
        if _texts(came_out) != _texts(completion) and not is_only_reordered:
            raise Error(
                "config",
                "a Rewrite's deltas do not add up to the text and reasoning of its completion; "
                "change both alike",
            )
        has_same_calls = not original or _calls(completion) == _calls(original)
        if has_same_calls and _texts(completion) == _texts(original or went_in):
            return completion
        return without_old_text(completion, original.parts if original else ())


def _texts(answer: Completion | Partial) -> tuple[str, str]:
    return answer.text, answer.reasoning


def _calls(answer: Completion) -> list[object]:
    return [*answer.calls, *answer.cut_calls]


def forget_partials(failure: BaseException, earlier: BaseException | None) -> None:
    """Empty the `partial` of an exception, and of those that it is chained to or groups.

    `earlier` is the exception that the caller was already handling, if any. Python chains that one
    too, but it belongs to another request, so it is left alone.
    """
    waiting, seen = [failure], {id(earlier)}
    while waiting:
        if id(link := waiting.pop()) not in seen:
            seen.add(id(link))
            if isinstance(link, Error) and link.partial:
                link.partial = Partial(usage=link.partial.usage)
            waiting += filter(None, [link.__cause__, link.__context__])
            waiting += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
