"""`adapt` on a history that a server rejects: ids, keys, echoes and signatures, and the tries."""

import json
import re

import pytest

from svir_adapters import Client
from svir_adapters.testing import Reply, ScriptedTransport
from svir_core import (
    Error,
    Image,
    Message,
    Opaque,
    Reasoning,
    Request,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)

from ..recordings import PROTOCOLS

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

HI = Request("m", max_tokens=9).user("Hi")


class Server:
    """Rejects a body for which `complain(body)` has words, or words and a status."""

    def __init__(self, complain, protocol="chat"):
        self.complain = complain
        self.transport = ScriptedTransport(self.reply)
        self.client = Client(
            "http://m.test", protocol=PROTOCOLS[protocol], transport=self.transport
        )

    def reply(self, request):
        complaint = self.complain(request.json())
        if not complaint:
            return Reply("Fine.")
        words, status = complaint if isinstance(complaint, tuple) else (complaint, 400)
        return Reply(words, status=status)

    async def ask(self, request):
        """Return the bodies that one call sent. Its error, if any, is then in `error`."""
        self.transport.requests.clear()
        self.error = None
        try:
            await self.client.complete(request)
        except Error as error:
            self.error = error
        return [received.json() for received in self.transport.requests]


def values_of(value, *keys):
    if isinstance(value, list):
        return [found for item in value for found in values_of(item, *keys)]
    if not isinstance(value, dict):
        return []
    return [value[key] for key in keys if key in value] + values_of(list(value.values()), *keys)


def turn(request, *parts):
    request = request.replace(messages=[*request.messages, Message("assistant", parts)])
    results = [ToolResult(call.id, "done") for call in request.pending_calls]
    return request.tool_results(results) if results else request.user("Go on")


@pytest.mark.parametrize(
    ("protocol", "words"),
    [
        ("chat", "Tool call id was {} but must be a-z, A-Z, 0-9, with a length of 9."),
        ("chat", "Invalid 'messages[1].tool_calls[0].id': string too long."),
        ("chat", "invalid tool_call_id"),
        ("chat", "tool_calls[0].id is not valid"),
        ("chat", "The id of a tool call must be no more than 9 characters"),
        ("chat", "messages.1.content.1: `tool_use` ids must be unique"),
        ("messages", "messages.1.content.0.tool_use.id: String should have at most 9 characters"),
        ("responses", "Invalid 'input[1].call_id': string does not match pattern"),
    ],
)
async def test_call_ids_are_rewritten_alike_on_every_turn(anyio_backend, protocol, words):
    def ids_in(body):
        return values_of(body, "id", "call_id", "tool_call_id", "tool_use_id")

    def complain(body):
        return next(
            (words.format(id) for id in ids_in(body) if not re.fullmatch(r"[^\W_]{9}", id)), ""
        )

    server = Server(complain, protocol)
    first = turn(HI, ToolCall("call_0", "f", "{}"), ToolCall("call_0", "g", "{}"))
    _, sent = await server.ask(first)
    (again,) = await server.ask(turn(first, ToolCall("call_0", "f", "{}")))
    a, b, *results = ids_in(sent)
    assert not server.error and a != b and results == [a, b]
    *before, call, result = ids_in(again)
    assert before == ids_in(sent) and call == result and call not in before


@pytest.mark.parametrize(
    ("protocol", "mark", "words"),
    [
        (
            "chat",
            '"reasoning_content"',
            "Missing `reasoning_content` field in the assistant message",
        ),
        ("chat", '"reasoning_content"', "In reasoning mode, reasoning_content must be passed back"),
        ("chat", '"reasoning_content"', "Message 3 lacks reasoning_content"),
        ("chat", '"reasoning_content"', "A turn without reasoning_content is not allowed"),
        ("messages", '"signature"', "The assistant turn is missing a thinking block"),
        ("chat", '"reasoning"', "messages.1.reasoning: Field required"),
        ("messages", '"signature"', "thinking is on, but reasoning_content is missing at index 1"),
        ("responses", '"reasoning_text"', "The `reasoning_text` must be passed back to the API."),
    ],
)
async def test_a_key_that_the_server_requires_is_added_to_every_turn(
    anyio_backend, protocol, mark, words
):
    server = Server(lambda body: json.dumps(body).count(mark) < 2 and words, protocol)
    request = turn(turn(HI, "Plain."), ToolCall("c", "f", "{}"))
    assert len(await server.ask(request)) == 2 and not server.error


async def test_reasoning_stays_where_the_server_wants_more_of_it(anyio_backend):
    server = Server(lambda body: "reasoning_content is required on each assistant message")
    bodies = await server.ask(turn(HI, Reasoning("r", "reasoning_content"), "a"))
    assert [values_of(body, "reasoning_content") for body in bodies] == [["r"]]


async def test_reasoning_goes_where_it_is_another_field_that_is_required(anyio_backend):
    words = "messages.1.tool_call_id: Field required; messages.1.reasoning_content: Extra inputs"
    server = Server(lambda body: values_of(body, "reasoning_content") and words)
    bodies = await server.ask(turn(HI, Reasoning("r", "reasoning_content"), "a"))
    assert len(bodies) == 2 and not server.error


def echoed(protocol, **data):
    return Opaque(protocol, data)


ITEMS = (
    echoed("responses", type="web_search_call", action={"type": "search", "queries": ["q"]}),
    Reasoning(
        "",
        "summary",
        opaque=echoed("responses", type="reasoning", id="rs_1", encrypted_content="E"),
    ),
    Text("a", opaque=echoed("responses", type="message", role="assistant", id="msg_1", phase="x")),
    ToolCall("c", "f", "{}", opaque=echoed("responses", id="fc_1", status="completed")),
)
BLOCKS = (
    Reasoning("r", "thinking", opaque=echoed("messages", type="thinking", signature="S")),
    Text("a", opaque=echoed("messages", citations=[{"n": 1}], cache_control={"type": "ephemeral"})),
    ToolCall("c", "f", "{}", opaque=echoed("messages", caller={"type": "direct"})),
)
CHUNKS = (
    Image.from_bytes(b"x", media_type="image/png"),
    ToolCall("c", "f", "{}", opaque=echoed("chat", extra_content={"thought_signature": "S"})),
    echoed("chat", reasoning_details=[{"index": 0, "format": "f", "signature": "S"}]),
)
HISTORIES = {"responses": ITEMS, "messages": BLOCKS, "chat": CHUNKS}


@pytest.mark.parametrize(
    ("protocol", "key", "complaint"),
    [
        ("responses", "status", "Unknown parameter: 'input[3].status'."),
        ("responses", "phase", 'json: unknown field "phase"'),
        ("responses", "id", "Invalid 'input[1].id': string too long."),
        ("responses", "id", ("Item with id 'rs_1' not found.", 404)),
        ("responses", "id", "Item 'fc_1' was provided without its required 'reasoning' item"),
        ("responses", "id", "Invalid 'input[2].id': 'a b'. Expected only letters and numbers."),
        ("responses", "id", "input item ID does not belong to this connection"),
        ("responses", "id", ("Unknown item rs_1", 404)),
        ("responses", "queries", "Unknown parameter: 'input[1].action.queries'."),
        ("responses", "include", "Encrypted content is not supported with this model."),
        ("responses", "include", "Unknown parameter: 'include'."),
        (
            "messages",
            "caller",
            "messages.1.content.2.tool_use.caller: Extra inputs are not permitted",
        ),
        ("messages", "citations", "Unrecognized key citations"),
        ("chat", "format", "messages[1].reasoning_details[0].format is not allowed"),
        ("chat", "images", "'messages.1': property 'images' is unsupported"),
    ],
)
async def test_the_field_that_a_rejection_names_is_left_out(
    anyio_backend, protocol, key, complaint
):
    def without(value):
        if isinstance(value, dict):
            return {name: without(item) for name, item in value.items() if name != key}
        return [without(item) for item in value] if isinstance(value, list) else value

    server = Server(lambda body: values_of(body, key) and complaint, protocol)
    request = turn(HI.replace(reasoning_effort="low"), *HISTORIES[protocol])
    first, second = await server.ask(request)
    assert second == without(first) and not server.error
    assert await server.ask(request) == [second]


@pytest.mark.parametrize(
    ("protocol", "complaint"),
    [
        ("responses", "Unknown parameter: 'input[1].encrypted_content'."),
        ("responses", "Unknown parameter: 'input[2].content'."),
        ("responses", "Unknown parameter: 'max_output_tokens'."),
        ("responses", ("The model 'm' was not found.", 404)),
        ("messages", "messages.1.content.0.thinking.signature: Extra inputs are not permitted"),
        ("messages", "messages.1.content.1.text.cache_control: Extra inputs are not permitted"),
        ("chat", "property 'extra_content' is unsupported"),
    ],
)
async def test_content_signatures_and_the_callers_wishes_always_stay(
    anyio_backend, protocol, complaint
):
    kept = "content text signature encrypted_content extra_content cache_control max_output_tokens"
    server = Server(lambda body: complaint, protocol)
    bodies = await server.ask(turn(HI, *HISTORIES[protocol]))
    assert server.error
    assert all(
        values_of(body, *kept.split()) == values_of(bodies[0], *kept.split()) for body in bodies
    )


async def test_a_tool_call_from_another_model_gets_the_placeholder_signature(anyio_backend):
    def complain(body):
        calls = values_of(body, "tool_calls")
        return (
            not all("extra_content" in c[0] for c in calls)
            and "Call is missing a thought_signature"
        )

    server = Server(complain)
    _, sent = await server.ask(turn(turn(HI, ToolCall("a", "f", "{}")), *CHUNKS[1:2]))
    assert values_of(sent, "thought_signature") == ["skip_thought_signature_validator", "S"]


async def test_an_effort_that_is_rejected_beside_tools_is_sent_without_them(anyio_backend):
    server = Server(
        lambda body: {"tools", "reasoning_effort"} <= body.keys() and "No reasoning_effort"
    )
    plain = HI.replace(reasoning_effort="high")
    with_tools = plain.replace(tools=[Tool("f", "", {})])
    sent = [await server.ask(request) for request in (with_tools, plain, with_tools)]
    assert [values_of(bodies, "reasoning_effort") for bodies in sent] == [["high"], ["high"], []]
    assert list(map(len, sent)) == [2, 1, 1]


@pytest.mark.parametrize("option", [{"temperature": 0.5}, {"extra": {"top_k": 0.5}}])
async def test_an_effort_rejected_beside_another_option_is_still_sent_without_that_option(
    anyio_backend, option
):
    def complain(body):
        clashing = [name for name, value in body.items() if value == 0.5]
        return clashing and "reasoning_effort" in body and f"No reasoning_effort with {clashing}"

    server, plain = Server(complain), HI.replace(reasoning_effort="high", seed=1)
    clashing = plain.replace(**option)
    sent = [await server.ask(request) for request in (clashing, plain, clashing.replace(seed=2))]
    assert [values_of(bodies, "reasoning_effort") for bodies in sent] == [["high"], ["high"], []]
    assert list(map(len, sent)) == [2, 1, 1]


async def test_an_adjustment_is_reused_when_the_conflicting_option_changes_its_value(anyio_backend):
    server = Server(lambda body: "reasoning_effort" in body and "No reasoning_effort; only seed")
    sent = [await server.ask(HI.replace(reasoning_effort="low", seed=n)) for n in range(3)]
    assert list(map(len, sent)) == [2, 1, 1]


@pytest.mark.parametrize(
    ("words", "is_renamed"),
    [
        ("Unknown field: max_tokens (HTTP 400)", True),
        ("max_tokens 9 is not supported; use max_completion_tokens", True),
        ("Unsupported value: 'max_tokens' must be at most 8192", False),
        ("max_tokens: 32000 is not supported by this model", False),
        ("max_tokens above 8192 is not allowed", False),
    ],
)
async def test_max_tokens_is_renamed_only_if_its_name_is_refused(anyio_backend, words, is_renamed):
    server = Server(lambda body: "max_tokens" in body and words)
    assert ("max_completion_tokens" in (await server.ask(HI))[-1]) == is_renamed


@pytest.mark.parametrize(
    ("first", "second", "raised"),
    [
        ("Unknown: stream_options", ("Slow down", 429), "Slow down"),
        ("Unknown: stream_options", "temperature is too high", "temperature is too high"),
        ("Bad", ("Slow down", 429), "Slow down"),
        ("Bad", "The prompt is too long", "The prompt is too long"),
        ("Bad", "Worse", "Bad"),
    ],
)
async def test_the_right_error_is_raised_when_adjusted_requests_fail(
    anyio_backend, first, second, raised
):
    server = Server(lambda body: first if "stream_options" in body else second)
    assert len(await server.ask(HI)) == 2
    assert server.error.server_message == raised


async def test_a_guessed_adjustment_is_checked_again_after_20_requests(anyio_backend):
    async def tries_that_ask_for_usage(server):
        sent = [await server.ask(HI) for _ in range(60)]
        return [n for n, bodies in enumerate(sent) if "stream_options" in bodies[0]]

    complaints = ["Bad luck"]
    unlucky = Server(lambda body: complaints and complaints.pop())
    assert await tries_that_ask_for_usage(unlucky) == [0, *range(21, 60)]
    strict = Server(lambda body: "stream_options" in body and "Bad")
    assert await tries_that_ask_for_usage(strict) == [0, 21]


async def test_the_number_of_adjusted_retries_is_bounded(anyio_backend):
    def complain(body):
        return f"Unknown field '{next(key for key in body['messages'][1] if key[0] == 'k')}'"

    server = Server(complain)
    request = turn(HI, "a", Opaque("chat", {f"k{n}": 1 for n in range(50)}))
    assert len(await server.ask(request)) == 10
    assert "k9" in server.error.server_message
