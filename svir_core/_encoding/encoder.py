"""What every protocol's encoder shares: options, `extra`, and the exact size."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar

from .._values.checks import EMPTY, check, check_number, freeze
from .._values.errors import Error
from .._values.jsontext import Object, present, without
from .._values.origin import Origin
from .._values.parts import Image, Opaque
from .._values.request import Message, Request, Tool, with_fields
from .body import Body, FileSpan, ImageBytes, needs_files
from .client_extra import with_defaults
from .context import EncodingContext, Layout
from .history import in_order
from .options import OPTIONS, Option
from .relay import find_unchanged, is_as_read, mark_changed_options, merge_changes
from .rules import HISTORY_ADJUSTMENTS, OWN_THINKING, Rule, name_of

_MAX_TOKENS_OF_AN_IMAGE = 16_384


@dataclass(frozen=True, kw_only=True)
class RequestFormat:
    """What a protocol supplies in order to be encoded."""

    protocol: str
    write: Callable[[Request, EncodingContext], Object]  # fields that are None are left out
    fixed: Mapping[str, Any]  # fields of every body, which `extra` may not set; None is absent
    appended: Sequence[str] = ("tools",)  # lists that `extra` adds to
    rules: Sequence[Rule]  # in the order in which they are tried
    lean: frozenset[str]  # the adjustments that leave out all that a small server may not know
    option_names: Sequence[str] = ()  # patterns for the caller's options, beyond the table's keys

    # For passing on a caller's own JSON. See `relay`.
    history_key: str = "messages"
    has_system_in_history: bool = False
    # Keys that say where the request goes. They are always svir's, whatever the caller sent.
    routing_keys: Sequence[str] = ("model", "stream")
    # Those of the `fixed` keys that are false so that the server loses nothing. If a caller has
    # turned one on, the answer names it as an adjustment.
    safeguards: Sequence[str] = ()
    # Keys that are read into `reasoning_effort`, but that can stay the same when that changes.
    effort_keys: Sequence[str] = ()
    usual_spelling: Callable[[str], str] = str  # svir's own name for a key that a caller sent
    # Returns the fields that `write` sets whatever the caller said. With it, a request that nothing
    # has changed need not be encoded at all.
    write_own: Callable[[Request, EncodingContext], Object] | None = None

    @cached_property
    def always_sent(self) -> Object:
        return present(self.fixed)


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
        extra: Mapping[str, Any] = EMPTY,
    ) -> None:
        """Make an encoder, which can be used for any number of requests.

        include_usage: whether to ask a Chat Completions server for the usage, where a request
            does not say.
        lean: leaves out what a small server may not know, such as `reasoning_effort`.
        context_tokens: a request whose tokens and `max_tokens` together are more is refused with
            `context_overflow`.
        count_tokens: gives a request's tokens. Without it each byte of the body counts as one,
            and an image as at most 16,384: a pessimistic guard that needs no tokenizer.
        extra: fields for every body. Where a request sets the same field, the request wins.
        """
        check("include_usage", include_usage, bool)
        check("lean", lean, bool)
        check_number("context_tokens", context_tokens, int | None, least=1)
        if count_tokens is not None and not callable(count_tokens):
            raise TypeError("count_tokens must be a function from a Request to a number")
        self.extra: Mapping[str, Any] = freeze("extra", extra)
        _refuse_reserved(self.extra, self.format)
        self._include_usage = include_usage
        self.lean_adjustments = self.format.lean if lean else frozenset()
        self._context_tokens = context_tokens
        self._count_tokens = count_tokens

    def encode(self, request: Request) -> Body:
        """Return the body. For attachments that are paths, use `svir_adapters.encode_files`."""
        layout = self.lay_out(self._with_history_in_order(request))
        in_memory = [segment for segment in layout if isinstance(segment, bytes)]
        if len(in_memory) < len(layout):
            raise needs_files()
        return self.make_body(request, in_memory)

    def _with_history_in_order(self, request: Request) -> Request:
        """Put tool results in their places, unless the history is a caller's on this protocol."""
        check("request", request, Request)
        if request.origin and request.origin.protocol == self.format.protocol:
            return request
        messages = in_order(request.messages)
        return request if messages is request.messages else with_fields(request, messages=messages)

    def lay_out(self, request: Request, adjustments: frozenset[str] = frozenset()) -> Layout:
        """The first half of `encode`. Before the second, svir_adapters measures the files."""
        fields, context = self.write(request, adjustments)
        return context.lay_out(fields, request.origin.to_json if request.origin else None)

    def write(
        self, request: Request, adjustments: frozenset[str]
    ) -> tuple[Object, EncodingContext]:
        """Return the body as JSON values, in which the context has left gaps for attachments."""
        protocol, origin = self.format.protocol, request.origin
        extra = extra_of(request, protocol)
        adjustments |= self.lean_adjustments
        context = EncodingContext(protocol, adjustments, extra, self._include_usage)
        context.client_extra = self.extra
        if origin and origin.protocol == protocol:
            context.keeps_blocks = True
            fields = self._relay(request, origin, context)
        else:
            # A caller's cache marks move from turn to turn, and the blocks must not move with them.
            context.keeps_blocks = bool(origin) and protocol == "messages"
            fields = self._fields(request, context)
        if self.extra:
            whole = _paths_of_own_options(protocol)
            fields = with_defaults(fields, self.extra, whole, self.format.usual_spelling)
        return fields, context

    def _fields(self, request: Request, context: EncodingContext) -> Object:
        format, extra = self.format, context.extra
        request = _with_usable_tool_options(request, extra)
        _refuse_what_is_lacking(request, context)
        fields = present(format.write(request, context))
        if extra:
            _refuse_reserved(extra, format)
            extra = without(extra, context.adjustments)
            for key in format.appended:
                if key in fields and isinstance(extra.get(key), list):
                    fields[key] = [*fields[key], *extra.pop(key)]
            fields = _merge(fields, extra)
        if not context.is_bare:
            fields |= format.always_sent
            for key, value in context.defaults.items():
                fields.setdefault(key, value)
        return fields

    def _relay(self, request: Request, origin: Origin, context: EncodingContext) -> Object:
        """Write the caller's own JSON, with what has changed since. `relay` explains how."""
        format, as_read, spans = self.format, origin.as_read, origin.history
        callers = without(origin.body, format.routing_keys)
        if format.write_own and not context.adjustments and is_as_read(request, origin):
            _with_usable_tool_options(request, context.extra)  # it may raise
            own = present(format.write_own(request, context)) | format.always_sent
            return merge_changes(callers, {}, own, format.usual_spelling)

        rewrites_answers = not HISTORY_ADJUSTMENTS.isdisjoint(map(name_of, context.adjustments))
        if rewrites_answers:
            spans = [
                span
                for span in spans
                if not {"assistant", "tool"} & {m.role for m in span.messages}
            ]
        if format.has_system_in_history:
            request = _with_system_as_message(request)
        context.unchanged = [*find_unchanged(request.messages, spans)]
        after = self._fields(request, context)

        before = mark_changed_options(
            self._fields_as_read(origin, request.model), request, as_read, format.protocol
        )
        for key in format.routing_keys:
            before.pop(key, None)
        history, own_history = after[format.history_key], callers.get(format.history_key)
        # Some protocols take a history of one item without a list around it. That form stays
        # while the item is unchanged. Any other history is taken from `after`.
        is_listed = isinstance(own_history, list)
        is_same_single_item = not is_listed and [span.items for span in spans] == [history]
        before[format.history_key] = history if is_same_single_item else None
        if (
            request.reasoning_effort != as_read.reasoning_effort
            or OWN_THINKING in context.adjustments
        ):
            before |= {key: callers[key] for key in format.effort_keys if key in callers}
        return merge_changes(callers, before, after, format.usual_spelling)

    def _fields_as_read(self, origin: Origin, model: str) -> Object:
        """Encode the request as it was read, without its history and without what svir adds.

        What comes before the history, such as a system prompt in blocks, counts as a field. The
        model is the present one, because how an option is written may depend on it.
        """
        format, as_read = self.format, origin.as_read
        outside = len(as_read.messages) - sum(len(span.messages) for span in origin.history)
        system = None if format.has_system_in_history else as_read.system
        extra = extra_of(as_read, format.protocol)
        context = EncodingContext(format.protocol, frozenset(), extra, False, is_bare=True)
        context.keeps_blocks = True
        opening = as_read.messages[: max(outside, 0)]
        return self._fields(
            with_fields(as_read, model=model, system=system, messages=opening), context
        )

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
            return sum(map(_max_tokens_of, body.segments))
        count = self._count_tokens(request)
        if type(count) is not int or count < 0:
            raise Error(
                "config", "count_tokens must be a plain function that returns a whole number"
            )
        return count


def _refuse_reserved(extra: Mapping[str, Any], format: RequestFormat) -> None:
    if reserved := extra.keys() & format.fixed:
        detail = f"svir decides `{min(reserved)}` for every request; take it out of extra"
        raise Error("config", detail, unsent=True)


@cache
def _paths_of_own_options(protocol: str) -> set[str]:
    """Return where the protocol has the options that are fields of `Request`."""
    options = (each for each in OPTIONS.values() if not each.is_extra)
    return {option.paths[protocol] for option in options if protocol in option.paths}


def _max_tokens_of(segment: bytes | FileSpan) -> int:
    if isinstance(segment, bytes):
        is_image = isinstance(segment, ImageBytes)
    else:
        is_image = isinstance(segment.attachment, Image)
    return min(len(segment), _MAX_TOKENS_OF_AN_IMAGE) if is_image else len(segment)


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


def _with_system_as_message(request: Request) -> Request:
    if request.system is None:
        return request
    return with_fields(
        request, system=None, messages=(Message("system", [request.system]), *request.messages)
    )


def _refuse_what_is_lacking(request: Request, context: EncodingContext) -> None:
    for option in lacking_options(request, context.protocol):
        if option.name == "tool_choice":
            detail = f"the {context.protocol} protocol cannot enforce `tool_choice`"
            advice = 'leave it out, or pass adapt="all" to ask for it in the prompt'
            raise Error("unsupported", f"{detail}; {advice}", param=option.name, unsent=True)
        raise context.cannot_carry(f"`{option.name}`", option.name)
    for message in request.messages:
        if message.role in ("user", "tool"):
            for part in message.parts:
                if type(part) is Opaque and part.protocol != context.protocol and is_content(part):
                    raise context.cannot_carry(
                        f"content that is for {part.protocol} (an Opaque part)"
                    )


def lacking_options(request: Request, protocol: str) -> list[Option]:
    """Return the options that the request sets, and that the protocol has no place for."""
    return [
        option
        for option in _options_lacked_by(protocol)
        if (value := getattr(request, option.name)) not in (None, ())
        and value != option.neutral
        and not (
            option.name == "parallel_tool_calls"
            and (request.tool_choice == "none" or not request.tools)
        )
    ]


@cache
def _options_lacked_by(protocol: str) -> list[Option]:
    return [each for each in OPTIONS.values() if not each.is_extra and protocol not in each.paths]


def is_content(part: Opaque) -> bool:
    """Tell content from an opaque part that only holds further fields of its message."""
    is_result = "tool_call_id" in part.data or part.data.get("role") == "function"
    return part.protocol == "gemini" or "type" in part.data or is_result


def _with_usable_tool_options(request: Request, extra: Mapping[str, Any]) -> Request:
    """Refuse a choice that cannot be met. Servers reject a tool option without tools."""
    choice = request.tool_choice
    if choice is None and request.parallel_tool_calls is None:
        return request
    if isinstance(choice, Tool) and all(tool.name != choice.name for tool in request.tools):
        raise Error(
            "unsupported",
            "tool_choice is not among the request's tools; add it to them",
            unsent=True,
        )
    if request.tools or request.web_search or extra.get("tools"):
        return request
    if choice == "required":
        raise Error(
            "unsupported", "a tool call is required, but there are no tools; add one", unsent=True
        )
    return with_fields(request, tool_choice=None, parallel_tool_calls=None)


def _merge(fields: Mapping[str, Any], extra: Mapping[str, Any], path: str = "") -> Object:
    merged = dict(fields)
    for key, value in extra.items():
        if key not in merged:
            merged[key] = value
        elif isinstance(value, dict) and isinstance(merged[key], dict):
            merged[key] = _merge(merged[key], value, f"{path}{key}.")
        else:
            raise Error(
                "config", f"extra sets `{path}{key}`, as the request does; set it once", unsent=True
            )
    return merged
