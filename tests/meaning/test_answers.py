"""An answer is checked against its request, and svir does itself what the server will not."""

import json
import random

import pytest

from svir_adapters import Client
from svir_adapters.layers import Cache, Retry
from svir_adapters.testing import MockServer, Reply
from svir_core import Completed, PartCompleted, ReasoningDelta, TextDelta, ToolCall, ToolCallDelta

from .. import wire
from ..recordings import PROTOCOLS
from .servers import CALL, HI, WEATHER, Backend

pytestmark = pytest.mark.anyio

TOOLS = HI.replace(tools=[WEATHER])
OTHER_CALL = ToolCall("call_2", "other", "{}")
# Chat Completions takes four stops, so svir must look for the others.
STOPS = ["1", "2", "3", "4", "END", "<<END>>", "\n\n"]


def answering(protocol, *replies, **options):
    waiting = [*replies]
    return Backend(protocol, lambda body: waiting.pop(0) if waiting[1:] else waiting[0], **options)


class Pieces:
    """A transport, and its response, which comes in exactly these reads."""

    status, headers = 200, (("content-type", "text/event-stream"),)

    def __init__(self, pieces):
        self.pieces = iter(pieces)

    async def send(self, request):
        return self

    async def read(self):
        return next(self.pieces, b"")

    async def aclose(self):
        pass


async def events_of(protocol, request, pieces):
    client = Client("http://models.test", protocol=protocol, transport=Pieces(pieces), adapt="all")
    async with client, client.stream(request, parts=True) as stream:
        *events, last = [event async for event in stream]
    assert isinstance(last, Completed)
    answer = last.completion
    assert "".join(e.text for e in events if isinstance(e, TextDelta)) == answer.text
    assert "".join(e.text for e in events if isinstance(e, ReasoningDelta)) == answer.reasoning
    announced = [event.part for event in events if isinstance(event, PartCompleted)]
    assert announced == [part for part in answer.parts if not isinstance(part, ToolCall)]
    assert bool(answer.calls) == any(isinstance(event, ToolCallDelta) for event in events)
    return answer


def cut(sequence, rng):
    ends = sorted(rng.sample(range(1, len(sequence)), rng.randrange(min(len(sequence), 12))))
    return [sequence[a:b] for a, b in zip([0, *ends], [*ends, None], strict=True)]


def stream_of(protocol, texts, has_call):
    """Reasoning, then the text in these deltas, and then perhaps a tool call."""
    if protocol == "chat":
        calls = [wire.piece(0, "c", "weather", "{}")] * has_call
        return wire.chat(wire.chunk(reasoning_content="END?"), *map(wire.text, texts), *calls)
    if protocol == "gemini":
        calls = [wire.candidate({"functionCall": {"name": "weather", "args": {}}})] * has_call
        thought = wire.candidate({"text": "END?", "thought": True})
        return wire.gemini(thought, *map(wire.candidate, texts), *calls)
    thinking = {"type": "thinking_delta", "thinking": "END?"}
    deltas = ({"type": "text_delta", "text": text} for text in texts)
    call = wire.block(2, {"type": "tool_use", "id": "c", "name": "weather", "input": {}})
    return wire.messages(
        wire.block(0, {"type": "thinking", "thinking": "", "signature": "s"}, thinking),
        wire.block(1, {"type": "text", "text": ""}, *deltas),
        *[call] * has_call,
    )


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    ("choice", "reply"),
    [
        ("required", Reply("It rains.")),
        (WEATHER, Reply("It rains.")),
        (WEATHER, Reply("It rains.", calls=[OTHER_CALL])),
        ("none", Reply("It rains.", calls=[CALL])),
    ],
)
async def test_an_answer_that_breaks_tool_choice_is_a_retryable_error(protocol, choice, reply):
    error = await answering(protocol, reply, adapt="all").fail(TOOLS.replace(tool_choice=choice))
    assert (error.kind, error.retryable, error.partial.text) == (
        "invalid_output",
        True,
        "It rains.",
    )
    assert [call.name for call in error.partial.cut_calls] == [call.name for call in reply.calls]
    assert error.partial.usage


async def test_an_answer_that_was_cut_or_used_a_hosted_tool_does_not_break_tool_choice():
    request = TOOLS.replace(tool_choice="required")
    assert (await answering("chat", Reply("It", finish="length")).ask(request)).finish == "length"
    search = wire.block(
        0, {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    )
    backend = answering("messages", Reply(body=wire.messages(search)))
    assert (await backend.ask(request.replace(web_search=True))).finish == "stop"


async def test_a_broken_tool_choice_is_retried_and_is_not_cached(tmp_path):
    layers = [Cache(tmp_path / "cache.db"), Retry.transient(1)]
    backend = answering(
        "chat", Reply("No.", headers={"retry-after": "0"}), Reply(calls=[CALL]), layers=layers
    )
    async with backend.client:
        for attempts in 2, 0:
            assert (await backend.ask(TOOLS.replace(tool_choice="required"))).calls == (CALL,)
            assert len(backend.sent) == attempts


async def test_text_without_logprobs_is_unsupported_and_is_neither_retried_nor_cached(tmp_path):
    layers = [Cache(tmp_path / "cache.db"), Retry.transient(1)]
    backend = answering("chat", Reply("It rains."), layers=layers)
    async with backend.client:
        for _ in range(2):
            error = await backend.fail(HI.replace(logprobs=0))
            assert (error.kind, error.partial.text, len(backend.sent)) == (
                "unsupported",
                "It rains.",
                1,
            )
    assert (await answering("chat", Reply(calls=[CALL])).ask(TOOLS.replace(logprobs=0))).calls


async def test_the_gateway_reports_a_broken_tool_choice():
    tool = {"name": "weather", "input_schema": {"type": "object", "properties": {}}}
    response = await Backend().serve("messages", tools=[tool], tool_choice={"type": "any"})
    assert response.status_code == 502


@pytest.mark.parametrize("protocol", ["chat", "messages", "gemini"])
@pytest.mark.parametrize("choice", [None, "none"])
@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("a EN b END c", "a EN b "),
        ("END", ""),
        ("a <<END>> b", "a <<"),
        ("é\n\n", "é"),
        ("a EN", None),
    ],
)
async def test_svirs_own_stops_give_one_answer_however_the_stream_is_cut(
    protocol, choice, text, kept
):
    rng, answers = random.Random(text), []
    has_call = kept is not None or choice is None
    for _ in range(15):
        body = stream_of(protocol, cut(text, rng), has_call)
        request = TOOLS.replace(stop=STOPS, tool_choice=choice)
        answers.append(await events_of(protocol, request, cut(body, rng)))
    for answer in answers:
        assert (answer.text, answer.reasoning) == (text if kept is None else kept, "END?")
        assert answer.finish == ("tool_calls" if has_call and kept is None else "stop")
        assert [*map(type, answer.parts)] == [*map(type, answers[0].parts)]
        assert answer.adjustments == ("stop",)


async def test_the_stream_is_closed_at_svirs_own_stop():
    with MockServer(Reply("One END two three four", stall_after=7)) as server:
        async with Client.responses(server.url) as client:
            answer = await client.complete(HI.replace(stop=["END"]))
    assert (answer.text, answer.finish) == ("One ", "stop")
    assert "END" not in server.requests[0].body.decode()


async def test_a_stop_that_a_protocol_lacks_is_unsupported_without_adapt():
    backend = Backend("responses", adapt=False)
    assert ((await backend.fail(HI.replace(stop=["END"]))).kind, backend.sent) == (
        "unsupported",
        [],
    )


@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```", "\n```\n{}\n```\n", "```JSON {}```"])
async def test_json_that_was_asked_for_in_the_prompt_loses_its_fence(form):
    value, rng = {"code": "```x```"}, random.Random(form)
    for _ in range(15):
        body = stream_of("messages", cut(form.format(json.dumps(value)), rng), has_call=False)
        answer = await events_of("messages", HI.replace(response_format="json"), cut(body, rng))
        assert (answer.json(), answer.adjustments) == (value, ("response_format",))


@pytest.mark.parametrize("text", ["It rains.", "```json\n{\n```", "```"])
async def test_an_answer_that_is_not_the_json_asked_for_is_a_retryable_error(text):
    request = HI.replace(response_format="json")
    error = await answering("messages", Reply(text), adapt="all").fail(request)
    assert (error.kind, error.retryable) == ("invalid_output", True)
    assert (await Backend("messages").fail(request)).kind == "unsupported"


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "API key expired. Please renew the API key.", "authentication"),
        (500, "tools param requires --jinja flag", "invalid_request"),
        (500, "this model is missing data required for image input", "invalid_request"),
    ],
)
async def test_a_lasting_fault_under_a_misleading_status_is_not_retryable(status, message, kind):
    error = await Backend("chat", lambda body: message, status=status).fail(HI)
    assert (error.kind, error.retryable) == (kind, False)
