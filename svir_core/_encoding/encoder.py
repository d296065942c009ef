"""What every protocol's encoder shares: options, `extra`, and the exact size."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .._values.checks import check, check_number
from .._values.errors import Error
from .._values.jsontext import Object
from .._values.parts import Image
from .._values.request import Request, Tool
from .body import Body, FileSpan, ImageBytes, needs_files
from .context import EncodingContext, Layout, present
from .rules import Rule

_MOST_TOKENS_OF_AN_IMAGE = 16_384


@dataclass(frozen=True, kw_only=True)
class RequestFormat:
    """What a protocol supplies in order to be encoded."""

    protocol: str
    write: Callable[[Request, EncodingContext], Object]  # fields that are None are left out
    fixed: Mapping[str, Any]  # fields of every body, which `extra` may not set; None is absent
    appended: Sequence[str] = ("tools",)  # lists that `extra` adds to
    rules: Sequence[Rule]  # in the order in which they are tried
    lean: frozenset[str]  # the adjustments that leave out all that a small server may not know
    option_names: Sequence[str] = ()  # of the caller's options, where they differ from svir's


class BaseEncoder:
    """Turns requests into bodies. Each protocol's package has its own `Encoder`."""

    format: ClassVar[RequestFormat]  # all that a protocol's subclass sets

    def __init__(
        self,
        *,
        include_usage: bool = False,
        lean: bool = False,
        context_tokens: int | None = None,
        count_tokens: Callable[[Request], int] | None = None,
    ) -> None:
        """Make an encoder, which can be used for any number of requests.

        include_usage: whether to ask a Chat Completions server for the usage, where a request
            does not say.
        lean: leaves out what a small server may not know, such as `reasoning_effort`.
        context_tokens: a request whose tokens and `max_tokens` together are more is refused with
            `context_overflow`.
        count_tokens: gives a request's tokens. Without it each byte of the body counts as one,
            and an image as at most 16,384: a pessimistic guard that needs no tokenizer.
        """
        check("include_usage", include_usage, bool)
        check("lean", lean, bool)
        check_number("context_tokens", context_tokens, int | None, least=1)
        if count_tokens is not None and not callable(count_tokens):
            raise TypeError("count_tokens must be a function from a Request to a number")
        self._include_usage = include_usage
        self._adjustments = self.format.lean if lean else frozenset()
        self._context_tokens = context_tokens
        self._count_tokens = count_tokens

    def encode(self, request: Request) -> Body:
        """Return the body. For attachments that are paths, use `svir_adapters.encode_files`."""
        layout = self.lay_out(request)
        in_memory = [segment for segment in layout if isinstance(segment, bytes)]
        if len(in_memory) < len(layout):
            raise needs_files()
        return self.make_body(request, in_memory)

    def lay_out(self, request: Request, adjustments: frozenset[str] = frozenset()) -> Layout:
        """The first half of `encode`. Before the second, svir_adapters measures the files."""
        check("request", request, Request)
        format = self.format
        extra = extra_of(request, format.protocol)
        if reserved := extra.keys() & format.fixed:
            raise Error("config", f"svir streams one answer; take `{min(reserved)}` out of extra")
        request = _with_usable_tool_options(request, extra)
        adjustments |= self._adjustments
        context = EncodingContext(format.protocol, adjustments, extra, self._include_usage)
        fields = present(format.write(request, context))
        if extra:
            extra = {key: value for key, value in extra.items() if key not in adjustments}
            for key in format.appended:
                if key in fields and isinstance(extra.get(key), list):
                    fields[key] = [*fields[key], *extra.pop(key)]
            fields = _merge(fields, extra)
        fields |= present(format.fixed)
        for key, value in context.defaults.items():
            fields.setdefault(key, value)
        return context.lay_out(fields)

    def make_body(self, request: Request, segments: Iterable[bytes | FileSpan]) -> Body:
        """The second half of `encode`."""
        body = Body(tuple(segments))
        if self._context_tokens is not None:
            needed = self._tokens_of(request, body) + (request.max_tokens or 0)
            if needed > self._context_tokens:
                counted = "the request's tokens" if self._count_tokens else "the body's bytes"
                raise Error(
                    "context_overflow",
                    f"{counted} and max_tokens are {needed} together, and context_tokens is "
                    f"{self._context_tokens}",
                    unsent=True,
                )
        return body

    def _tokens_of(self, request: Request, body: Body) -> int:
        if self._count_tokens is None:
            return sum(map(_most_tokens, body.segments))
        count = self._count_tokens(request)
        if type(count) is not int or count < 0:
            raise Error(
                "config", "count_tokens must be a plain function that returns a whole number"
            )
        return count


def _most_tokens(segment: bytes | FileSpan) -> int:
    if isinstance(segment, bytes):
        size, is_image = len(segment), isinstance(segment, ImageBytes)
    else:
        size, is_image = segment.length, isinstance(segment.attachment, Image)
    return min(size, _MOST_TOKENS_OF_AN_IMAGE) if is_image else size


def extra_of(request: Request, protocol: str) -> Mapping[str, Any]:
    """Return `extra` with this protocol's `extra_for` over it."""
    if not (own := request.extra_for.get(protocol)):
        return request.extra
    merged = _override(request.extra, own)
    if isinstance(request.extra.get("tools"), list) and isinstance(own.get("tools"), list):
        merged["tools"] = [*request.extra["tools"], *own["tools"]]
    return merged


def _override(general: Mapping[str, Any], special: Mapping[str, Any]) -> Object:
    merged = {**general, **special}
    for key, value in special.items():
        if isinstance(value, dict) and isinstance(general.get(key), dict):
            merged[key] = _override(general[key], value)
    return merged


def _with_usable_tool_options(request: Request, extra: Mapping[str, Any]) -> Request:
    """Refuse a choice that cannot be met. Servers reject a tool option without tools."""
    choice = request.tool_choice
    if isinstance(choice, Tool) and all(tool.name != choice.name for tool in request.tools):
        raise Error("unsupported", "tool_choice is not among the request's tools; add it to them")
    if request.tools or extra.get("tools"):
        return request
    if choice == "required":
        raise Error("unsupported", "a tool call is required, but there are no tools; add one")
    if choice is None and request.parallel_tool_calls is None:
        return request
    return request.replace(tool_choice=None, parallel_tool_calls=None)


def _merge(fields: Mapping[str, Any], extra: Mapping[str, Any], path: str = "") -> Object:
    merged = dict(fields)
    for key, value in extra.items():
        if key not in merged:
            merged[key] = value
        elif isinstance(value, dict) and isinstance(merged[key], dict):
            merged[key] = _merge(merged[key], value, f"{path}{key}.")
        else:
            raise Error("config", f"extra sets `{path}{key}`, as the request does; set it once")
    return merged
