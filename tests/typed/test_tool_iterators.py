"""Tools that return generators and other iterators."""

import json
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pytest
from pydantic import BaseModel

from svir_adapters.typed import Tools
from svir_core import Document, Image, TextFile, ToolCall

IMAGE = Image.from_path("photo.png")


@dataclass(frozen=True, slots=True)
class Box:
    items: Any


class Page(BaseModel):
    items: Iterable[Any]


def generator(items):
    yield from items


async def async_generator(items):
    for item in items:
        yield item


async def coroutine_of_an_iterator(items):
    return iter(items)


def result_of(make_value, **options):
    def tool():
        return make_value()

    return Tools(tool, **options).run_sync([ToolCall("1", "tool", "{}")])[0]


ITERATORS = [generator, iter, reversed, async_generator, coroutine_of_an_iterator]
HOLDERS = {
    "dict": lambda items: {"items": items},
    "list": lambda items: [items],
    "iterator": lambda items: iter([(items,)]),
    "dataclass": Box,
    "model": lambda items: Page(items=items),
}


@pytest.mark.parametrize("iterate", ITERATORS)
@pytest.mark.parametrize("file", [IMAGE, Document.from_path("a.pdf"), TextFile.from_path("a.txt")])
def test_an_attachment_in_a_returned_iterator_is_attached(iterate, file):
    result = result_of(lambda: iterate(["Look.", file]))
    assert (result.content, list(result.attachments)) == ("Look.", [file])


@pytest.mark.parametrize("iterate", ITERATORS)
def test_an_iterator_without_attachments_is_a_json_array(iterate):
    assert result_of(lambda: iterate([1, "a", 1])).content == '[1,"a",1]'


@pytest.mark.parametrize("holder", HOLDERS)
def test_an_attachment_in_a_nested_iterator_is_refused(holder):
    with pytest.raises(TypeError, match="inside another value"):
        result_of(lambda: HOLDERS[holder](generator([1, IMAGE])))


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_nested_iterator_loses_no_item_to_the_search_for_attachments(holder):
    lazy = result_of(lambda: HOLDERS[holder](generator([1, 2])))
    assert "[1,2]" in lazy.content
    assert lazy == result_of(lambda: HOLDERS[holder]([1, 2]))


def test_a_generator_runs_in_the_thread_of_its_tool():
    def start():
        thread = threading.get_ident()
        return (thread == threading.get_ident() for _ in range(1))

    assert json.loads(result_of(start).content) == [True]


def test_an_exception_inside_a_generator_is_the_tools_exception():
    result = result_of(lambda: (1 / n for n in (1, 0)), on_error="result")
    assert result.is_error
    assert result.content.startswith("ZeroDivisionError")
