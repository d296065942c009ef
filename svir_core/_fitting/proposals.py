"""From a server's refusal to the adjustments that might get the request accepted.

`propose` yields them with the likeliest and least costly first. The first that changes the body is
tried, so a rule may propose more than the request turns out to need.

The messages that are quoted here are from memory. `tests/meaning/refusals.py` has them in full.
"""

import re
from collections.abc import Iterator

from .._encoding.options import EFFORT_LEVELS, LOCAL_PREFERENCES, Option
from .._encoding.rules import REASONING_EFFORT, UNKNOWN, echoes_of, near
from .._http.wording import any_of
from . import roles, signatures, strict
from .changes import MIN_TOKENS, OLDER_LIMIT_NAME
from .fitted import Adapt
from .refusal import Refusal, value_of

_ABOUT_TOOLS = r"\btools?\b|function"
_TOOL_SCHEMA = any_of(
    # "input_schema does not support oneOf, allOf, or anyOf at the top level" (Anthropic)
    r"\b(one|any|all)_?of\b|input_?schema",
    # "Invalid schema for function 'f': object schema missing properties" (OpenAI)
    r"invalid (\w{1,12} )?schema|schema must (be|have)",
    # "tools.function.parameters.type is required and must be "object"" (Moonshot)
    r"\.parameters\b",
    # "tool parameters array type must have items" (Cohere)
    r"\barray\b.{0,30}(must have|missing|requires?|without) .?items",
    # "tool parameter root must be an object type" (xAI)
    r"(parameters?|schema).{0,40}\b(root|top.level|union)|(root|top.level) (\w{1,12} )?schema",
)
# "Proto field is not repeating, cannot start list" (Gemini),
# "cannot unmarshal array into Go struct field .tools.function.parameters.properties.type" (Ollama)
_LIST_OF_TYPES = near(r"\btype\b", r"cannot (start list|unmarshal array)", 200)
# "For 'object' type, 'additionalProperties' must be explicitly set to false" (Anthropic),
# "Invalid schema for function 'f': 'required' is required to be supplied" (OpenAI),
# "The compiled grammar is too large" (Anthropic)
_SCHEMA = r"schema|additionalProperties|\bstrict\b|\bgrammar\b|for .\w{1,12}. type"
# "Thinking mode does not support this tool_choice" (DeepSeek),
# "the forced function calling (mode = ANY) is only supported for ..." (Vertex)
_FORCED_CALL = r"tool[_ ]?choice|forced? (tool|function)|function_?calling_?config"
_JSON_MODE = any_of(
    # "Function calling with a response mime type: 'application/json' is unsupported" (Gemini),
    # "output_config.format: Extra inputs are not permitted" (Bedrock)
    r"response[_ ]?(format|mime|schema|json)|output_(format|config.format)|text\.format",
    # "json mode cannot be combined with tool/function calling" (Groq)
    r"json[_ ](schema|object|mode)|structured output",
)
# The request was accepted, and the model then failed: "Tool choice is required, but model did not
# call a tool", "Failed to generate JSON. ... See 'failed_generation' for more details" (Groq)
MODEL_FAILED = r"failed_generation|but (the )?model (did|called)|tool call validation failed"
# "Expected a value >= 16" (OpenAI), "must be greater than `thinking.budget_tokens`" (Anthropic)
_TOO_SMALL = r">=|at least|minimum|(must|should) be (greater|larger)|higher|budget|too (low|small)"
# For a server that refuses a level and lists no others. Nearly all have these two.
_NEAREST_COMMON_LEVEL = {"minimal": "low", "medium": "high", "xhigh": "high", "max": "high"}

_NUMBER = r"\W{0,2}(\d{1,20}(?:\.\d{1,9})?)"
_LEAST = rf"(?:>=|at least|greater than or equal to|minimum(?: is| of)?){_NUMBER}"
# "Expected a value <= 2" (OpenAI), "range: 0..1" (Anthropic), "valid range ... [0, 2]" (DeepSeek)
_RANGE_START = r"(?:between |[\[(]|range: )\d(?:\.\d)?(?: and|,|\.\.)"
_MOST = rf"(?:<=|at most|less than or equal to|{_RANGE_START}){_NUMBER}"


def propose(refusal: Refusal, adapt: Adapt) -> Iterator[str]:
    if limit := refusal.limit:
        if not limit.is_overflow:
            yield f"max_tokens:{limit.tokens}"
    elif refusal.status == 500:  # llama.cpp's status for an exception in a chat template
        yield from _by_the_protocols_rules(refusal, adapt)
        yield from roles.propose(refusal, adapt)
        if refusal.says(r"reasoning.?effort"):
            yield from _nearest_effort(refusal, adapt)
    elif refusal.error.kind != "context_overflow" and not refusal.says(MODEL_FAILED):
        yield from signatures.propose(refusal)
        # Where the two clash, the caller will miss thinking more than a sampling option.
        if adapt == "all" and refusal.says("thinking"):
            sampling = ("temperature", "top_p", "top_k")
            yield from (each.name for each in refusal.named_options if each.name in sampling)
        yield from _by_the_protocols_rules(refusal, adapt)
        yield from signatures.propose(refusal, signatures.NOT_TAKEN)
        # "max_completion_tokens: Extra inputs are not permitted" (Mistral)
        if refusal.says(near("max_completion_tokens", UNKNOWN, 60)):
            yield OLDER_LIMIT_NAME
        if refusal.status in (400, 422):
            yield from roles.propose(refusal, adapt)
            yield from _for_schemas(refusal, adapt)
        # "No endpoints found that support the provided 'tool_choice' value" is OpenRouter's 404.
        if adapt == "all" and refusal.status in (400, 404, 422):
            yield from _for_demands(refusal)
            yield from _for_preferences(refusal)


def _by_the_protocols_rules(refusal: Refusal, adapt: Adapt) -> Iterator[str]:
    echoes = echoes_of(refusal.request, refusal.protocol)
    rules = (rule for rule in refusal.encoder.format.rules if refusal.status in rule.statuses)
    adjustments = [each for rule in rules for each in rule.adjustments(refusal.message, echoes)]
    if REASONING_EFFORT in adjustments:
        yield from _nearest_effort(refusal, adapt)
    yield from adjustments


def _nearest_effort(refusal: Refusal, adapt: Adapt) -> Iterator[str]:
    """If only the value was refused, use the nearest level that the server may accept."""
    effort = refusal.request.reasoning_effort
    # "To use function tools, use /v1/responses or set reasoning_effort to 'none'" (OpenAI)
    if refusal.says(r"set \W?reasoning.effort\W? to \W?none") and (effort or adapt == "all"):
        yield f"{REASONING_EFFORT}:{effort}>none"
    if effort not in EFFORT_LEVELS:
        return
    tried = refusal.parameters_tried(REASONING_EFFORT)
    refused = {effort, *(each.partition(">")[0] for each in tried)}
    place, middle = EFFORT_LEVELS.index(effort), EFFORT_LEVELS.index("medium")

    def is_named(level: str) -> bool:
        return refusal.says(rf"(?<![\w=-]){level}(?![\w-]| (tokens|retries))")

    def distance(level: str) -> tuple[int, int, int]:
        position = EFFORT_LEVELS.index(level)
        return abs(position - place), abs(position - middle), -position

    # "none" turns thinking off, so it never stands in for a level.
    levels = [level for level in EFFORT_LEVELS[1:] if level not in refused]
    if listed := [*filter(is_named, levels)]:
        yield f"{REASONING_EFFORT}:{effort}>{min(listed, key=distance)}"
    elif is_named(effort) and effort in _NEAREST_COMMON_LEVEL:
        yield f"{REASONING_EFFORT}:{effort}>{_NEAREST_COMMON_LEVEL[effort]}"


def _for_schemas(refusal: Refusal, adapt: Adapt) -> Iterator[str]:
    if refusal.says(_TOOL_SCHEMA):
        yield "tool_schema"
    if refusal.says(_SCHEMA):
        yield "strict"
        if adapt == "all":
            yield "strict_where_possible"
    if refusal.says(near(_ABOUT_TOOLS, f"{_SCHEMA}|parameters", 200) + "|schema conversion"):
        if refusal.says(r"\$(ref|defs)\b"):
            yield "inline_references"
        if refusal.says(_LIST_OF_TYPES):
            yield "single_types"
        # Gemini's chat endpoint refuses `$schema`, OpenAI some values of `format`, and llama.cpp a
        # `pattern` without anchors. The tools of many MCP servers have all three.
        named = (key for key in strict.DESCRIBABLE if refusal.says(_spellings_of(key)))
        if keywords := ",".join(named):
            yield f"tool_keywords:{keywords}"


def _spellings_of(keyword: str) -> str:
    return rf"(?<![\w$]){re.sub('(?=[A-Z])', '_?', re.escape(keyword))}\b"


def _for_demands(refusal: Refusal) -> Iterator[str]:
    """Do in svir what the server will not enforce."""
    if refusal.says(_FORCED_CALL):
        yield "tool_choice"
    is_about_tools = refusal.says(_ABOUT_TOOLS)
    if refusal.says(_SCHEMA) and (is_about_tools or not refusal.says(_JSON_MODE)):
        yield "no_strict"
    if refusal.says(_JSON_MODE) or (refusal.says(_SCHEMA) and not is_about_tools):
        yield "response_format"
    if any(option.name == "stop" for option in refusal.named_options):
        yield "stop"


def _for_preferences(refusal: Refusal) -> Iterator[str]:
    """Bring a preference into range, or else give it up."""
    options = [option for option in refusal.named_options if not option.is_demand]
    for option in options:
        yield from _into_range(option, refusal)
    yield from (option.name for option in options if option.name != "max_tokens")
    if refusal.says(UNKNOWN):
        yield from (name for name in LOCAL_PREFERENCES if name in refusal.named_extras)
    # A limit that was refused as too small must stay, or the answer could be of any length.
    if any(option.name == "max_tokens" for option in options) and not refusal.says(_TOO_SMALL):
        yield "max_tokens"


def _into_range(option: Option, refusal: Refusal) -> Iterator[str]:
    """Propose the nearest value in the range that the message gives, or else the vendor's."""
    value = value_of(option, refusal.request, refusal.protocol)
    if option.is_extra or type(value) not in (int, float):
        return
    least, most = option.ranges.get(refusal.protocol, (value, value))
    if len(refusal.named_options) == 1:  # or the range could be another option's
        least, most = _bound(_LEAST, refusal, least), _bound(_MOST, refusal, most)
    if least <= value <= most:
        return
    if option.name == "max_tokens":  # one that is too large is a `Refusal.limit`
        if value < least:
            yield f"{MIN_TOKENS}:{int(least)}"
    elif option.name == "seed":  # seeds that differ should stay different
        yield f"seed:{value % min(int(most) + 1 if most > 0 else 2**31, 2**31)}"
    elif (nearest := least if value < least else most) <= 1 or option.kind != "fraction":
        yield f"{option.name}:{nearest}"


def _bound(pattern: str, refusal: Refusal, otherwise: float) -> float:
    found = re.search(pattern, refusal.message)
    return float(found[1]) if found else otherwise
