"""Reading a Gemini request: its options and its tools."""

from typing import Any

from ..._encoding.options import effort_for_budget
from ..._values.checks import freeze
from ..._values.jsontext import Object, get_path
from ..._values.origin import AllowedTools
from ..._values.request import Request, Schema, Tool
from ...server._fields import Fields
from ...server._pieces import (
    EFFORTS,
    NO_PARAMETERS,
    check_names,
    read_options,
    refuse_several_answers,
    split_system,
    tool_named,
    with_the_rest,
)
from .._encoder import JSON, MODES, camel_case
from .contents import read_contents, read_system
from .spelling import as_list, json_schema, respelled, with_plain_types

_WRAPPER = "generateContentRequest"
_CHOICES = {mode: choice for choice, mode in MODES.items()}


def read_fields(given: Fields, model: str | None) -> Request:
    given.notes.spell_key = camel_case
    body, as_sent = Fields(respelled(given.raw), given.notes), given.raw
    if _WRAPPER in body.raw:  # a `countTokens` request may wrap the request that it counts
        body = body.object(_WRAPPER)
        as_sent = next(v for k, v in as_sent.items() if camel_case(k) == _WRAPPER and v is not None)
        body.notes.unwrapped = as_sent
    model = model or body.name("model").removeprefix("models/")
    body.skip("model", "stream")
    refuse_several_answers(body)
    system, messages = split_system(read_system(body))
    messages += read_contents(body, as_list(as_sent.get("contents")))
    extra: Object = {}
    tools = _tools(body, extra)
    request = Request(
        model,
        messages,
        system=system,
        tools=tools,
        tool_choice=_tool_choice(body, tools, extra) if tools else None,
        **_options(body.object("generationConfig"), extra),
    )
    return with_the_rest(request, body, extra)


def _tools(body: Fields, extra: Object) -> list[Tool]:
    strict = get_path(body.raw, "toolConfig.functionCallingConfig.mode") == "VALIDATED"
    tools: list[Tool] = []
    for entry in body.objects("tools"):
        tools += (_function(each, strict) for each in entry.objects("functionDeclarations"))
        if hosted := entry.leftover():
            extra.setdefault("tools", []).append(hosted)
    check_names(body, tools)
    return tools


def _function(fields: Fields, strict: bool) -> Tool:
    name, description = fields.name("name"), fields.get("description", str) or ""
    key, schema = _schema(fields, "parametersJsonSchema", "parameters")
    schema = NO_PARAMETERS if schema is None else schema
    return fields.build(key, Tool, name, description, schema, strict=strict, opaque=fields.opaque())


def _schema(fields: Fields, key: str, older_key: str) -> tuple[str, Any]:
    """Take a schema in either of Google's two forms, and return its key and its JSON Schema."""
    newer, older = fields.get(key, dict), fields.get(older_key, dict)
    if newer is not None:
        return key, with_plain_types(fields.build(key, freeze, "it", newer))
    return older_key, older and json_schema(fields.build(older_key, freeze, "it", older))


def _tool_choice(body: Fields, tools: list[Tool], extra: Object) -> Any:
    config = body.object("toolConfig")
    calling = config.object("functionCallingConfig")
    choice = _CHOICES.get(calling.if_among("mode", [*_CHOICES, "VALIDATED"]))
    names = calling.strings("allowedFunctionNames")
    tool, inner = None, calling.leftover()
    if choice == "required" and len(names) == 1:
        if not (tool := tool_named(names[0], tools)):
            raise calling.fault("allowedFunctionNames", "names a tool that is not among the tools")
    elif names:
        body.notes.allowed_tools = AllowedTools("toolConfig", choice or "auto", names)
        inner["allowedFunctionNames"] = names
    others = config.leftover()
    if inner:
        others["functionCallingConfig"] = inner
    if others:
        extra["toolConfig"] = others
    return tool or choice


def _options(config: Fields, extra: Object) -> Object:
    refuse_several_answers(config, "candidateCount")
    wants_logprobs = config.get("responseLogprobs", bool)
    options = read_options(config) | {
        "logprobs": (config.integer("logprobs") or 0) if wants_logprobs else None,
        "response_format": _format(config),
        "reasoning_effort": _effort(config),
    }
    if others := config.leftover():
        extra["generationConfig"] = others
    return options


def _format(config: Fields) -> Schema | str | None:
    """Read the answer's format. Gemini always enforces a schema, so it is read as strict."""
    match config.raw.get("responseFormat"):
        case [{"text": {"mimeType": "APPLICATION_JSON" | "application/json"}, **more}] if not more:
            holder = config.objects("responseFormat")[0].object("text")
            key, schema = _schema(holder, "schema", "schema")
        case [_, *_]:
            config.notes.demands.append(config.path("responseFormat"))
            return None
        case _ if config.if_among("responseMimeType", [JSON]):
            holder = config
            key, schema = _schema(config, "responseJsonSchema", "responseSchema")
        case _:
            if config.raw.get("responseMimeType") not in (None, "", "text/plain"):  # an enum, say
                config.notes.demands.append(config.path("responseMimeType"))
            return None
    return "json" if schema is None else holder.build(key, Schema, "answer", schema, strict=True)


def _effort(config: Fields) -> str | None:
    """Read the thinking as an effort. A form that svir does not know stays among the rest."""
    thinking = Fields(config.raw.get("thinkingConfig", {}), config.notes, config, "thinkingConfig")
    level = str(thinking.take("thinkingLevel")).lower() if "thinkingLevel" in thinking.raw else ""
    budget = thinking.integer("thinkingBudget", least=-1)
    if level in EFFORTS:
        effort = level
    elif budget is not None:
        effort = effort_for_budget(budget)
    elif thinking.get("includeThoughts", bool):
        effort = "auto"
    else:
        return None
    config.skip("thinkingConfig")
    thinking.skip("includeThoughts")
    thinking.rest(f"{thinking.path()}.")
    return effort
