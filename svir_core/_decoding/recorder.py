"""Keeps the backend's own JSON for an answer that a gateway will relay. See `_values.wire`."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from .._building.builder import AnswerBuilder
from .._building.finish import Ending
from .._values.answer import Completion, content_of
from .._values.checks import EMPTY, assign, make_unchecked
from .._values.errors import Error
from .._values.jsontext import Object, safe_copy
from .._values.wire import Provenance, Wire, with_provenance
from .reader import Reader, Repeat


class Recorder:
    """Stands between the parser and a reader, and gives the reader's events their provenance.

    keeps_json: whether the caller speaks the backend's protocol. If not, the JSON is of no use.
    redact: if set, it returns what the caller may see of an event, or of a whole answer.
    """

    def __init__(self, reader: Reader, answer: AnswerBuilder, keeps_json: bool) -> None:
        self._reader = reader
        self._answer = answer
        self._keeps_json = keeps_json
        self.redact: Callable[[Object], Object] | None = None
        self._events: list[Object] = []
        self._passed_on = 0  # how many of them are in a provenance
        self._has_begun = False

    @property
    def opening(self) -> Provenance | None:
        """The provenance that the first event will have, if the backend has named its answer."""
        return self._provenance(self._events[:1]) if self._answer.id else None

    def read(self, event: Object, name: str) -> Repeat | Ending | None:
        made = self._answer.events
        known = len(made)
        outcome = self._reader.read(event, name)
        if self._keeps_json:
            self._events.append(self.redact(event) if self.redact else event)
        if len(made) > known:
            is_whole = isinstance(outcome, Ending) and not self._has_begun
            self._attach(made[known:], is_whole)
        # The fast path attaches no provenance, and the first event must have one.
        return outcome if self._has_begun or isinstance(outcome, Ending) else None

    def read_whole(self, body: Any) -> Ending | None:
        ending = self._reader.read_whole(body)
        if self._keeps_json:
            events = body if isinstance(body, list) else [body]
            self._events += map(self.redact, events) if self.redact else events
        return ending

    def complete(self, completion: Completion) -> None:
        """Give the completion, which the builder's events end with, its `Wire`."""
        if not self._has_begun:
            self._attach(self._answer.events, is_whole=True)
        if not self._keeps_json:
            return
        body = EMPTY
        # A field that is too deep to keep does not spoil the answer.
        with suppress(Error, RecursionError):
            body = safe_copy(self._reader.summarise(self._events))
        wire = make_unchecked(
            Wire,
            protocol=self._answer.protocol,
            body=body,
            last_events=self._events[self._passed_on :],
            subject=(content_of(completion), completion.usage),
        )
        assign(completion, "wire", wire)

    def _attach(self, made: Iterable[object], is_whole: bool) -> None:
        provenance = self._provenance(self._events[self._passed_on :], is_whole)
        self._passed_on, self._has_begun = len(self._events), True
        for event in made:
            with_provenance(event, provenance)

    def _provenance(self, events: list[Object], is_whole: bool = False) -> Provenance:
        answer = self._answer
        return Provenance(
            answer.protocol,
            answer.id,
            answer.model,
            events,
            answer.is_commentary,
            answer.is_signed_late,
            is_whole,
        )
