"""Properties of the encoders, the error reader and the endpoint."""

import json
import tempfile
from base64 import b64encode
from pathlib import Path

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svir_adapters import encode_files, stream_body
from svir_core import Document, Image, Message, Request, TextFile, Tool, ToolCall, ToolResult

from ..core.samples import FULL
from ..core.stored_samples import ANSWER, NEW_ANSWER, NEW_REQUEST, REQUEST, body_of
from ..recordings import PROTOCOLS
from .damage import damage_value, randoms
from .effort import examples
from .invariants import check_endpoint, check_error, check_readers
from .oracle import json_values, texts

awkward = st.text(st.characters() | st.sampled_from('"\\\n\0\x7f\ud83d\ude00'), min_size=1)


def strings_in(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [string for item in items for string in strings_in(item)]
    return [value] if isinstance(value, str) else []


@pytest.mark.parametrize("protocol", PROTOCOLS)
@given(words=st.lists(awkward, min_size=7, max_size=7), value=json_values)
def test_a_body_has_its_length_and_what_was_set(protocol, words, value):
    model, system, asked, said, name, description, result = words
    history = [
        Message("user", [asked]),
        Message("assistant", [said, ToolCall("c", name, "{}")]),
        Message("tool", [ToolResult("c", result)]),
    ]
    tools = [Tool(name, description, {})]
    request = Request(model, history, system=system, tools=tools, max_tokens=1, extra={"x": value})
    body = PROTOCOLS[protocol].Encoder().encode(request)
    assert len(body) == len(bytes(body))
    parsed = json.loads(bytes(body).decode())
    assert parsed["x"] == value
    in_body = words[1:] if protocol == "gemini" else words  # its model is in the URL
    assert {json.loads(json.dumps(word)) for word in in_body} <= set(strings_in(parsed))
    assert Request.from_dict(request.to_dict()) == request


@pytest.mark.parametrize("protocol", PROTOCOLS)
@examples(25)
@given(data=st.binary(), text=texts, times=st.sampled_from([1, 66_000]), declared=st.booleans())
def test_files_give_exactly_the_promised_bytes(protocol, data, text, times, declared):
    data, text = data[:9] * times, text * times
    escaped_len = len(json.dumps(text, ensure_ascii=False).encode()) - 2 if declared else None
    encoder, base = PROTOCOLS[protocol].Encoder(), Request("m", max_tokens=1)

    paper_name = "b.png" if protocol == "ollama" else "a.pdf"  # it takes no PDF

    def holding(*files):
        call = Message("assistant", [ToolCall("c", "f", "{}")])
        result = ToolResult("c", "Here.", attachments=files)
        return base.replace(messages=[Message("user", files), call, Message("tool", [result])])

    async def send(request):
        body = await encode_files(encoder, request)
        sent = b"".join([block async for block in stream_body(body)])
        assert len(sent) == len(body)
        return sent

    with tempfile.TemporaryDirectory() as folder:
        png, paper, txt = (Path(folder, name) for name in ("a.png", paper_name, "a.txt"))
        for path, content in (png, data), (paper, data), (txt, text.encode()):
            path.write_bytes(content)
        notes = TextFile.from_path(txt, escaped_len=escaped_len)
        sent = anyio.run(send, holding(Image.from_path(png), Document.from_path(paper), notes))
    in_memory = holding(
        Image.from_bytes(data, media_type="image/png"),
        Document.from_bytes(data, name=paper_name),
        TextFile.from_bytes(text.encode(), name="a.txt"),
    )
    assert sent == bytes(encoder.encode(in_memory))
    assert not data or sent.count(b64encode(data)) >= 4
    assert Request.from_dict(json.loads(json.dumps(in_memory.to_dict()))) == in_memory


ERROR_KEYS = [
    "error",
    "message",
    "detail",
    "details",
    "code",
    "type",
    "metadata",
    "raw",
    "loc",
    "msg",
    "retryDelay",
    "param",
]
error_bodies = st.recursive(
    json_values | awkward,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(ERROR_KEYS), inner),
    max_leaves=6,
).map(lambda value: json.dumps(value).encode())
HEADERS = [
    "content-type",
    "content-encoding",
    "retry-after",
    "retry-after-ms",
    "date",
    "x-request-id",
]
header_values = awkward | st.from_regex(r"\w{3}, \d{1,3} Oct \d{1,12} \d\d:\d\d [+-]?\d{0,12}")


@given(
    status=st.integers(0, 999),
    headers=st.dictionaries(st.sampled_from(HEADERS), header_values),
    body=error_bodies | st.binary(),
)
def test_any_failed_response_becomes_a_typed_error(status, headers, body):
    check_error(status, headers, body)


header_text = st.text(st.sampled_from("ab-: \t\r\n\0\x85\u2028"), max_size=4)


@examples(400)
@given(
    url=st.just("https://h") | awkward.map("https://h".__add__),
    key=st.none() | header_text,
    headers=st.dictionaries(st.just("a") | header_text, header_text, max_size=1),
)
def test_no_line_break_gets_into_a_header(url, key, headers):
    check_endpoint(url, key, headers)


SOUND_VALUES = [*(v.to_dict() for v in (REQUEST, ANSWER, NEW_REQUEST, NEW_ANSWER)), body_of(FULL)]


@examples(400)
@given(value=st.sampled_from(SOUND_VALUES), random=randoms)
def test_damaged_values_are_read_or_refused(value, random):
    check_readers(damage_value(json.loads(json.dumps(value)), random))
