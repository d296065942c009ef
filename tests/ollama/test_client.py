"""Ollama's own protocol in the client's role, and the check on its Chat Completions endpoint."""

import json

import ollama as sdk
import pytest

from svir_adapters import SyncClient
from svir_adapters.cli import main
from svir_adapters.testing import MockServer, Reply, ScriptedTransport
from svir_core import (
    Completion,
    Document,
    Endpoint,
    Error,
    Image,
    Limits,
    Model,
    Reasoning,
    Request,
    Schema,
    Tool,
    ToolCall,
    ToolResult,
)
from svir_core.ollama import Encoder

from ..recordings import BY_NAME, FOLDER
from ..sockets import response
from ..wire import DONE, OLLAMA_END, WHOLE_ANSWERS, chunk, lines, ollama, read, said, sse

HI = Request("m").user("Hi")
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = Tool("weather", "Get the weather.", CITY)
CALL = ToolCall("c1", "weather", '{"city": "Oslo"}')


def encode(request):
    return json.loads(bytes(Encoder().encode(request)))


def ask(request, *replies, protocol="ollama", **options):
    """Return the answer or the error, and the bodies that were sent."""
    transport = ScriptedTransport(*replies)
    with SyncClient("http://m.test", protocol=protocol, transport=transport, **options) as client:
        try:
            outcome = client.complete(request)
        except Error as error:
            outcome = error
    return outcome, [each.json() for each in transport.requests]


def recorded(name):
    case = BY_NAME[f"ollama-native-{name}"]
    return Reply(body=case.body, status=case.status, headers=case.headers)


def test_a_body_has_the_fields_and_the_types_of_ollamas_sdk():
    image = Image.from_bytes(b"png", media_type="image/png")
    answer = Completion("tool_calls", [Reasoning("Hm.", "reasoning"), CALL])
    options = {"temperature": 0.5, "top_p": 0.9, "seed": 1, "stop": ["x"]}
    request = Request("m", system="Be brief.", tools=[WEATHER], max_tokens=9, logprobs=2, **options)
    request = request.replace(response_format=Schema("s", CITY), reasoning_effort="high")
    request = (
        request.user("Look.", image).assistant(answer).tool_results([ToolResult("c1", "Rain")])
    )
    body = encode(request)
    assert [body.pop(key) for key in ("truncate", "shift")] == [False, False]
    assert body["messages"][2]["tool_calls"][0].pop("id") == body["messages"][3].pop("tool_call_id")
    assert body["options"] == options | {"num_predict": 9}
    assert body["options"].keys() <= sdk.Options.model_fields.keys()
    assert body["messages"][1:] == [
        {"role": "user", "content": "Look.", "images": ["cG5n"]},
        {
            "role": "assistant",
            "content": "",
            "thinking": "Hm.",
            "tool_calls": [{"function": {"name": "weather", "arguments": {"city": "Oslo"}}}],
        },
        {"role": "tool", "content": "Rain", "tool_name": "weather"},
    ]
    del body["messages"][1]["images"]  # the SDK wants objects of its own for them
    typed = body | {"messages": [sdk.Message(**message) for message in body["messages"]]}
    assert sdk._types.ChatRequest(**typed).model_dump(exclude_none=True) == body


@pytest.mark.parametrize(
    ("effort", "think"),
    [("none", False), ("auto", True), ("minimal", "low"), ("xhigh", "high"), ("max", "max")],
)
def test_each_effort_becomes_a_value_of_think(effort, think):
    answer, [body] = ask(HI.replace(reasoning_effort=effort))
    assert body["think"] == think
    assert bool(answer.adjustments) == (effort in ("minimal", "xhigh"))


def test_think_is_left_out_for_a_model_that_refuses_it():
    answer, bodies = ask(HI.replace(reasoning_effort="low"), recorded("no-thinking"), Reply("Hi"))
    assert [body.get("think") for body in bodies] == ["low", None]
    assert answer.adjustments == ("reasoning_effort",)


def test_a_tool_choice_is_kept_or_refused_but_never_dropped():
    request = HI.replace(tools=[WEATHER])
    answer, [body] = ask(request.replace(tool_choice="auto"), adapt=False)
    assert body["tools"] and not answer.adjustments
    answer, [body] = ask(request.replace(tool_choice="none"))
    assert "tools" not in body and answer.adjustments == ("tool_choice",)
    forced = request.replace(tool_choice=WEATHER)
    error, bodies = ask(forced)
    assert (error.kind, bodies) == ("unsupported", []) and 'adapt="all"' in str(error)
    answer, [body] = ask(forced, Reply(calls=[CALL]), adapt="all")
    assert answer.calls and "`weather`" in body["messages"][-1]["content"]
    assert ask(forced, Reply("No."), adapt="all")[0].kind == "invalid_output"


@pytest.mark.parametrize(
    "part", [Image.from_url("https://a.test/a.png"), Document.from_bytes(b"%PDF-", name="a.pdf")]
)
def test_content_that_ollama_cannot_take_is_refused(part):
    assert ask(HI.user(part))[0].kind == "unsupported"


def test_a_document_of_text_and_a_property_of_any_type_are_written_as_ollama_takes_them():
    tool = Tool("f", "", {"type": "object", "properties": {"a": True}})
    body = encode(Request("m", tools=[tool]).user("Read.", Document.from_bytes(b"a", name="a.md")))
    assert body["messages"][0]["content"] == "Read.\n\na"
    assert body["tools"][0]["function"]["parameters"]["properties"] == {"a": {}}


def test_num_ctx_joins_the_requests_options_and_only_ollama_has_it():
    _, [body] = ask(HI.replace(seed=1), num_ctx=8192, extra={"options": {"min_p": 0.1}})
    assert body["options"] == {"seed": 1, "num_ctx": 8192, "min_p": 0.1}
    with pytest.raises(Error, match=r"^config.*Client\.ollama"):
        SyncClient.openai("http://m.test", num_ctx=8192)


@pytest.mark.parametrize("key", ["truncate", "shift"])
def test_no_extra_turns_cutting_back_on(key):
    assert ask(HI.replace(extra={key: True}))[0].kind == "config"
    with pytest.raises(Error, match=r"^config"):
        SyncClient.ollama(extra={key: True})


def test_an_overflow_names_num_ctx_also_inside_a_stream_and_on_the_command_line(capsys):
    for reply in recorded("overflow"), Reply(body=recorded("overflow").body + b"\n"):
        error, bodies = ask(HI, reply)
        assert (error.kind, str(error).count("num_ctx"), len(bodies)) == ("context_overflow", 1, 1)
    with MockServer(recorded("overflow")) as server:
        options = ["--url", server.url, "--model", "m", "--protocol", "ollama", "--num-ctx", "64"]
        assert main(["ask", "Hi", *options]) == 1
    assert "--num-ctx" in capsys.readouterr().err
    assert server.requests[0].json()["options"] == {"num_ctx": 64}


@pytest.mark.parametrize("path", ["", "/", "/v1", "/api", "/api/chat"])
def test_each_usual_form_of_the_url_leads_to_api_chat(path):
    endpoint = Endpoint(f"http://h.test/llm{path}", protocol="ollama")
    assert endpoint.url_for(HI) == "http://h.test/llm/api/chat"


@pytest.mark.parametrize("status_of_ps", [200, 404])
def test_the_list_of_models_has_the_contexts_of_those_that_are_loaded(serve, status_of_ps):
    def handler(peer):
        for name, status in ("tags", 200), ("ps", status_of_ps):
            peer.request()
            assert f"/api/{name} " in peer.server.heads[-1][0]
            peer.send(response(status, (FOLDER / f"model-lists/ollama-{name}.json").read_bytes()))

    with SyncClient.ollama(serve(handler).url) as client:
        models = client.list_models()
    assert len(models) == 3
    assert Model("minilm:latest", context_tokens=512 if status_of_ps == 200 else None) in models


@pytest.mark.parametrize("indent", [None, 2])
def test_a_whole_answer_is_read_in_lenient_mode_only(indent):
    body = json.dumps(WHOLE_ANSWERS["ollama"], indent=indent).encode()
    answer = read(body, protocol="ollama").completion
    assert (answer.reasoning, answer.text, answer.repairs) == ("Hm.", "Hi.", ("whole_answer",))
    assert [call.json() for call in answer.calls] == [{"x": 1}]
    assert read(body, "strict", "ollama").error
    cuts = {read(body[:end], protocol="ollama").result for end in range(0, len(body), 7)}
    assert cuts == {"truncated_stream"}
    assert read(body, protocol="ollama", limits=Limits(event_bytes=99)).result == "response_limit"


@pytest.mark.parametrize(
    ("body", "result"),
    [
        (lines(said("a")), "truncated_stream"),
        (ollama(said("a"))[:-9], "truncated_stream"),
        (ollama(said("a"), b'{"message": oops}\n'), "protocol"),
        (ollama(said("a"), {"error": "the runner has stopped"}), "server"),
        (ollama(said("a"), said(images=[1])), "protocol"),
        (ollama(said("a"), done="yes"), "protocol"),
        (ollama(said("a"), done_reason="bored"), "unsupported"),
        (ollama(said("a"), done_reason="length"), "length"),
        (ollama(said("a"), {"ping": 1}, eval_count=-1), "stop"),
    ],
)
def test_a_stream_ends_as_it_should_and_keeps_its_text(body, result):
    outcome = read(body, protocol="ollama")
    assert (outcome.result, outcome.text) == (result, "a")


def test_another_protocols_answer_is_no_answer():
    assert read(lines(WHOLE_ANSWERS["chat"]), protocol="ollama").result == "unsupported"


def test_tool_calls_without_ids_get_other_ids_on_each_turn():
    event = said(tool_calls=[{"function": {"name": "f", "arguments": {}}}]) | OLLAMA_END
    answers = [read(lines(event | {"created_at": time}), "strict", "ollama") for time in "12"]
    assert len({answer.completion.calls[0].id for answer in answers}) == 2


def test_log_probabilities_are_read():
    answer, _ = ask(HI.replace(logprobs=2), recorded("logprobs"))
    assert "".join(token.token for token in answer.logprobs) == answer.text
    assert {len(token.top) for token in answer.logprobs} == {2}


def test_a_mislabelled_stream_is_still_read_as_it_comes():
    reply = Reply("One two", headers={"content-type": "application/json"}, stall_after=1)
    client = SyncClient.ollama(transport=ScriptedTransport(reply), idle_timeout=5)
    with client, client.stream(HI) as stream:
        assert next(iter(stream)).text == "One"


@pytest.mark.parametrize(
    ("fingerprint", "prompt", "tokens", "is_cut"),
    [
        ("fp_ollama", "word " * 1000, 499, True),
        ("fp_ollama", "word " * 1000, 500, False),
        ("fp_ollama", "word " * 1000, 0, False),
        ("fp_ollama", "- 1 . " * 1000, 9, False),
        ("fp_other", "word " * 1000, 9, False),
    ],
    ids=["cut", "half", "no count", "no letters", "another server"],
)
def test_on_chat_a_cut_prompt_that_shows_is_an_overflow(fingerprint, prompt, tokens, is_cut):
    end = {"system_fingerprint": fingerprint, "choices": []}
    end["usage"] = {"prompt_tokens": tokens, "completion_tokens": 1}
    reply = Reply(body=sse(chunk("stop", content="Ava"), end, DONE))
    outcome, _ = ask(Request("m", system="word " * 9000).user(prompt), reply, protocol="chat")
    assert isinstance(outcome, Error) == is_cut
    if is_cut:
        assert (outcome.kind, outcome.partial.text) == ("context_overflow", "Ava")
        assert "Client.ollama" in str(outcome)


def test_the_answer_says_that_a_strict_tool_was_not_enforced():
    answer, _ = ask(HI.replace(tools=[Tool("weather", "", CITY, strict=True)]))
    assert answer.adjustments == ("strict",)
