"""From a server's refusal to the adjustments that might get the request accepted.

`propose` yields them with the likeliest and least costly first. The first that changes the body is
tried, so a rule may propose more than the request turns out to need.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._encoding.encoder import RequestFormat, extra_of
from .._encoding.options import EFFORT_LEVELS, OPTIONS, Option, get_path
from .._encoding.rules import REASONING_EFFORT, UNKNOWN, echoes_of, near
from .._http.wording import any_of
from .._values.errors import Error
from .._values.jsontext import Object
from .._values.request import Request
from .._values.tokens import estimate_tokens
from .changes import signatures_in, signatures_of
from .fitted import Adapt
from .token_limits import MIN_ROOM, Limit, limit_named_in

_SIGNATURE = r"signature|encrypted[ _](content|reasoning)|ciphertext|redacted_thinking"
_BAD_SIGNATURE = any_of(
    # "Invalid `signature` in `thinking` block" (Anthropic), "Corrupted thought signature" (Gemini),
    # "The encrypted content for item rs_1 could not be verified" (OpenAI)
    near(
        _SIGNATURE,
        r"invalid|not valid|corrupt|verif|decrypt|decod|expired|(mis|not )match|malformed",
    ),
    # "`thinking` blocks in the latest assistant message cannot be modified" (Anthropic)
    r"thinking.{0,120}(cannot be modified|different conversation)",
)

_ROLE = r"\W?(user|assistant|tool|system|model)\W?"
# For each change in `roles`, the refusals that ask for just that one.
_ROLE_ORDERS = {
    # "An assistant message with 'tool_calls' must be followed by tool messages" (OpenAI),
    # "`tool_use` ids were found without `tool_result` blocks immediately after" (Anthropic)
    "results": r"must be followed by tool|without .?tool_result"
    r"|no tool (output|call) found"
    r"|unexpected .?tool_use_id|response to a prece+ding|number of function (calls and )?response"
    r"|function response turn comes"
    r"|tool (result|message|response)s?.{0,40}(immediately|preced|must follow)",
    # "System message must be at the beginning" (Qwen's template), "Unexpected role 'system'"
    "system": near(
        r"\b(system|developer)\b",
        r"beginning|\bfirst\b|\bstart\b|\b(only|most|than) one\b|multiple|single|position"
        r"|unexpected role|after role",
        60,
    ),
    # "Unexpected role 'user' after role 'tool'" (Mistral)
    "after_results": r"\buser\b.{0,40}\b(after|follow\w*)\b.{0,30}\btool"
    r"|\btool\b.{0,40}followed by.{0,20}\b(assistant|user)",
    # "first message must use the "user" role" (Anthropic on Bedrock)
    "user_first": near(r"\b(first|start|begin)\w*\b", r"\buser\b", 40)
    + r"|no user (query|message)",
    # "System role not supported" (Gemma's template), "Developer instruction is not enabled"
    "no_system": near(
        r"\b(system|developer)\W? (role|message|prompt|instruction)"
        r"|role\W{1,3}(system|developer)",
        r"not (support|enabled|allowed)|unsupported",
        40,
    ),
}
# "Conversation roles must alternate user/assistant/user/assistant/..." (Mistral's and Gemma's)
_ANY_ROLE_ORDER = any_of(
    r"\balternat(e|es|ing)\b",
    r"(consecutive|successive|adjacent|in a row).{0,40}\b(messages?|roles?|turns?)\b",
    rf"{_ROLE} (messages?|turns?) in a row",
    r"(message|role)s?[ _](order|sequence)|order of (the )?(roles|messages)",
    rf"unexpected role|role {_ROLE} after",
)
_USUAL_ROLE_ORDERS = ("system", "alternate", "after_results", "user_first")

# "input_schema does not support oneOf, allOf, or anyOf at the top level" (Anthropic),
# "schema must be a JSON Schema of 'type: "object"'" (OpenAI, DeepSeek)
_ROOT_UNION = r"\b(one|any|all)_?of\b|top.level|\broot\b|schema must (be|have)|\bunion"
# "For 'object' type, 'additionalProperties' must be false" (Anthropic),
# "Invalid schema for function 'f': 'required' is required to be supplied" (OpenAI)
_SCHEMA = r"schema|additionalProperties|\bstrict\b|\bgrammar\b|for .\w+. type"
# "Thinking mode does not support this tool_choice" (DeepSeek)
_FORCED_CALL = (
    r"tool[_ ]?choice|forced? (tool|function)|function_?calling_?config|mode.{0,10}\bany\b"
)
# "Function calling with a response mime type: 'application/json' is unsupported" (Gemini)
_JSON_MODE = any_of(
    r"response[_ ]?(format|mime|schema|json)|output_(format|config.format)|text\.format",
    r"json[_ ](schema|object|mode)|structured output",
)


@dataclass
class Refusal:
    """A failed attempt. `request` is as it was sent, and `body` is its JSON."""

    error: Error
    request: Request
    body: Object
    format: RequestFormat

    @cached_property
    def message(self) -> str:
        return f"{self.error.param or ''} {self.error.server_message or ''}"

    def says(self, pattern: str) -> bool:
        return re.search(pattern, self.message, re.IGNORECASE | re.DOTALL) is not None

    @cached_property
    def limit(self) -> Limit | None:
        """The lower limit on tokens that the server names, if it does."""
        if not (asked := self.request.max_tokens):
            return None
        return limit_named_in(self.message, asked, estimate_tokens(self.request, high=True))

    @cached_property
    def named_options(self) -> list[Option]:
        """The options that the request sets and the message names, the least important first."""
        protocol = self.format.protocol
        return [
            option
            for option in reversed(OPTIONS.values())
            if value_of(option, self.request, protocol) is not None
            and self.says(_names_of(option, protocol))
        ]


def value_of(option: Option, request: Request, protocol: str) -> Any:
    """Return the request's value for an option, or None if it has none."""
    if not option.is_extra:
        return None if (value := getattr(request, option.name)) == () else value
    paths = filter(None, (option.paths.get(protocol), option.also_read.get(protocol)))
    values = (get_path(extra_of(request, protocol), path) for path in paths)
    return next((value for value in values if value is not None), None)


def _names_of(option: Option, protocol: str) -> str:
    """Servers name a field in `snake_case` or in `camelCase`, whichever it was sent in."""
    if option.name == "max_tokens":
        return r"\bmax_?(output_?|completion_?)?tokens\b"
    paths = option.name, option.paths.get(protocol), option.also_read.get(protocol)
    keys = {path.rpartition(".")[2] for path in paths if path}
    words = (re.sub(r"_|(?<=[a-z])(?=[A-Z])", "[_ -]?", key) for key in keys)
    return rf"\b{any_of(*words)}\b"


def propose(refusal: Refusal, adapt: Adapt, has_ceiling: bool) -> Iterator[str]:
    """`has_ceiling` says that `max_tokens` is an operator's, so that it may only be lowered."""
    error, request = refusal.error, refusal.request
    is_refusal = error.kind == "invalid_request"
    if (is_refusal or error.kind == "context_overflow") and (limit := refusal.limit):
        if not limit.is_room or limit.tokens >= MIN_ROOM:
            yield f"max_tokens:{limit.tokens}"
        return
    if error.status == 500:  # as llama.cpp reports an exception in a chat template
        yield from _role_orders(refusal, adapt)
    if not is_refusal:
        return
    if refusal.says(_BAD_SIGNATURE) and not refusal.says(r"\bmissing\b"):
        yield from _signatures(refusal)
    echoes = echoes_of(request, refusal.format.protocol)
    for rule in refusal.format.rules:
        for adjustment in (
            rule.adjustments(refusal.message, echoes) if error.status in rule.statuses else ()
        ):
            if adjustment == REASONING_EFFORT:
                yield from _nearest_effort(refusal)
            yield adjustment
    if error.status not in (400, 422):
        return
    yield from _role_orders(refusal, adapt)
    if refusal.says(_ROOT_UNION) or refusal.says(r"invalid schema|parameters\b|input_schema"):
        yield "tool_schema"
    if refusal.says(_SCHEMA):
        yield "strict"
    if adapt == "all":
        yield from _give_way(refusal, has_ceiling)


def _signatures(refusal: Refusal) -> Iterator[str]:
    """Leave out only the reasoning that the message points at, if it points at any."""
    history = refusal.body[refusal.format.history_key]
    named: list[Any] = [
        item for item in history if (id := item.get("id")) and str(id) in refusal.message
    ]
    if place := re.search(
        r"\b(?:messages|input|contents)[.\[](\d{1,6})(?:\]?\.\w+[.\[](\d{1,6}))?", refusal.message
    ):
        for item in history[int(place[1]) :][:1]:
            blocks = item.get("content") or item.get("parts")
            named += (
                blocks[int(place[2]) :][:1] if place[2] and isinstance(blocks, list) else [item]
            )
    for digests in signatures_in(named), signatures_of(refusal.request):
        yield f"signature:{','.join(sorted(digests))}"


def _nearest_effort(refusal: Refusal) -> Iterator[str]:
    """If only the value was refused, use the nearest level that the server lists."""
    effort = refusal.request.reasoning_effort
    listed = [level for level in EFFORT_LEVELS if refusal.says(rf"(?<![\w-]){level}(?![\w-])")]
    if effort not in EFFORT_LEVELS or not listed:
        return
    place, middle = EFFORT_LEVELS.index(effort), EFFORT_LEVELS.index("medium")
    # To turn thinking off is not near to any level.
    if others := [
        n for n, level in enumerate(EFFORT_LEVELS) if level in listed and n not in (0, place)
    ]:
        nearest = min(others, key=lambda n: (abs(n - place), -n))
    elif listed == [effort] and place != middle:
        nearest = place + (1 if place < middle else -1)
    else:
        return
    yield f"{REASONING_EFFORT}:{effort}>{EFFORT_LEVELS[nearest]}"


def _role_orders(refusal: Refusal, adapt: Adapt) -> Iterator[str]:
    changes = [change for change, pattern in _ROLE_ORDERS.items() if refusal.says(pattern)]
    if "results" in changes and adapt == "all":
        changes.insert(1, "all_results")
    if refusal.says(_ANY_ROLE_ORDER):
        changes += _USUAL_ROLE_ORDERS
    return (f"role_order:{change}" for change in changes)


def _give_way(refusal: Refusal, has_ceiling: bool) -> Iterator[str]:
    """With `adapt="all"`: do a demand in svir, or bring a preference into range or give it up."""
    if refusal.says(_FORCED_CALL):
        yield "tool_choice"
    if refusal.says(_SCHEMA) and not refusal.says(_JSON_MODE):
        yield "no_strict"
    if refusal.says(_JSON_MODE) or (
        refusal.says(_SCHEMA) and not refusal.says(r"\btools?\b|function")
    ):
        yield "response_format"
    options = [
        option for option in refusal.named_options if option.name != "max_tokens" or not has_ceiling
    ]
    for option in options:
        if (value := _in_range(option, refusal)) is not None:
            yield f"{option.name}:{value}"
    for option in options:
        # Without a limit that is merely too large or too small, the answer could be of any length.
        is_kept = option.name == "max_tokens" and (
            not refusal.says(UNKNOWN) or refusal.format.protocol == "messages"
        )
        if option.name == "stop" or not (option.is_demand or is_kept):
            yield option.name


def _in_range(option: Option, refusal: Refusal) -> float | None:
    """Return the nearest value in the range that the message or the vendor gives, if another."""
    value = value_of(option, refusal.request, refusal.format.protocol)
    if option.is_extra or type(value) not in (int, float):
        return None
    least, most = option.ranges.get(refusal.format.protocol, (value, value))
    number = r"\W{0,2}(\d{1,9}(?:\.\d{1,9})?)"
    if found := re.search(
        rf"(?:>=|at least|greater than or equal to|minimum(?: is| of)?){number}", refusal.message
    ):
        least = float(found[1])
    if found := re.search(
        rf"(?:<=|at most|less than or equal to|(?:between |\[)\d[\d.]*(?: and|,)){number}",
        refusal.message,
    ):
        most = float(found[1])
    if option.name == "seed" and not least <= value <= most:
        return int(value % (most + 1))  # seeds that differ should stay different
    nearest: float = (
        max(value, least) if option.name == "max_tokens" else min(max(value, least), most)
    )
    return None if nearest == value else int(nearest) if option.kind == "count" else nearest
