"""Reading a Gemini request: its options and its tools."""

import math
from typing import Any

from ..._values.checks import freeze
from ..._values.jsontext import Object
from ..._values.origin import AllowedTools
from ..._values.request import Request, Schema, Tool
from ...server._fields import Fields
from ...server._pieces import (
    EFFORTS,
    NO_PARAMETERS,
    check_names,
    refuse_several_answers,
    split_system,
    tool_named,
    with_the_rest,
)
from .._encoder import BUDGETS, JSON, MODES, takes_levels, thinking_config
from .contents import read_contents, read_system
from .spelling import json_schema, respelled

_CHOICES = {mode: choice for choice, mode in MODES.items()}


def read_fields(given: Fields, model: str | None) -> Request:
    body = Fields(respelled(given.raw), given.notes)
    if "generateContentRequest" in body.raw:  # as the route that counts tokens may have it
        body = body.object("generateContentRequest")
    model = model or body.name("model").removeprefix("models/")
    body.skip("model", "stream")
    refuse_several_answers(body)
    system, messages = split_system(read_system(body))
    messages += read_contents(body)
    extra: Object = {}
    tools = _tools(body, extra)
    request = Request(
        model,
        messages,
        system=system,
        tools=tools,
        tool_choice=_tool_choice(body, tools, extra) if tools else None,
        **_options(body.object("generationConfig"), model, extra),
    )
    return with_the_rest(request, body, extra)


def _tools(body: Fields, extra: Object) -> list[Tool]:
    tools: list[Tool] = []
    for entry in body.objects("tools"):
        tools += map(_function, entry.objects("functionDeclarations"))
        entry.note_stored("fileSearch", "retrieval")
        if hosted := entry.rest():
            extra.setdefault("tools", []).append(hosted)
    check_names(body, tools)
    return tools


def _function(fields: Fields) -> Tool:
    name, description = fields.name("name"), fields.get("description", str) or ""
    key, own = "parametersJsonSchema", {}
    if (schema := fields.get(key, dict)) is None and "parameters" in fields.raw:
        key, own = "parameters", {"parameters": fields.raw["parameters"]}
        schema = _older_schema(fields, key)
    schema = NO_PARAMETERS if schema is None else schema
    return fields.build(key, Tool, name, description, schema, opaque=fields.opaque(**own))


def _older_schema(fields: Fields, key: str) -> Any:
    return json_schema(fields.build(key, freeze, "it", fields.need(key, dict)))


def _tool_choice(body: Fields, tools: list[Tool], extra: Object) -> Any:
    config = body.object("toolConfig")
    calling = config.object("functionCallingConfig")
    choice = _CHOICES.get(calling.if_among("mode", [*_CHOICES]))
    names = calling.strings("allowedFunctionNames")
    tool, inner = None, calling.rest("toolConfig.functionCallingConfig.")
    if choice == "required" and len(names) == 1:
        if not (tool := tool_named(names[0], tools)):
            raise calling.fault("allowedFunctionNames", "names a tool that is not among the tools")
    elif names:
        body.notes.allowed_tools = AllowedTools("toolConfig", choice or "auto", names)
        inner["allowedFunctionNames"] = names
    others = config.rest("toolConfig.")
    if inner:
        others["functionCallingConfig"] = inner
    if others:
        extra["toolConfig"] = others
    return tool or choice


def _options(config: Fields, model: str, extra: Object) -> Object:
    refuse_several_answers(config, "candidateCount")
    kept: Object = {}  # what svir's own option says only roughly
    wants_logprobs = config.get("responseLogprobs", bool)
    options = {
        "max_tokens": config.integer("maxOutputTokens", least=1),
        "temperature": config.number("temperature"),
        "top_p": config.number("topP", most=1),
        "stop": config.strings("stopSequences"),
        "seed": config.integer("seed", least=-math.inf),
        "logprobs": (config.integer("logprobs") or 0) if wants_logprobs else None,
        "response_format": _format(config, kept),
        "reasoning_effort": _effort(config, model, kept),
    }
    if others := kept | config.rest("generationConfig."):
        extra["generationConfig"] = others
    return options


def _format(config: Fields, kept: Object) -> Schema | str | None:
    if not config.if_among("responseMimeType", [JSON]):
        if config.raw.get("responseMimeType") not in (None, "", "text/plain"):  # an enum, say
            config.notes.demands.append(config.path("responseMimeType"))
        return None
    key = "responseJsonSchema"
    if (schema := config.get(key, dict)) is None and "responseSchema" in config.raw:
        key = "responseSchema"
        schema, kept[key] = _older_schema(config, key), config.raw[key]
    return "json" if schema is None else config.build(key, Schema, "answer", schema)


def _effort(config: Fields, model: str, kept: Object) -> str | None:
    thinking = config.object("thinkingConfig")
    level = (thinking.get("thinkingLevel", str) or "").lower()
    budget = thinking.integer("thinkingBudget", least=-1)
    effort = level if level in EFFORTS else None
    if not effort and budget is not None and budget >= 0:  # -1 leaves it to the model
        effort = next((name for name, most in BUDGETS.items() if budget <= most), "high")
    if thinking.raw and not effort:
        config.notes.hints.append("generationConfig.thinkingConfig")
    if thinking.raw != (thinking_config(effort, takes_levels(model)) if effort else {}):
        kept["thinkingConfig"] = config.build("thinkingConfig", freeze, "it", thinking.raw)
    return effort
