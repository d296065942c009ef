"""Numbered prompts, and a helper that sends many of them through a cache at once."""

import anyio

from svir_core import Request

from .calls import is_hit, scripted


def numbered(number):
    return Request("m").user(f"prompt {number} " + "x" * (number % 5 * 2000))


def is_right(answer, number):
    return answer.text == numbered(number).messages[0].text.upper()


async def ask_all(cache, numbers):
    """Ask all at once, and return how many were hits."""

    async def ask_one(number):
        answer = await client.complete(numbered(number))
        assert is_right(answer, number)
        hits.append(is_hit(answer))

    hits = []
    async with scripted(cache) as client, anyio.create_task_group() as tasks:
        for number in numbers:
            tasks.start_soon(ask_one, number)
    return sum(hits)
