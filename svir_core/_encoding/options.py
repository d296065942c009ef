"""The one table of a request's options: what each protocol calls them, and how much they matter.

An option is a *demand* or a *preference*. A demand decides what the answer is, so it is carried,
done by svir, or refused, and never dropped. A preference only tunes the answer, so where a
protocol or a server lacks it, the client's `adapt` decides.

The encoders, the readers of requests, the gateway's translation and the adjustments after a refusal
all go by this table. An option that is a plain value at a path needs nothing but its row.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["count", "integer", "number", "fraction", "strings"]


@dataclass(frozen=True)
class Option:
    """One row of the table.

    name: the option's field in `Request`. If `is_extra`, it has none, and a caller's value waits in
        `extra_for` until it is translated.
    paths: where each protocol has it, with dots between nested keys. One that is absent lacks it.
    kind: for a field of `Request` that is written and read just as it is, the type of its value.
        Without one, each protocol's own code writes and reads it.
    also_read: further places where callers send it, but where servers cannot be relied on to
        accept it.
    ranges: the least and the most that a protocol's vendor accepts. For a list or a string, that
        is its length.
    values: how a protocol spells each value, where the spellings differ. It lacks any other value.
    neutral: the value that is the same as leaving the option out.
    is_label: its value differs from request to request, and has no bearing on the answer.
    """

    name: str
    paths: Mapping[str, str]
    kind: Kind | None = None
    is_demand: bool = False
    is_extra: bool = False
    also_read: Mapping[str, str] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    values: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    neutral: object = None
    is_label: bool = False

    def key(self, protocol: str) -> str:
        """Return the last step of its path, which is how a server's error message names it."""
        return self.paths[protocol].rpartition(".")[2]

    def places(self, protocol: str) -> list[str]:
        """Return every path at which a body of this protocol may have it."""
        return [at[protocol] for at in (self.paths, self.also_read) if protocol in at]


def _at(**paths: str) -> dict[str, str]:
    """Return an option's path on each protocol. Three keywords are abbreviations.

    `openai` stands for both of OpenAI's protocols. `config` is a key in Gemini's
    `generationConfig`, and `options` is one in Ollama's `options`.
    """
    if shared := paths.pop("openai", None):
        paths = {"chat": shared, "responses": shared, **paths}
    if key := paths.pop("config", None):
        paths["gemini"] = f"generationConfig.{key}"
    if key := paths.pop("options", None):
        paths["ollama"] = f"options.{key}"
    return paths


_OPENAI_TIERS = {tier: tier for tier in ("auto", "default", "flex", "scale", "priority")}

_ROWS = (
    Option(
        "max_tokens",
        # Not chat's newer `max_completion_tokens`, which Ollama ignores.
        _at(
            chat="max_tokens",
            responses="max_output_tokens",
            messages="max_tokens",
            config="maxOutputTokens",
            options="num_predict",
        ),
        "count",
        ranges={"responses": (16, math.inf)},
    ),
    Option(
        "temperature",
        _at(
            openai="temperature",
            messages="temperature",
            config="temperature",
            options="temperature",
        ),
        "number",
        ranges={"chat": (0, 2), "responses": (0, 2), "messages": (0, 1), "gemini": (0, 2)},
    ),
    Option(
        "top_p", _at(openai="top_p", messages="top_p", config="topP", options="top_p"), "fraction"
    ),
    Option(
        "stop",
        _at(chat="stop", messages="stop_sequences", config="stopSequences", options="stop"),
        "strings",
        is_demand=True,
        ranges={"chat": (0, 4), "gemini": (0, 5)},
    ),
    Option(
        "seed",
        _at(chat="seed", config="seed", options="seed"),
        "integer",
        ranges={"gemini": (-(2**31), 2**31 - 1)},
    ),
    Option(
        "tools",
        _at(openai="tools", messages="tools", gemini="tools", ollama="tools"),
        is_demand=True,
    ),
    Option(
        "tool_choice",
        _at(openai="tool_choice", messages="tool_choice", gemini="toolConfig"),
        is_demand=True,
        neutral="auto",
    ),
    Option(
        "parallel_tool_calls",
        _at(openai="parallel_tool_calls", messages="tool_choice.disable_parallel_tool_use"),
        neutral=True,
    ),
    Option(
        "response_format",
        _at(
            chat="response_format",
            responses="text.format",
            messages="output_config.format",
            config="responseJsonSchema",
            ollama="format",
        ),
        is_demand=True,
    ),
    Option(
        "logprobs",
        _at(
            chat="logprobs", responses="top_logprobs", config="responseLogprobs", ollama="logprobs"
        ),
        is_demand=True,
    ),
    Option(
        "web_search",
        _at(responses="tools", messages="tools", gemini="tools"),
        is_demand=True,
        neutral=False,
    ),
    Option(
        "reasoning_effort",
        _at(
            chat="reasoning_effort",
            responses="reasoning.effort",
            messages="output_config.effort",
            config="thinkingConfig",
            ollama="think",
        ),
    ),
    Option(
        "top_k",
        _at(messages="top_k", config="topK", options="top_k"),
        is_extra=True,
        also_read={"chat": "top_k"},
    ),
    Option(
        "presence_penalty",
        _at(chat="presence_penalty", config="presencePenalty", options="presence_penalty"),
        is_extra=True,
        also_read={"responses": "presence_penalty"},
        neutral=0,
    ),
    Option(
        "frequency_penalty",
        _at(chat="frequency_penalty", config="frequencyPenalty", options="frequency_penalty"),
        is_extra=True,
        also_read={"responses": "frequency_penalty"},
        neutral=0,
    ),
    Option("logit_bias", _at(chat="logit_bias"), is_extra=True, neutral={}),
    Option(
        "verbosity",
        _at(chat="verbosity", responses="text.verbosity"),
        is_extra=True,
        neutral="medium",
    ),
    Option(
        "service_tier",
        _at(openai="service_tier", messages="service_tier", gemini="serviceTier"),
        is_extra=True,
        values={
            "chat": _OPENAI_TIERS,
            "responses": _OPENAI_TIERS,
            "messages": {"auto": "auto", "default": "standard_only"},
            "gemini": {"default": "standard", "flex": "flex", "priority": "priority"},
        },
        neutral="auto",
    ),
    Option(
        "safety_identifier",
        _at(openai="safety_identifier", messages="metadata.user_id"),
        is_extra=True,
        also_read=_at(openai="user"),
        ranges={"chat": (1, 64), "responses": (1, 64), "messages": (1, 256)},
        is_label=True,
    ),
    Option(
        "metadata",
        _at(openai="metadata", gemini="labels"),
        is_extra=True,
        neutral={},
        is_label=True,
    ),
    Option("prompt_cache_key", _at(openai="prompt_cache_key"), is_extra=True, is_label=True),
    Option("prompt_cache_options", _at(openai="prompt_cache_options"), is_extra=True),
    Option("prompt_cache_retention", _at(openai="prompt_cache_retention"), is_extra=True),
)
OPTIONS = {option.name: option for option in _ROWS}

# Fields that shape the answer on one protocol, and that no other has. They are demands.
UNTRANSLATABLE = frozenset(
    {
        *("audio", "generationConfig.speechConfig", "continuationToken"),
        *("grammar", "json_schema", "structured_outputs", "regex", "ebnf", "stop_token_ids"),
        *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "prompt_logprobs"),
    }
)

# Preferences that only some chat servers know. They have no counterpart, and so no row.
LOCAL_PREFERENCES = ("min_p", "typical_p", "repetition_penalty", "repeat_penalty", "store")

EFFORT_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# The efforts that a protocol lacks, each with the nearest that it has.
NEAREST_EFFORTS = {"messages": {"minimal": "low"}, "ollama": {"minimal": "low", "xhigh": "high"}}
# The thinking budget that each effort stands for. Every Gemini model that thinks accepts these.
BUDGETS = dict(zip(EFFORT_LEVELS, (0, 512, 1024, 8192, 24576, 24576, 24576), strict=True))


def effort_for_budget(tokens: int) -> str:
    """Return the lowest effort that has this budget. A negative one leaves it to the model."""
    fitting = (effort for effort, budget in BUDGETS.items() if tokens <= budget)
    return "auto" if tokens < 0 else next(fitting, "high")


@cache
def plain_options(protocol: str) -> list[tuple[str, Option]]:
    """Return the options that are plain values on this protocol, each paired with its key."""
    return [(each.key(protocol), each) for each in _ROWS if each.kind and protocol in each.paths]
