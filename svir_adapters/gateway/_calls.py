"""What is known about one call, which is one request to the gateway with its response.

The log line and the metrics are both made from a `CallRecord`, so they cannot disagree.
"""

import json
import os
import re
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from svir_core import Error, Usage

from ._names import is_plain

_needs_no_quotes = re.compile(r"[!#-<>-~]+").fullmatch  # no space, quotation mark or equals sign


@dataclass(slots=True)
class CallRecord:
    """The facts of one call, without any content. `str()` gives its line in the log.

    protocol: the caller's.
    id: also in the response, as `x-svir-call-id`.
    action: what was asked for, such as "stream", "whole", "count", "embed" or "models".
    key: the `key_name` that `authenticate` returned.
    model, backend: the names that a `Router` has for them, never the name that the caller sent.
    status: the response's, or None if the caller left before it.
    outcome: the finish reason, the error's kind, "ok", "left" or "unread".
    code: the error's code, if that is a short identifier.
    usage: the tokens, as far as the backend reported them, even if the answer then failed.
    is_cache_hit: whether a `Cache` gave the answer, so that no backend spent those tokens.
    first_token, seconds: the times from the start to the answer's first token, and to the end.
    adjustments: the names of the changes that svir made to the request. A name that the caller
        made up is "other".
    failures: the name of each backend that failed before its answer began, with the error's kind.
    """

    protocol: str
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    action: str | None = None
    key: str | None = None
    model: str | None = None
    backend: str | None = None
    status: int | None = None
    outcome: str | None = None
    code: str | None = None
    usage: Usage | None = None
    is_cache_hit: bool = False
    first_token: float | None = None
    seconds: float = 0
    adjustments: Sequence[str] = ()
    failures: Sequence[tuple[str, str]] = ()

    def __str__(self) -> str:
        line = f"{self.protocol} {self.action or '-'} {self.status or '-'} {self.outcome or '-'}"
        if self.usage:
            line += f" in={self.usage.input} out={self.usage.output}"
        line += f" {self.seconds:.3f} s id={self.id}"
        for name, text in ("key", self.key), ("model", self.model), ("backend", self.backend):
            if text:
                line += f" {name}={text if _needs_no_quotes(text) else json.dumps(text)}"
        if self.first_token is not None:
            line += f" first_token={self.first_token:.3f}"
        if self.code:
            line += f" code={self.code}"
        if self.is_cache_hit:
            line += " cache=hit"
        if self.failures:
            line += f" failures={','.join(map(':'.join, self.failures))}"
        if self.adjustments:
            line += f" adjustments={','.join(self.adjustments)}"
        return line

    def to_dict(self) -> dict[str, Any]:
        """Return the facts as JSON, always with the same keys."""
        usage = self.usage
        return {
            "id": self.id,
            "protocol": self.protocol,
            "action": self.action,
            "key": self.key,
            "model": self.model,
            "backend": self.backend,
            "status": self.status,
            "outcome": self.outcome,
            "code": self.code,
            "input_tokens": usage and usage.input,
            "output_tokens": usage and usage.output,
            "cached_tokens": usage and usage.cached,
            "cache_hit": self.is_cache_hit,
            "first_token": self.first_token and round(self.first_token, 4),
            "seconds": round(self.seconds, 4),
            "failures": [{"backend": name, "kind": kind} for name, kind in self.failures],
            "adjustments": [*self.adjustments],
        }


# A `Router` works inside a client's layers, which are given only the request. This is how it finds
# the record in which to name the model and the backend.
current_call: ContextVar[CallRecord] = ContextVar("current_call")


def note_error(call: CallRecord, error: Error) -> None:
    call.outcome = error.kind.value
    call.code = error.code if error.code and is_plain(error.code) else None
    call.usage = call.usage or (error.partial.usage if error.partial else None)
