"""Writing a Gemini request: its options and its tools."""

import re
from collections.abc import Mapping
from typing import Any

from .._encoding.context import EncodingContext
from .._encoding.encoder import BaseEncoder, RequestFormat
from .._encoding.options import BUDGETS
from .._encoding.rules import (
    CALL_IDS,
    ECHOED_FIELD_RULES,
    REASONING_EFFORT,
    REQUIRED,
    THINKING_BUDGET,
    UNKNOWN,
    Rule,
    near,
)
from .._encoding.schemas import described, fit, is_common_format, tool_parameters
from .._values.errors import Error
from .._values.jsontext import Object, as_object, present, without
from .._values.request import Request, Schema, Tool
from ._contents import STAND_IN_SIGNATURE, write_history

JSON = "application/json"
MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_KEYWORDS = ("minimum", "maximum", "minItems", "maxItems", "$id", "$anchor", "propertyOrdering")

_RULES = (
    Rule(THINKING_BUDGET, r"thinking.?level"),
    Rule(REASONING_EFFORT, r"thinking|include.?thoughts|\bbudget"),
    Rule(STAND_IN_SIGNATURE, near(r"thought.?signature", REQUIRED)),
    Rule(CALL_IDS, rf"\A(?=.*function.?(call|response))(?=.*\bid\b)(?=.*{UNKNOWN})"),
    *ECHOED_FIELD_RULES,
)


def _write(request: Request, context: EncodingContext) -> Object:
    declarations = [_declaration(tool, context) for tool in request.tools]
    tools: list[Object] = [{"functionDeclarations": declarations}] if declarations else []
    if context.lacks_search_tool(request):
        tools.append({"googleSearch": {}})
    calling = _function_calling(request)
    return {
        **write_history(request, context),
        "tools": tools or None,
        "toolConfig": calling and {"functionCallingConfig": calling},
        "generationConfig": _generation_config(request, context) or None,
    }


def camel_case(key: str) -> str:
    """Return a key in camel case. Google accepts each in `snake_case` too."""
    return re.sub(r"(?<=[a-z])_([a-z])", lambda found: found[1].upper(), key) if "_" in key else key


def _usual_spelling(key: str) -> str:
    key = camel_case(key)
    return "responseJsonSchema" if key in ("responseSchema", "responseFormat") else key


_FORMAT = RequestFormat(
    protocol="gemini",
    write=_write,
    fixed={"stream": None, "n": None},
    rules=_RULES,
    lean=frozenset({REASONING_EFFORT}),
    option_names=(
        r"(?i:max_?output_?tokens|top_?p|stop_?sequences|(response_?)?logprobs|tool_?config)",
        r"(?i:function_?declarations|response_?(json_?schema|mime_?type))",
    ),
    history_key="contents",
    usual_spelling=_usual_spelling,
)


class Encoder(BaseEncoder):
    """Turns requests into Gemini bodies. The model's name is in the URL, and not in them."""

    format = _FORMAT


def _generation_config(request: Request, context: EncodingContext) -> Object:
    extra = as_object(context.extra.get("generationConfig"))
    if extra.get("candidateCount") not in (None, 1):
        raise Error("config", "svir streams one answer; take `candidateCount` out of extra")
    format = request.response_format
    config: Object = {
        **context.options(request),
        "responseLogprobs": None if request.logprobs is None else True,
        "logprobs": request.logprobs or None,
        "responseMimeType": format and JSON,
        "thinkingConfig": _thinking(request, context, as_object(extra.get("thinkingConfig"))),
    }
    if isinstance(format, Schema) and "responseSchema" not in extra:  # its older form
        config["responseJsonSchema"] = described(fit(format, _takes, _reshape), format.description)
    return present(config)


def _thinking(
    request: Request, context: EncodingContext, extra: Mapping[str, Any]
) -> Object | None:
    """Write the effort, unless `extra` has a level or a budget. Gemini refuses both together."""
    effort = None if REASONING_EFFORT in context.adjustments else request.reasoning_effort
    if effort is None or "thinkingLevel" in extra or "thinkingBudget" in extra:
        return None
    takes_levels = not re.search(r"gemini-[12]\.", request.model)
    as_level = takes_levels and THINKING_BUDGET not in context.adjustments
    return without(_thinking_config(effort, as_level), extra)


def _thinking_config(effort: str, as_level: bool) -> Object:
    if effort == "none":
        return {"thinkingBudget": 0}
    if not as_level:
        return {"includeThoughts": True, "thinkingBudget": BUDGETS.get(effort, -1)}
    if effort == "auto":
        return {"includeThoughts": True}
    level = "XHIGH" if effort == "max" else effort.upper()
    return {"includeThoughts": True, "thinkingLevel": level}


def _declaration(tool: Tool, context: EncodingContext) -> Object:
    own, schema = context.own(tool.opaque), fit(tool, _takes, _reshape)
    fields = present({"name": tool.name, "description": tool.description or None})
    if "parameters" not in own:  # the older form of a schema, which excludes the newer
        fields["parametersJsonSchema"] = tool_parameters(schema)
    return context.join(fields, own)


def _function_calling(request: Request) -> Object | None:
    choice = request.tool_choice
    if not request.tools:  # the mode is for functions alone, and is refused without any
        return None
    if isinstance(choice, Tool):
        return {"mode": "ANY", "allowedFunctionNames": [choice.name]}
    if choice in (None, "auto") and any(tool.strict for tool in request.tools):
        return {"mode": "VALIDATED"}
    return {"mode": MODES[choice]} if choice else None


def _takes(keyword: str, value: Any) -> bool:
    return keyword in _KEYWORDS or is_common_format(keyword, value)


def _reshape(schema: Object) -> Object:
    """Gemini has no `const` and no `default`, and takes nothing beside a `$ref`."""
    schema = without(schema, ("default", "$schema"))
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "$ref" in schema and not all(key.startswith("$") for key in schema):
        schema["anyOf"] = [{"$ref": schema.pop("$ref")}]
    return schema
