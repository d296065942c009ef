"""svir's exception type, and the values that it carries."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any

from .checks import EMPTY, Headers, check, frozen_headers
from .stored import stored_as
from .usage import Usage


class ErrorKind(StrEnum):
    """What went wrong. Later versions may add members."""

    QUOTA_EXCEEDED = auto()
    RATE_LIMITED = auto()
    AUTHENTICATION = auto()
    CONTEXT_OVERFLOW = auto()
    CONTENT_FILTER = auto()
    INVALID_REQUEST = auto()
    TIMEOUT = auto()
    UNAVAILABLE = auto()
    SERVER = auto()
    UNSUPPORTED = auto()
    TRANSPORT = auto()
    TRUNCATED_STREAM = auto()
    PROTOCOL = auto()
    RESPONSE_LIMIT = auto()
    ATTACHMENT = auto()
    INVALID_OUTPUT = auto()
    CONFIG = auto()


_ARGS = {"kind", "detail"}
_RETRYABLE = {"rate_limited", "timeout", "unavailable", "transport", "truncated_stream"}
# A server's code or parameter is shown only if it looks like an identifier, and not like a prompt.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.\[\]-]{1,64}")

# Advice that is added to an error's message. For other kinds it depends on the case, so it is in
# the detail.
_ADVICE = {
    "quota_exceeded": "Waiting will not help: check the account's plan and credit",
    "rate_limited": "Wait and try again, as Retry.transient does",
    "authentication": "Check the API key, and that it may use this model",
    "context_overflow": "Shorten the input, or lower max_tokens if you set it",
    "content_filter": "Reword the prompt",
    "invalid_request": "Check the URL, the model's name and the request's options",
    "timeout": "Try again, or allow more time",
    "unavailable": "Try again later, as Retry.transient does",
    "server": "Check the request and the server's log",
    "transport": "Check the URL, the network and that the server runs",
    "truncated_stream": "Send the request again",
    "protocol": "Check that the server speaks the protocol that you chose",
}


@stored_as("cut_call")
@dataclass(frozen=True)
class CutCall:
    """As much as arrived of a tool call that must not be run."""

    id: str | None
    name: str | None
    arguments: str

    def __post_init__(self) -> None:
        check("id", self.id, str | None)
        check("name", self.name, str | None)
        check("arguments", self.arguments, str)


@dataclass(frozen=True, kw_only=True)
class Partial:
    """The content received so far of an answer that is not complete.

    `usage` is the latest that the server reported, if any. Its `output` may lag behind the text.
    """

    text: str = ""
    reasoning: str = ""
    cut_calls: tuple[CutCall, ...] = ()
    usage: Usage | None = field(default=None, compare=False)


class Error(Exception):
    """A request could not be sent, or did not produce a usable answer.

    >>> error = Error("rate_limited", "too many requests", retry_after=2.0)
    >>> error.kind is ErrorKind.RATE_LIMITED, error.retryable, error.retry_after
    (True, True, 2.0)

    kind: what went wrong.
    detail: svir's description. It is shown and logged, so it never contains a key, a prompt, an
        answer or a server's message.
    retryable: whether the same request may succeed later. The default depends on the kind.
    retry_after: how many seconds the server asked the client to wait.
    status: the HTTP status, if the response itself was an error.
    unsent: true if it is certain that the server did not receive the request.
    request_id: the server's id for the request.
    server_message: the server's error message, which may quote the prompt.
    code: the server's own code for the error, or else its type.
    param: the request field that caused the error.
    partial: the part of the answer that arrived before the failure.
    headers: the response headers, with lower-case names.
    problems: from `parse`, a line for each field that is wrong, to show the model when you ask
        again. The lines may quote the answer, so they are not in `str(error)`.
    body, protocol: the server's JSON for the error, and the name of the protocol that it speaks. A
        `Writer` of that protocol passes the JSON on.
    """

    problems: tuple[str, ...] = ()
    body: Mapping[str, Any] = EMPTY
    protocol: str | None = None

    def __init__(
        self,
        kind: ErrorKind | str,
        detail: str,
        *,
        retryable: bool | None = None,
        retry_after: float | None = None,
        status: int | None = None,
        unsent: bool = False,
        request_id: str | None = None,
        server_message: str | None = None,
        code: str | None = None,
        param: str | None = None,
        partial: Partial | None = None,
        headers: Headers = (),
    ) -> None:
        self.kind = ErrorKind(kind)
        super().__init__(self.kind.value, detail)
        self.detail = detail
        self.retryable = self.kind in _RETRYABLE if retryable is None else retryable
        self.retry_after = retry_after
        self.status = status
        self.unsent = unsent
        self.request_id = request_id
        self.server_message = server_message
        self.code = code
        self.param = param
        self.partial = partial
        self.headers: Mapping[str, str] = frozen_headers(headers)

    if not TYPE_CHECKING:  # or a type checker would allow an attribute of any name

        def __setattr__(self, name: str, value: object) -> None:
            """Keep `args`, which `repr` and `pickle` use, in step with `kind` and `detail`."""
            super().__setattr__(name, value)
            if name in _ARGS and vars(self).keys() >= _ARGS:
                self.args = str(self.kind), self.detail

    def __str__(self) -> str:
        sentences = [f"{self.kind}: {self.detail}"]
        named = {"code": self.code, "param": self.param}
        if plain := [f"{k} {v}" for k, v in named.items() if v and _PLAIN_NAME.fullmatch(v)]:
            sentences[0] += f" [{', '.join(plain)}]"
        # The advice is for the usual case, which an error that overrides `retryable` is not.
        if self.kind in _ADVICE and self.retryable == (self.kind in _RETRYABLE):
            sentences.append(_ADVICE[self.kind])
        if self.server_message:
            sentences.append("The server's message is in server_message")
        return ". ".join(sentences) + "."
