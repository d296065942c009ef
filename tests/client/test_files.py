"""Attachments that are paths."""

import os

import pytest

from svir_adapters import encode_files, stream_body
from svir_core import Encoder, Error, Image, Request, TextFile

pytestmark = pytest.mark.anyio


async def encode(attachment, **options):
    return await encode_files(Encoder(**options), Request("m").user(attachment))


async def refusal(body):
    sent = b""
    with pytest.raises(Error, match=r"attachment.*notes\.txt"):
        async for block in stream_body(body):
            sent += block
    assert len(sent) < len(body)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    return tmp_path / "notes.txt"


async def test_a_body_with_files_can_be_sent_again(path):
    body = await encode(TextFile.from_path(path))
    blocks = stream_body(body)
    first, second = [b"".join([block async for block in blocks]) for _ in range(2)]
    assert first == second == bytes(await encode(TextFile.from_bytes(b"notes", name="notes.txt")))
    with pytest.raises(Error, match="attachment"):
        bytes(body)


@pytest.mark.parametrize(
    "make", [lambda path: None, os.mkdir, os.mkfifo, lambda path: path.write_bytes(b"a\xc3")]
)
async def test_a_file_that_cannot_be_measured_is_an_error(path, make):
    path.unlink()
    make(path)
    with pytest.raises(Error, match=r"attachment.*notes\.txt"):
        await encode(TextFile.from_path(path))


@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.write_text("longer notes"),
        lambda path: path.write_text("n"),
        lambda path: (path.write_text("other"), os.utime(path, (1, 1))),
        lambda path: path.unlink(),
        lambda path: (path.unlink(), os.mkfifo(path)),
    ],
)
async def test_a_file_that_changes_after_it_was_measured_is_an_error(path, change):
    attachments = TextFile.from_path(path), Image.from_path(path, media_type="image/png")
    bodies = [await encode(attachment) for attachment in attachments]
    change(path)
    for body in bodies:
        await refusal(body)


@pytest.mark.parametrize(("content", "declared"), [(b"notes", 4), (b"notes", 6), (b"\xff", 1)])
async def test_a_declared_length_is_checked_only_while_sending(path, content, declared):
    path.write_bytes(content)
    await refusal(await encode(TextFile.from_path(path, escaped_len=declared)))


async def test_files_count_against_the_context(path):
    path.write_text("x" * 1000)
    with pytest.raises(Error, match="context_overflow"):
        await encode(TextFile.from_path(path), context_tokens=1000)
