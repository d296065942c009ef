"""What makes two calls the same. The samples are a promise: add to them, and change none."""

import json
import os
import shutil
import tracemalloc
import uuid
from pathlib import Path

import pytest

from svir_adapters.layers import Cache
from svir_adapters.testing import Reply
from svir_core import (
    Document,
    Error,
    Image,
    Message,
    Opaque,
    Reasoning,
    Request,
    Schema,
    Text,
    TextFile,
    Tool,
    ToolCall,
    ToolResult,
    anthropic_messages,
    gemini,
    openai_responses,
)

from .calls import HI, URL, ask, scripted

pytestmark = pytest.mark.anyio

STORED = Path(__file__).parent / "stored"
CITY = {"type": "object", "properties": {"why": {"type": "string"}, "city": {"type": "string"}}}
CALLED = HI.replace(messages=[*HI.messages, Message("assistant", [ToolCall("a", "f", "{}")])])
PNG = Image.from_bytes(b"\x89PNG", media_type="image/png")
SIGNED = Reasoning("Hm.", "thinking", opaque=Opaque("messages", {"signature": "c2ln"}))
FIND = Tool("f", "Finds.", CITY, strict=True)
MARK = Opaque("messages", {"cache_control": {"type": "ephemeral"}})

# Each is a request, and the options of its client.
SAMPLES = {
    "plain": (HI, {}),
    "text": (HI.user("Zürich \N{SNOWMAN} \ud83d \n"), {}),
    "sampling": (HI.replace(system="Be brief.", temperature=0.7, top_p=1, seed=3, stop=["."]), {}),
    "tools": (HI.replace(tools=[Tool("f", "Finds.", CITY)], tool_choice="required"), {}),
    "schema": (HI.replace(response_format=Schema("city", CITY, strict=True)), {}),
    "extra": (HI.replace(extra={"top_k": 5}), {}),
    "extra_for": (HI.replace(extra_for={"chat": {"top_k": 5}}), {}),
    "image": (HI.user(PNG), {}),
    "image by URL": (HI.user(Image.from_url("https://images.test/a.png")), {}),
    "text file": (HI.user(TextFile.from_bytes(b"a", name="a.txt")), {}),
    "document": (HI.user(Document.from_bytes(b"%PDF", name="a.pdf")), {}),
    "result": (CALLED.tool_results([ToolResult("a", "Done.")]), {}),
    "result with an image": (CALLED.tool_results([ToolResult("a", "", attachments=[PNG])]), {}),
    "request's headers": (HI.replace(headers={"X-Team": "a"}), {}),
    "request's own key": (HI.replace(headers={"authorization": "Bearer a"}), {}),
    "scope": (HI.replace(context={"cache_scope": "1"}), {}),
    "scope as a number": (HI.replace(context={"cache_scope": 1}), {}),
    "scope as a pair": (HI.replace(context={"cache_scope": ("a", 1)}), {}),
    "host": (HI, {"url": "https://other.test/v1"}),
    "query": (HI, {"url": f"{URL}?api-version=1&key=secret"}),
    "query that names no key": (HI, {"url": f"{URL}?routing_key=a"}),
    "messages": (HI, {"protocol": anthropic_messages.PROTOCOL}),
    "signed": (
        HI.replace(messages=[*HI.messages, Message("assistant", [SIGNED, Text("a")])]).user("b"),
        {"protocol": anthropic_messages.PROTOCOL},
    ),
    "responses": (HI, {"protocol": openai_responses.PROTOCOL}),
    "gemini": (HI, {"protocol": gemini.PROTOCOL}),
    "client's headers": (HI, {"headers": {"X-Team": "a", "x-api-key": "secret"}}),
    "client's other secret": (HI, {"headers": {"x-portkey-virtual-key": "secret"}}),
    "mode": (HI, {"mode": "strict"}),
    "think": (HI, {"think": "keep"}),
    "include_usage": (HI, {"include_usage": False}),
    "lean": (HI, {"lean": True}),
    "adapt": (HI, {"adapt": False}),
    "other options": (
        HI.replace(response_format="json", reasoning_effort="low", logprobs=2, include_usage=True),
        {},
    ),
    "forced tool": (
        HI.replace(tools=[FIND], tool_choice=FIND, parallel_tool_calls=False),
        {},
    ),
    "marked tool": (HI.replace(tools=[Tool("f", "Finds.", CITY, opaque=MARK)]), {}),
    "described schema": (HI.replace(response_format=Schema("city", CITY, description="A.")), {}),
    "marked text": (HI.user(Text("a", opaque=MARK)), {}),
    "marked image": (
        HI.user(Image.from_bytes(b"\x89PNG", media_type="image/png", opaque=MARK)),
        {},
    ),
    "marked document": (HI.user(Document.from_bytes(b"%PDF", name="a.pdf", opaque=MARK)), {}),
    "marked result": (CALLED.tool_results([ToolResult("a", "", is_error=True, opaque=MARK)]), {}),
    "image in an answer": (HI.replace(messages=[*HI.messages, Message("assistant", [PNG])]), {}),
    "opaque part": (HI.user(Opaque("chat", {"type": "input_audio", "input_audio": {}})), {}),
    "system message": (HI.replace(messages=[Message("system", ["Be brief."]), *HI.messages]), {}),
}


async def key_of(request=HI, **options):
    class Asked(dict):
        def get(self, key):
            self[key] = None

    with pytest.raises(Error) as caught:
        await ask(store := Asked(), request, offline=True, **options)
    if not store:
        raise caught.value
    [key] = store
    return key


async def test_the_keys_are_as_promised_and_all_differ():
    keys = {name: await key_of(request, **options) for name, (request, options) in SAMPLES.items()}
    assert keys == json.loads((STORED / "keys.json").read_text())
    assert len(set(keys.values())) == len(keys)


async def test_a_database_of_the_first_cache_is_read(tmp_path):
    path = shutil.copy(STORED / "v1.db", tmp_path)
    for name in "plain", "tools", "result with an image", "messages", "responses":
        request, options = SAMPLES[name]
        answer = await ask(path, request, offline=True, **options)
        assert (answer.text, answer.reasoning) == (f"An answer to {name}.", "Hm.")
        assert (answer.calls[0].json(), answer.usage.output) == ({"city": "Zürich"}, 4)


async def test_every_answer_that_release_0_2_cached_is_a_hit(tmp_path):
    path = shutil.copy(STORED / "v2.db", tmp_path)
    for name, (request, options) in SAMPLES.items():
        answer = await ask(path, request, offline=True, **options)
        assert (answer.text, answer.reasoning) == (f"An answer to {name}.", "Hm.")
        assert (answer.calls[0].json(), answer.usage.output) == ({"city": "Zürich"}, 4)


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": "secret"},
        {"api_key": lambda: "secret"},
        {"api_key": "secret", "key_header": "x-pass"},
        {"headers": {"Authorization": "Bearer secret", "api-key": "secret"}},
        {"url": f"{URL}?key=secret&Api-Key=secret&access_token=secret"},
        {"idle_timeout": 5, "context_tokens": 10_000},
    ],
)
async def test_keys_and_limits_of_the_client_do_not_count(options):
    assert await key_of(**options) == await key_of()


@pytest.mark.parametrize("name", ["x-portkey-virtual-key", "x-model-token", "helicone-auth"])
async def test_another_secret_of_the_client_may_choose_the_model(name):
    assert await key_of(headers={name: "one"}) != await key_of(headers={name: "other"})


async def test_neither_a_key_nor_a_prompt_is_stored(tmp_path):
    request = Request("m", headers={"x-api-key": "secret"}).user("secret")
    options = {"api_key": "secret", "url": f"{URL}?code=secret", "headers": {"cookie": "secret"}}
    reply = Reply("Fine.", headers={"set-cookie": "secret"})
    await ask(tmp_path / "cache.db", request, replies=[reply], **options)
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"Fine." in stored and b"secret" not in stored


async def test_equal_requests_have_one_key():
    one = HI.replace(temperature=0, extra={"a": 1, "b": 2}, headers={"A": "1", "b": "2"})
    other = HI.replace(temperature=0.0, extra={"b": 2, "a": 1}, headers={"b": "2", "a": "1"})
    assert await key_of(one) == await key_of(other.replace(context={"span": object()}))


async def test_the_order_of_a_schemas_properties_counts():
    turned = {**CITY, "properties": dict(reversed(CITY["properties"].items()))}
    one, other = (HI.replace(response_format=Schema("city", s)) for s in (CITY, turned))
    assert await key_of(one) != await key_of(other)


async def test_a_scope_must_be_json():
    with pytest.raises(Error, match=r"^config: cache_scope"):
        await key_of(HI.replace(context={"cache_scope": uuid.uuid4()}))


@pytest.mark.parametrize(
    "attach",
    [HI.user, lambda file: CALLED.tool_results([ToolResult("a", "", attachments=[file])])],
    ids=["in a message", "in a result"],
)
async def test_a_file_counts_by_its_content(tmp_path, attach):
    in_memory = await key_of(attach(TextFile.from_bytes(b"one", name="a.txt")))
    (path := tmp_path / "a.txt").write_text("one")
    assert await key_of(attach(TextFile.from_path(path, escaped_len=3))) == in_memory
    path.write_text("two")
    assert await key_of(attach(TextFile.from_path(path))) != in_memory


async def test_a_large_file_is_not_held_in_memory(tmp_path):
    with open(path := tmp_path / "a.pdf", "wb") as file:
        file.truncate(64 * 2**20)
    tracemalloc.start()
    try:
        with pytest.raises(Error, match="offline"):
            await ask({}, HI.user(Document.from_path(path)), offline=True)
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()


async def test_an_answer_about_a_file_that_changed_meanwhile_is_not_stored(tmp_path):
    async def edit_the_file(request, call_next):
        path.write_text("another")
        return await call_next(request)

    (path := tmp_path / "a.txt").write_text("one")
    async with scripted(Cache(store := {}), edit_the_file) as client:
        request = HI.user(TextFile.from_path(path))
        await client.complete(request)
    assert not store


async def test_a_file_that_cannot_be_read_is_an_error(tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    for name in "pipe.png", "missing.png":
        with pytest.raises(Error, match=r"^attachment"):
            await key_of(HI.user(Image.from_path(tmp_path / name)))
