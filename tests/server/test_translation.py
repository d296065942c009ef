"""What a caller's request becomes on another protocol."""

import json
from base64 import b64encode

import pytest

from svir_core import Error

from .forwarding import FOUR, HISTORY, read, send
from .sdk_types import FUNCTIONS, HI, PNG, SMALLEST

MARK = {"cache_control": {"type": "ephemeral"}}
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
YES = {"role": "assistant", "content": "Yes."}
SEARCHES = {
    "responses": {"type": "web_search"},
    "messages": {"type": "web_search_20250305", "name": "web_search"},
    "gemini": {"googleSearch": {}},
}


def translated(front, back, **fields):
    return send(read(front, SMALLEST[front] | fields), back)


def refused_field(front, back, **fields):
    with pytest.raises(Error) as refused:
        translated(front, back, **fields)
    assert refused.value.kind == "unsupported"
    return refused.value.param


def at(body, path):
    for key in path.split("."):
        body = body.get(key) if isinstance(body, dict) else None
    return body


def text(text, **more):
    return {"type": "text", "text": text, **more}


def user(*blocks):
    return {"role": "user", "content": [*blocks]}


@pytest.mark.parametrize(
    ("front", "fields", "back", "path", "value"),
    [
        ("chat", {"top_k": 7}, "gemini", "generationConfig.topK", 7),
        ("gemini", {"generation_config": {"top_k": "7"}}, "messages", "top_k", 7),
        ("gemini", {"generationConfig": {"presencePenalty": -1}}, "chat", "presence_penalty", -1),
        ("chat", {"verbosity": "low"}, "responses", "text.verbosity", "low"),
        ("responses", {"user": "ada"}, "messages", "metadata.user_id", "ada"),
        ("messages", {"metadata": {"user_id": "ada"}}, "chat", "safety_identifier", "ada"),
        ("messages", {"service_tier": "standard_only"}, "responses", "service_tier", "default"),
        ("gemini", {"service_tier": "FLEX"}, "chat", "service_tier", "flex"),
        ("chat", {"metadata": {"team": "red"}}, "gemini", "labels", {"team": "red"}),
        ("chat", {"prompt_cache_key": "k"}, "responses", "prompt_cache_key", "k"),
    ],
)
def test_a_preference_goes_to_its_counterpart(front, fields, back, path, value):
    body, dropped = translated(front, back, **fields)
    assert (at(body, path), dropped) == (value, ())


@pytest.mark.parametrize(
    ("front", "fields", "back", "name"),
    [
        ("messages", {"top_k": 7}, "responses", "top_k"),
        ("messages", {"metadata": {"user_id": "u" * 65}}, "chat", "metadata.user_id"),
        ("chat", {"service_tier": "flex"}, "messages", "service_tier"),
        ("chat", {"metadata": {"Team": "Red Team"}}, "gemini", "metadata"),
        ("chat", {"max_tokens": -1}, "responses", "max_tokens"),
        ("responses", {"text": {"verbosity": "low"}}, "gemini", "text.verbosity"),
    ],
)
def test_a_preference_without_a_counterpart_is_left_out_and_named(front, fields, back, name):
    assert translated(front, back, **fields) == (translated(front, back)[0], (name,))


@pytest.mark.parametrize(
    ("front", "fields", "effort"),
    [
        ("messages", {"thinking": {"type": "enabled", "budget_tokens": 1024}}, "low"),
        ("messages", {"thinking": {"type": "enabled", "budget_tokens": 1025}}, "medium"),
        ("messages", {"thinking": {"type": "enabled", "budget_tokens": 60_000}}, "high"),
        ("messages", {"thinking": {"type": "disabled"}}, "none"),
        ("messages", {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}}, "max"),
        ("messages", {"thinking": {"type": "adaptive"}}, None),
        ("gemini", {"generation_config": {"thinking_config": {"thinking_budget": "0"}}}, "none"),
        ("gemini", {"generationConfig": {"thinkingConfig": {"thinkingBudget": -1}}}, None),
        ("gemini", {"generationConfig": {"thinkingConfig": {"thinkingLevel": "LOW"}}}, "low"),
    ],
)
def test_thinking_becomes_an_effort(front, fields, effort):
    assert translated(front, "chat", **fields)[0].get("reasoning_effort") == effort


def test_an_effort_turns_thinking_on_and_none_turns_it_off():
    def thinking(**fields):
        return at(translated("chat", "messages", **fields)[0], "thinking.type")

    kinds = thinking(reasoning_effort="high"), thinking(reasoning_effort="none"), thinking()
    assert kinds == ("adaptive", "disabled", None)


@pytest.mark.parametrize(
    ("fields", "is_cached"),
    [
        ({"tools": [FUNCTIONS["chat"]]}, True),
        ({"messages": [HI, YES, HI]}, True),
        ({"prompt_cache_key": "k"}, True),
        ({}, False),
    ],
)
def test_a_request_that_will_have_a_next_turn_gets_cache_marks(fields, is_cached):
    assert ("cache_control" in json.dumps(translated("chat", "messages", **fields))) == is_cached


def test_a_callers_own_marks_are_carried_instead_and_only_the_last_four():
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    blocks = [text("a", **MARK), text("b", **hour), *[text("c", **BREAKPOINT)] * 3, text("d")]
    body, _ = translated("chat", "messages", messages=[HI, YES, user(*blocks)])
    expected = [text("a"), text("b", **hour), *[text("c", **MARK)] * 3, text("d")]
    assert body["messages"][-1]["content"] == expected
    assert json.dumps(body).count("cache_control") == 4


def test_a_mark_goes_only_where_its_backend_takes_one():
    said = user(text("a", **BREAKPOINT))
    answer = {"role": "assistant", "content": [text("b", **BREAKPOINT)]}
    body, dropped = translated("chat", "responses", messages=[said, answer, HI])
    assert body["input"][0]["content"] == [text("a", **BREAKPOINT) | {"type": "input_text"}]
    assert "breakpoint" not in json.dumps(body["input"][1:]) and dropped
    body, dropped = translated("messages", "chat", messages=[user(text("a", **MARK))])
    assert (body["messages"], dropped) == ([HI | {"content": "a"}], ("cache_control",))


@pytest.mark.parametrize("front", SEARCHES)
def test_a_search_that_is_the_only_tool_is_carried_or_refused(front):
    for back in SEARCHES.keys() - {front}:
        assert translated(front, back, tools=[SEARCHES[front]])[0]["tools"] == [SEARCHES[back]]
    assert refused_field(front, "chat", tools=[SEARCHES[front]]) == "web_search"


@pytest.mark.parametrize("front", SEARCHES)
def test_a_search_beside_a_function_is_dropped_and_named(front):
    for back in set(FOUR) - {front}:
        body, (name,) = translated(front, back, tools=[SEARCHES[front], FUNCTIONS[front]])
        assert "search" in name.lower() and "search" not in json.dumps(body).lower()


def test_a_forced_search_is_the_only_tool_on_offer_and_keeps_its_domains():
    search = SEARCHES["messages"] | {"allowed_domains": ["a.test"], "max_uses": 3}
    fields = {
        "tools": [FUNCTIONS["messages"], search],
        "tool_choice": {"type": "tool", "name": "web_search"},
    }
    body, dropped = translated("messages", "responses", **fields)
    assert body["tools"] == [{"type": "web_search", "filters": {"allowed_domains": ["a.test"]}}]
    assert (body["tool_choice"], dropped) == ("required", ("web_search.max_uses",))
    assert refused_field("messages", "chat", **fields) == "web_search"


def test_another_hosted_tool_is_refused_if_it_is_forced_or_alone():
    code = {"type": "code_interpreter", "container": {"type": "auto"}}
    both = [code, FUNCTIONS["responses"]]
    assert refused_field("responses", "gemini", tools=[code]) == "tools"
    forced = {"type": "code_interpreter"}
    assert refused_field("responses", "gemini", tools=both, tool_choice=forced) == "tools"
    assert translated("responses", "gemini", tools=both)[1] == ("code_interpreter",)
    assert translated("responses", "gemini", tools=[code], tool_choice="none")[1]


def test_a_request_for_images_is_carried_where_a_model_can_make_them():
    config = {"generation_config": {"response_modalities": [1, "image"]}}
    assert translated("gemini", "chat", **config)[0]["modalities"] == ["text", "image"]
    assert translated("gemini", "responses", **config)[0]["tools"] == [{"type": "image_generation"}]
    assert refused_field("gemini", "messages", **config) == "generationConfig.responseModalities"
    body, dropped = translated(
        "responses", "gemini", tools=[{"type": "image_generation", "size": "auto"}]
    )
    assert at(body, "generationConfig.responseModalities") == ["TEXT", "IMAGE"]
    assert dropped == ("image_generation.size",)


@pytest.mark.parametrize("back", ["messages", "responses", "gemini"])
def test_a_request_for_audio_is_refused_and_one_for_text_is_not(back):
    assert refused_field("chat", back, modalities=["text", "audio"]) == "modalities"
    assert translated("chat", back, modalities=["text"]) == translated("chat", back)


def test_geminis_older_schema_becomes_json_schema_in_any_spelling():
    level = {"type": 3, "format": "enum", "enum": ["1", "2"], "nullable": True}
    tags = {"type": "ARRAY", "items": {"type": "string"}, "max_items": "2"}
    schema = {"type": "OBJECT", "properties": {"my_level": level, "tags": tags}}
    body, _ = translated(
        "gemini",
        "chat",
        tools={"function_declarations": {"name": "f", "parameters": schema}},
        tool_config={"function_calling_config": {"mode": 2}},
    )
    assert body["tool_choice"] == "required"
    assert body["tools"][0]["function"]["parameters"]["properties"] == {
        "my_level": {"anyOf": [{"type": "integer", "enum": [1, 2]}, {"type": "null"}]},
        "tags": {"type": "array", "items": {"type": "string"}, "maxItems": 2},
    }


@pytest.mark.parametrize("back", ["chat", "responses", "gemini"])
def test_a_search_result_and_a_tool_reference_are_read_as_text(back):
    found = {"type": "search_result", "source": "wiki", "title": "Owls", "content": [text("Hoo.")]}
    content = [found, {"type": "tool_reference", "tool_name": "perch"}]
    call = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": content}
    history = [HI, {"role": "assistant", "content": [call]}, user(result)]
    last = json.dumps(translated("messages", back, messages=history)[0][HISTORY[back]][-1])
    assert all(word in last for word in ("wiki", "Owls", "Hoo.", "perch"))
    assert "search_result" not in last
    content.append({"type": "hologram"})
    assert refused_field("messages", back, messages=history) == "messages[2].content[0]"


def test_a_change_of_tools_inside_the_history_is_refused_and_a_change_of_effort_is_named():
    update = {"type": "configuration_update", "reasoning": {"effort": "low"}}
    assert translated("responses", "chat", input=[HI, update])[1] == ("configuration_update",)
    update["tools"] = {"add": [{"definition": FUNCTIONS["responses"]}]}
    assert refused_field("responses", "chat", input=[HI, update]) == "input[1]"


def test_audio_goes_where_a_protocol_has_a_place_for_it():
    data = b64encode(b"RIFF....WAVE").decode()
    audio = {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}
    body, _ = translated("chat", "gemini", messages=[user(audio)])
    assert body["contents"][0]["parts"] == [{"inlineData": {"mimeType": "audio/wav", "data": data}}]
    assert send(read("gemini", body), "chat")[0]["messages"] == [user(audio)]
    with pytest.raises(Error, match="audio/wav"):
        translated("chat", "messages", messages=[user(audio)])


def test_a_file_goes_by_its_content_and_not_by_its_label():
    data = b64encode(b"%PDF-1.7").decode()
    file = {"type": "input_file", "filename": "a.txt", "file_data": f"{data[:4]}\n{data[4:]}"}
    (block,) = translated("responses", "messages", input=[user(file)])[0]["messages"][0]["content"]
    assert block["source"] == {"type": "base64", "media_type": "application/pdf", "data": data}


@pytest.mark.parametrize("front", FOUR)
@pytest.mark.parametrize("back", HISTORY)
def test_an_image_in_an_earlier_answer_reaches_the_model_again(front, back):
    url = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    source = {"type": "base64", "media_type": "image/png", "data": PNG}
    answer = {
        "chat": YES | {"images": [url]},
        "messages": YES | {"content": [{"type": "image", "source": source}]},
        "responses": {"type": "image_generation_call", "id": "ig_1", "result": PNG},
        "gemini": {
            "role": "model",
            "parts": [{"inlineData": {"mimeType": "image/png", "data": PNG}}],
        },
    }[front]
    (asked,) = SMALLEST[front][HISTORY[front]]
    body, _ = translated(front, back, **{HISTORY[front]: [asked, answer, asked]})
    assert json.dumps(body).count(PNG) == 1


def test_a_custom_tool_of_chat_is_a_function_of_one_string_elsewhere():
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "ab+"}}
    call = {"id": "c", "type": "custom", "custom": {"name": "say", "input": "abb"}}
    body, _ = translated(
        "chat",
        "messages",
        tools=[{"type": "custom", "custom": {"name": "say", "format": grammar}}],
        tool_choice={"type": "custom", "custom": {"name": "say"}},
        messages=[
            HI,
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": "Done."},
        ],
    )
    (tool,) = body["tools"]
    assert "ab+" in tool["description"] and [*tool["input_schema"]["properties"]] == ["input"]
    assert body["tool_choice"] == {"type": "tool", "name": "say"}
    assert body["messages"][1]["content"][0]["input"] == {"input": "abb"}
