"""Fitting a request to what its protocol is known to lack, before any server has refused it."""

from dataclasses import replace
from typing import Any

from .._encoding.encoder import extra_of, lacking_options
from .._encoding.history import in_order
from .._encoding.options import NEAREST_EFFORTS, OPTIONS
from .._values.parts import Image
from .._values.request import map_attachments
from .._values.tokens import parts_of
from .changes import prompt_for_json, prompt_for_tool_call, with_own_stops
from .fitted import Adapt, Fitted

_STORED_HISTORY = ("previous_response_id", "conversation", "cachedContent")


def fit(fitted: Fitted, protocol: str, adapt: Adapt) -> Fitted:
    """Do in svir, or give up, as much as `adapt` allows. The encoder refuses whatever is left."""
    request = fitted.request
    # If the server holds the start of the conversation, a result's call may be in that part.
    completes = adapt == "all" and extra_of(request, protocol).keys().isdisjoint(_STORED_HISTORY)
    if (messages := in_order(request.messages, completes=completes)) is not request.messages:
        fitted = fitted.changed("tool_results", messages=tuple(messages))
    if nearest := NEAREST_EFFORTS.get(protocol, {}).get(request.reasoning_effort or ""):
        fitted = fitted.changed("reasoning_effort", reasoning_effort=nearest)
    if adapt and request.tool_choice == "none" and protocol not in OPTIONS["tool_choice"].paths:
        # The tools are left out. That keeps the meaning, so it need not wait for "all".
        fitted = prompt_for_tool_call(fitted)
    if protocol == "ollama" and any(tool.strict for tool in fitted.request.tools):
        fitted = fitted.named("strict")  # it never holds a tool call to its schema
    if adapt and request.stop:
        fitted = _with_stops_that_fit(fitted, protocol)
    if adapt != "all":
        return fitted
    for option in lacking_options(fitted.request, protocol):
        if not option.is_demand:
            fitted = fitted.changed(option.name, **{option.name: None})
        elif option.name == "tool_choice":
            fitted = prompt_for_tool_call(fitted)
    if request.response_format == "json" and protocol == "messages":
        fitted = prompt_for_json(fitted)
    return fitted if protocol in ("chat", "responses") else _without_detail(fitted)


def _with_stops_that_fit(fitted: Fitted, protocol: str) -> Fitted:
    """Send the stops that the protocol takes, so that the server stops early where it can."""
    option, stops = OPTIONS["stop"], fitted.request.stop
    room = option.ranges.get(protocol, (0, len(stops)))[1] if protocol in option.paths else 0
    usable = [stop for stop in stops if stop.strip() or protocol != "messages"]
    return with_own_stops(fitted, sent=tuple(usable[: int(room)]))


def _without_detail(fitted: Fitted) -> Fitted:
    def has_detail(part: object) -> bool:
        return isinstance(part, Image) and part.detail not in (None, "auto")

    def plain(attachment: Any) -> Any:
        return replace(attachment, detail=None) if has_detail(attachment) else attachment

    if not any(has_detail(part) for part in parts_of(fitted.request) if isinstance(part, Image)):
        return fitted
    return fitted.changed(
        "detail", messages=[map_attachments(m, plain) for m in fitted.request.messages]
    )
