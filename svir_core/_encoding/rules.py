"""Rules that read a server's refusal, and name an adjustment that only its encoder can make.

Each protocol has a table of these rules. Such an adjustment changes only what svir added to the
request or sent back from an earlier answer. Those that change the request itself are the same on
every protocol, and are in `_fitting`.

An adjustment is a string: its name, and perhaps a colon and a parameter. An *echo* is the opaque
data of an earlier answer's part, which goes back to the server.
"""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .._http.wording import any_of
from .._values.jsontext import without
from .._values.parts import opaque_of
from .._values.request import Request

# The adjustments that the shared code carries out.
REASONING_EFFORT = "reasoning_effort"
THINKING = "thinking"  # leaves out what svir added to turn thinking on and to ask for its text
THINKING_BUDGET = "thinking_budget"  # asks for thinking in the older form
OWN_THINKING = "thinking_form"  # asks for it in svir's form, in place of a caller's
PROMPT_CACHE = "prompt_cache"
CALL_IDS = "call_ids"
ECHOED_FIELD = "echoed_field"

# Those that change how earlier answers and their results are written.
HISTORY_ADJUSTMENTS = frozenset(
    {
        *(CALL_IDS, ECHOED_FIELD, "returned_reasoning", "returned_images", "empty_content"),
        *("required_key", "required_thinking", "required_reasoning", "stand_in_signature"),
    }
)

UNKNOWN = any_of(
    r"unsupported|not supported|unknown|unrecogni[sz]ed|extra|not permitted|deprecated",
    r"unexpected|not allowed|additional propert|cannot find field|no such field",
)
REQUIRED = any_of(
    r"\bmissing|\brequire[sd]?\b|\black(s|ing)?\b|\bneeds? an?\b|\bhas no\b|缺少|缺失",
    r"(must|should) (be (passed|sent|set\b|prov|incl|pres)|have|incl|contain)",
    r"(cannot|must not) be (omitted|absent|null)",
)
_TOO_LONG = r"too long|max\w*.{0,12}length|at most \d|longer than|exceeds?\b.{0,40}(char|length)"
NOT_FOUND = r"not (be )?found|(not|n't) exist|not persisted|(not|n't|unable to) find|no such"

# Fields of an echo that are content, ciphertext or a signature, or that a caller put there.
_NEVER_LEFT_OUT = (
    r"type|role|name|text|content|summary|thinking|refusal|input|arguments|output|result|data"
    r"|(call|tool_use)_id|.*(signature|encrypted|cipher).*|extra_content|cache_control"
)
_LISTS_OF_PARTS = ("content", "summary", "reasoning_details", "citations", "annotations")
_ACTION = "action"  # an object in a hosted tool's item, whose fields differ between servers


@dataclass(frozen=True)
class Rule:
    """If a refusal's message matches `says`, and not `unless`, make the adjustment `name`.

    `fields` finds the fields that the message blames. Each gets an adjustment, `name:field`.
    """

    name: str
    says: str
    fields: Callable[[str, list[Mapping[str, Any]]], Iterable[str]] | None = None
    statuses: Container[int] = (400, 422)
    unless: str | None = None

    def adjustments(self, message: str, echoes: list[Mapping[str, Any]]) -> list[str]:
        if not matches(self.says, message) or (self.unless and matches(self.unless, message)):
            return []
        if not self.fields:
            return [self.name]
        return [f"{self.name}:{field}" for field in self.fields(message, echoes)]


def matches(pattern: str, message: str) -> bool:
    # With ASCII, `\b` also finds a field's name inside Chinese text, which has no spaces.
    return re.search(pattern, message, re.IGNORECASE | re.DOTALL | re.ASCII) is not None


def name_of(adjustment: str) -> str:
    return adjustment.partition(":")[0]


def near(first: str, second: str, distance: int = 120) -> str:
    """Return a pattern for two others in either order."""
    return rf"({first}).{{0,{distance}}}({second})|({second}).{{0,{distance}}}({first})"


def echoes_of(request: Request, protocol: str) -> list[Mapping[str, Any]]:
    """Return the opaque data that this protocol sends back with the request's answers."""
    answers = (message for message in request.messages if message.role == "assistant")
    opaques = (opaque_of(part) for message in answers for part in message.parts)
    return [opaque.data for opaque in opaques if opaque and opaque.protocol == protocol]


def without_fields(echo: Mapping[str, Any], fields: Container[str]) -> dict[str, Any]:
    kept = without(echo, fields)
    for key in _LISTS_OF_PARTS:
        if isinstance(parts := kept.get(key), list):
            kept[key] = [without_fields(p, fields) if isinstance(p, dict) else p for p in parts]
    if isinstance(action := kept.get(_ACTION), dict):
        kept[_ACTION] = without_fields(action, fields)
    return kept


def _fields_of(echo: Mapping[str, Any]) -> Iterator[str]:
    yield from echo
    inner = [echo.get(_ACTION)]
    for key in _LISTS_OF_PARTS:
        if isinstance(parts := echo.get(key), list):
            inner += parts
    for part in inner:
        if isinstance(part, dict):
            yield from _fields_of(part)


def echoed_fields_named(message: str, echoes: list[Mapping[str, Any]]) -> list[str]:
    """Return the echoed fields that a message names in quotes, in a path, or after "field"."""
    before = r"['\"`./]|\]: |\b(?:field|parameter|property|key|argument)s?:? "
    named = re.findall(rf"(?:{before})(\w{{1,64}})\b(?![.\[]\w)", message)
    echoed = {field for echo in echoes for field in _fields_of(echo)}
    return [name for name in named if name in echoed and not re.fullmatch(_NEVER_LEFT_OUT, name)]


def _id_if_one_is_named(message: str, echoes: list[Mapping[str, Any]]) -> list[str]:
    ids = {id for echo in echoes if isinstance(id := echo.get("id"), str)}
    return ["id"] if ids.intersection(re.findall(r"[\w+/=-]+", message)) else []


_ID_OF_A_CALL = any_of(
    r"(call|tool[_ ]?use|\btool)s?(\[\d+\]|\.\d+)?[`'\"]?[_. ]?ids?\b",
    r"\bids? of (an?|the|each) (tool|function)[_ ]call",
)
_WRONG_FORM = rf"{_TOO_LONG}|length|pattern|characters|a-z|alphanumeric|format|duplicate|unique"

CALL_IDS_RULE = Rule(
    CALL_IDS,
    any_of(
        near(_ID_OF_A_CALL, _WRONG_FORM, 500),
        rf"(invalid|malformed).{{0,12}}{_ID_OF_A_CALL}",
        rf"{_ID_OF_A_CALL}\W{{1,3}}(is )?(invalid|malformed|not valid|exceeds|must match)",
    ),
    statuses=(400, 422, 500),  # Mistral's template checks the ids too
)
ECHOED_FIELD_RULES = (
    Rule(ECHOED_FIELD, f"{UNKNOWN}|{_TOO_LONG}|that begins with", echoed_fields_named),
    Rule(
        ECHOED_FIELD,
        rf"{NOT_FOUND}|without its required|\b(unknown|no|duplicate) item|expired",
        _id_if_one_is_named,
        statuses=(400, 404, 422),
    ),
)
