"""`embed`, on each protocol that has it."""

import json

import pytest
import trio
import trio.testing

from svir_adapters import Client, SyncClient
from svir_adapters.testing import Reply, ScriptedTransport
from svir_core import Embeddings, Error, Usage

from ..sockets import response

VERTEX = "/v1/projects/p/locations/l/publishers/google"
WITH_EMBEDDINGS = ["chat", "responses", "gemini", "ollama"]


def json_reply(value, status=200):
    return Reply(body=json.dumps(value).encode(), status=status)


def vectors(*values, **more):
    return json_reply({"data": [{"embedding": value} for value in values], **more})


def embed(texts, *replies, url="https://m.test", model="e", dimensions=None, **options):
    """Return the embeddings or the error, and the requests that were sent."""
    transport = ScriptedTransport(*replies)
    with SyncClient(url, transport=transport, **options) as client:
        try:
            return client.embed(model, texts, dimensions=dimensions, retries=0), transport.requests
        except Error as error:
            return error, transport.requests


@pytest.mark.parametrize("protocol", WITH_EMBEDDINGS)
def test_many_texts_are_split_and_come_back_in_order(protocol):
    texts = [f"word{n}" for n in range(300)]
    result, requests = embed(iter(texts), protocol=protocol, dimensions=64)
    assert len(requests) == 3 and result.usage.input == 300
    backwards, _ = embed(texts[::-1], protocol=protocol, dimensions=64)
    assert result.vectors == backwards.vectors[::-1] != backwards.vectors
    assert repr(result) == "<Embeddings: 300 vectors of 64 dimensions>"


def test_long_texts_are_split_by_their_size():
    _, requests = embed(["é" * 100_000] * 3)
    assert len(requests) == 3


def test_a_server_with_a_lower_limit_gets_smaller_batches():
    def at_most_ten(request):
        is_too_many = len(request.json()["input"]) > 10
        return Reply("batch size is invalid", status=400) if is_too_many else Reply()

    texts = [*map(str, range(30))]
    assert embed(texts, at_most_ten)[0] == embed(texts)[0]
    assert embed(["a", "b"], Reply(status=413))[0].status == 413


def test_a_batch_that_is_too_large_is_halved_at_once_even_if_the_refusal_is_retryable():
    refusal = Reply(status=413, headers={"x-should-retry": "true", "retry-after": "0"})
    _, requests = embed(["a", "b"], refusal, Reply())
    assert [request.json()["input"] for request in requests] == [["a", "b"], ["a"], ["b"]]


def test_each_protocols_request_has_its_vendors_form():
    def sent(protocol):
        _, [request] = embed(["a"], protocol=protocol, dimensions=2, extra={"x": 1})
        return request.path, request.json()

    fields = {"model": "e", "input": ["a"], "dimensions": 2, "x": 1}
    assert sent("chat") == sent("responses") == ("/v1/embeddings", fields)
    assert sent("ollama") == ("/api/embed", fields | {"truncate": False})
    entry = {"model": "models/e", "content": {"parts": [{"text": "a"}]}, "outputDimensionality": 2}
    assert sent("gemini") == ("/v1beta/models/e:batchEmbedContents", {"requests": [entry], "x": 1})


@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize("model", ["text-embedding-005", "gemini-embedding-001"])
def test_vertex_is_told_not_to_cut_and_a_cut_is_an_error(serve, model, is_cut):
    if is_older := model.startswith("text"):
        entry = {"values": [1], "statistics": {"token_count": 3, "truncated": is_cut}}
        value = {"predictions": [{"embeddings": entry}]}
    else:
        value = {"embedding": {"values": [1]}, "truncated": is_cut}
        value["usageMetadata"] = {"promptTokenCount": 3}
    seen = []

    def handler(peer):
        seen.append(peer.request())
        peer.send(response(200, json.dumps(value).encode()))

    server = serve(handler)
    with SyncClient.gemini(server.url.removesuffix("/v1") + VERTEX) as client:
        if is_cut:
            with pytest.raises(Error, match=r"^context_overflow"):
                client.embed(model, ["a"])
        else:
            assert client.embed(model, ["a"]) == Embeddings([[1.0]], Usage(3, 0))
    method, config = (
        ("predict", "parameters") if is_older else ("embedContent", "embedContentConfig")
    )
    assert f"{VERTEX}/models/{model}:{method} " in server.heads[0][0]
    assert json.loads(seen[0])[config] == {"autoTruncate": False}


def test_vectors_are_put_in_the_order_of_their_indexes():
    data = [{"index": 1, "embedding": [2]}, {"index": 0, "embedding": [1]}]
    assert embed(["a", "b"], json_reply({"data": data}))[0] == Embeddings([[1.0], [2.0]], None)


@pytest.mark.parametrize(
    "reply",
    [
        vectors([1]),
        vectors([1], [1], [1]),
        vectors([1], [1, 2]),
        vectors([], []),
        vectors([1], [True]),
        vectors([1], None),
        vectors([1], [10**400]),
        Reply(body=b'{"data": [{"embedding": [1]}, {"embedding": [1e999]}]}'),
        json_reply({"data": [{"index": 0, "embedding": [1]}] * 2}),
        json_reply([1]),
    ],
)
def test_a_response_that_cannot_be_right_is_a_protocol_error(reply):
    assert embed(["a", "b"], reply)[0].kind == "protocol"


def test_the_vectors_of_all_batches_must_have_one_length():
    assert embed(["a" * 200_000] * 2, vectors([1]), vectors([1, 2]))[0].kind == "protocol"


def test_dimensions_that_the_server_ignores_are_an_error():
    error, _ = embed(["a"], vectors([1, 2, 3]), dimensions=2)
    assert (error.kind, error.param) == ("unsupported", "dimensions")


@pytest.mark.parametrize(("tokens", "is_cut"), [(512, True), (1000, False), (1, False)])
def test_a_count_that_shows_a_cut_text_is_an_overflow(tokens, is_cut):
    result, _ = embed(["word " * 2000], vectors([1], usage={"prompt_tokens": tokens}))
    assert getattr(result, "kind", None) == ("context_overflow" if is_cut else None)


def test_nothing_is_sent_for_no_texts_for_one_bare_text_or_on_messages():
    assert embed([]) == (Embeddings([]), [])
    error, requests = embed(["a"], protocol="messages")
    assert (error.kind, error.unsent, requests) == ("unsupported", True, [])
    with pytest.raises(TypeError, match=r"\[text\]"):
        embed("a text")


def test_an_error_does_not_repeat_the_key():
    key = "sk-0123456789abcdef"
    error, _ = embed(["a"], Reply(f"Wrong key: {key}", status=401), api_key=key)
    assert error.kind == "authentication" and key not in error.server_message


@pytest.mark.parametrize(
    ("failures", "sent", "least", "most"),
    [
        ([Reply(status=503)] * 2, 3, 1.125, 1.5),
        ([Reply(status=503)] * 3, 3, 1.125, 1.5),
        ([Reply(status=429, headers={"retry-after": "7"})], 2, 7, 7),
        ([Reply(status=429, headers={"retry-after": "999"})], 1, 0, 0),
        ([Reply(status=400)], 1, 0, 0),
    ],
)
def test_a_retryable_failure_is_retried_with_the_waits_of_retry(failures, sent, least, most):
    transport = ScriptedTransport(*failures, Reply())

    async def run():
        async with Client("http://m.test", transport=transport) as client:
            try:
                return await client.embed("e", ["a"]), trio.current_time()
            except Error:
                return None, trio.current_time()

    result, seconds = trio.run(run, clock=trio.testing.MockClock(autojump_threshold=0))
    assert len(transport.requests) == sent and least <= seconds <= most
    assert bool(result) == (sent > len(failures))


@pytest.mark.parametrize("protocol", WITH_EMBEDDINGS)
def test_an_overflow_names_the_longest_text_of_the_rejected_batch(protocol):
    def server(request):
        too_long = Reply("the input length exceeds the context length", status=400)
        return too_long if b"lengthy" in request.body else Reply()

    error, _ = embed(["a"] * 150 + ["lengthy " * 99, "b"], server, protocol=protocol)
    assert error.kind == "context_overflow"
    assert "at index 150" in str(error) and "conversation" not in str(error)
