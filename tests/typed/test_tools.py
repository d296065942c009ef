"""`Tools`: its options, the callables and results that it takes, and how a run ends."""

import asyncio
import functools
import json
import math
import threading
import time
from dataclasses import dataclass

import anyio
import pytest
from pydantic import BaseModel, Field, field_validator

from svir_adapters.typed import Tools
from svir_core import Document, Error, Image, ToolCall, ToolResult

from ..sockets import eventually

PICTURE = Image.from_bytes(b"png", media_type="image/png")
PAPER = Document.from_bytes(b"pdf", name="paper.pdf")


def calls(*names, **arguments):
    return [ToolCall(f"c{n}", name, json.dumps(arguments)) for n, name in enumerate(names)]


def result_of(value, **options):
    def give() -> object:
        return value

    return Tools(give, **options).run_sync(calls("give"))[0]


def raising(failure, kind="plain"):
    def fail() -> None:
        raise failure

    async def fail_later() -> None:
        await anyio.sleep(0)
        raise failure

    fail_later.__name__ = "fail"
    return fail if kind == "plain" else fail_later


def fine() -> str:
    return "fine"


@pytest.mark.parametrize(
    ("value", "content", "attachments"),
    [
        (PICTURE, "", [PICTURE]),
        (PAPER, "", [PAPER]),
        (["One", PICTURE, "two", PAPER], "One\ntwo", [PICTURE, PAPER]),
        (({"width": 3}, PICTURE), '{"width":3}', [PICTURE]),
        (ToolResult("any", "Look.", attachments=[PICTURE]), "Look.", [PICTURE]),
        (["a", "b"], '["a","b"]', []),
        ([], "[]", []),
        ({"mean": [math.nan, -math.inf]}, '{"mean":["NaN","-Infinity"]}', []),
    ],
)
def test_a_return_value_becomes_a_tool_result(value, content, attachments):
    assert result_of(value) == ToolResult("c0", content, attachments=attachments)


@dataclass
class Chart:
    image: object


class Report(BaseModel, extra="allow"):
    hidden: object = Field(None, exclude=True)


def test_an_attachment_that_is_not_written_does_no_harm():
    assert result_of(Report(hidden=PICTURE, n=1)).content == '{"n":1}'


@pytest.mark.parametrize(
    "value", [{"a": {PICTURE}}, Chart(PICTURE), Report(more=PICTURE), ["See:", [PAPER]]]
)
def test_an_attachment_is_never_sent_as_json(value):
    with pytest.raises(TypeError, match="the tool give returned an image or a file"):
        result_of(value)


def test_a_result_that_cannot_be_written_names_its_tool():
    loop = []
    loop.append(loop)
    for value in object(), b"\xff", loop:
        with pytest.raises(Exception, match="the tool give"):
            result_of(value)
        result = result_of(value, on_error="result")
        assert result.is_error and "the tool give" in result.content


class Place(BaseModel):
    name: str


def look_up(database: "NotImportedHere", place: "Place", limit: int = 3, *, user: str) -> "Nor":  # noqa: F821
    """Look a place up."""
    return [database, place.name, limit, user]


class Search:
    """Search the notes."""

    async def __call__(self, place: "Place") -> str:
        return place.name

    def count(self, place: "Place", /) -> int:
        """Count the notes."""
        return len(place.name)


@dataclass
class Visit:
    """Plan a visit."""

    place: "Place"


def named(function, name):
    function.__name__ = name
    return function


BOUND = functools.partial(look_up, "db", limit=1, user="me")
LOOKED_UP = "Look a place up.", '["db","Oslo",1,"me"]'


@pytest.mark.parametrize(
    ("function", "name", "description", "content"),
    [
        (BOUND, "look_up", *LOOKED_UP),
        (functools.update_wrapper(functools.partial(BOUND), look_up), "look_up", *LOOKED_UP),
        (
            functools.partial(named(functools.partial(look_up, "db"), "find"), limit=1, user="me"),
            "find",
            *LOOKED_UP,
        ),
        (Search(), "Search", "Search the notes.", "Oslo"),
        (functools.partial(Search()), "Search", "Search the notes.", "Oslo"),
        (Search().count, "count", "Count the notes.", "4"),
        (Visit, "Visit", "Plan a visit.", '{"place":{"name":"Oslo"}}'),
    ],
)
def test_any_callable_can_be_a_tool(function, name, description, content):
    tools = Tools(function)
    assert (tools[0].name, tools[0].description) == (name, description)
    assert list(tools[0].parameters["properties"]) == ["place"]
    assert tools.run_sync(calls(name, place={"name": "Oslo"})) == [ToolResult("c0", content)]


def test_a_cached_function_can_be_a_tool():
    @functools.cache
    def double(number: int) -> int:
        return 2 * number

    assert Tools(double).run_sync(calls("double", number=2))[0].content == "4"


def test_the_model_cannot_set_what_a_partial_has_bound():
    [result] = Tools(BOUND).run_sync(calls("look_up", place={"name": "Oslo"}, user="root"))
    assert result.is_error and "user" in result.content


@pytest.mark.parametrize("options", [{"on_error": "ignore"}, {"parallel": 4}])
def test_invalid_tools_options_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Tools(fine, **options)


def test_joined_tools_keep_their_own_on_error():
    lenient, strict = Tools(raising(KeyError()), on_error="result"), Tools(fine)
    assert [tool.name for tool in strict + lenient] == ["fine", "fail"]
    assert (len(lenient), len(strict)) == (1, 1)
    assert [r.content for r in (strict + lenient).run_sync(calls("fail", "fine"))] == [
        "KeyError",
        "fine",
    ]
    with pytest.raises(KeyError):
        (Tools(fine, on_error="result") + Tools(raising(KeyError()))).run_sync(calls("fail"))
    with pytest.raises(ValueError, match="fine"):
        strict + strict


@pytest.mark.anyio
@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_an_exception_can_become_an_error_result(kind):
    async def slow() -> str:
        await anyio.sleep(0.02)
        return "done"

    tools = Tools(raising(OSError("disk full"), kind), slow, on_error="result")
    assert await tools.run(calls("fail", "slow")) == [
        ToolResult("c0", "OSError: disk full", is_error=True),
        ToolResult("c1", "done"),
    ]


def test_a_validators_exception_is_treated_as_the_tools_own():
    class Odd(BaseModel):
        name: str

        @field_validator("name")
        @classmethod
        def look_up(cls, name):
            raise KeyError(name)

    def take(odd: Odd) -> None: ...

    with pytest.raises(KeyError):
        Tools(take).run_sync(calls("take", odd={"name": "a"}))
    [result] = Tools(take, on_error="result").run_sync(calls("take", odd={"name": "a"}))
    assert result.content == "KeyError: 'a'"


ODD_FAILURES = [
    asyncio.CancelledError(),
    ExceptionGroup("two", [KeyError(), OSError()]),
    SystemExit(3),
    KeyboardInterrupt(),
    TimeoutError(),
    Error("timeout", "of a call inside the tool"),
]


@pytest.mark.anyio
@pytest.mark.parametrize("kind", ["plain", "async"])
@pytest.mark.parametrize("failure", ODD_FAILURES, ids=repr)
async def test_run_raises_a_tools_exception_unchanged(failure, kind):
    with pytest.raises(type(failure)) as caught:
        await Tools(raising(failure, kind), fine).run(calls("fine", "fail"))
    assert caught.value is failure


@pytest.mark.parametrize("failure", [*ODD_FAILURES, StopIteration()], ids=repr)
def test_run_sync_raises_a_tools_exception_unchanged(failure):
    with pytest.raises(type(failure)) as caught:
        Tools(raising(failure)).run_sync(calls("fail"))
    assert caught.value is failure


def test_an_exit_is_raised_even_when_exceptions_become_results():
    [result] = Tools(raising(asyncio.CancelledError()), on_error="result").run_sync(calls("fail"))
    assert result == ToolResult("c0", "CancelledError", is_error=True)
    with pytest.raises(SystemExit):
        Tools(raising(SystemExit()), on_error="result").run_sync(calls("fail"))


@pytest.mark.anyio
async def test_tool_calls_can_run_in_sequence_and_stop_at_a_failure():
    log = []

    def write() -> None:
        time.sleep(0.02)
        log.append("write")

    async def read() -> None:
        log.append("read")

    tools = Tools(write, raising(KeyError()), parallel=False) + Tools(read)
    await tools.run(calls("write", "read", "write"))
    assert log == ["write", "read", "write"]
    with pytest.raises(KeyError):
        await tools.run(calls("read", "fail", "write"))
    assert log[3:] == ["read"]


class Booking:
    """A tool that waits for ever, and cleans up as is usual on the event loop that runs it."""

    def __init__(self, backend):
        self.needs_shield = backend == "trio"
        self.has_started = self.has_cleaned_up = False

    async def book(self) -> None:
        self.has_started = True
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=self.needs_shield):
                await anyio.sleep(0.02)
                self.has_cleaned_up = True


@pytest.mark.anyio
async def test_no_tool_keeps_running_after_another_fails(anyio_backend):
    booking, started, ended = Booking(anyio_backend), threading.Event(), threading.Event()

    def write() -> None:
        started.set()
        time.sleep(0.1)
        ended.set()

    async def fail() -> None:
        await eventually(lambda: started.is_set() and booking.has_started)
        raise KeyError

    with pytest.raises(KeyError):
        await Tools(write, booking.book, fail).run(calls("write", "book", "fail"))
    assert ended.is_set() and booking.has_cleaned_up


@pytest.mark.anyio
@pytest.mark.parametrize("options", [{}, {"on_error": "result"}, {"parallel": False}], ids=str)
async def test_a_cancelled_tool_finishes_its_cleanup(anyio_backend, options):
    booking = Booking(anyio_backend)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(Tools(booking.book, **options).run, calls("book"))
        await eventually(lambda: booking.has_started)
        tasks.cancel_scope.cancel()
    assert booking.has_cleaned_up


@pytest.mark.parametrize("options", [{}, {"on_error": "result"}, {"parallel": False}], ids=str)
def test_native_asyncio_cancellation_lets_a_tool_clean_up(options):
    booking = Booking("asyncio")

    async def main():
        task = asyncio.create_task(Tools(booking.book, **options).run(calls("book")))
        await eventually(lambda: booking.has_started)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and booking.has_cleaned_up

    asyncio.run(main())


@pytest.mark.anyio
async def test_slow_plain_tools_leave_the_shared_threads_free():
    all_started, release = threading.Barrier(51), threading.Event()

    def slow() -> None:
        all_started.wait(30)
        release.wait(30)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(Tools(slow).run, calls(*["slow"] * 50))
        await eventually(lambda: all_started.n_waiting == 50)
        await anyio.to_thread.run_sync(all_started.wait, 30)
        release.set()
