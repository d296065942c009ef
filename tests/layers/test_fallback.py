"""Which targets `Fallback` tries, with and without a cooldown, on trio's virtual clock."""

from contextlib import suppress

import pytest
import trio
import trio.testing

from svir_adapters import EventStream
from svir_adapters.layers import Fallback
from svir_core import Completion, Error, FinishReason, Text

from .calls import HI, scripted

FAILURES = {
    "unreachable": {"kind": "transport", "unsent": True},
    "502": {"kind": "unavailable", "status": 502},
    "529": {"kind": "unavailable", "status": 529},
    "quota": {"kind": "quota_exceeded", "status": 429},
    "key": {"kind": "authentication", "status": 401},
    "429": {"kind": "rate_limited", "status": 429},
    "400": {"kind": "invalid_request", "status": 400},
    "cannot carry": {"kind": "unsupported", "unsent": True},
}


class Chain:
    """The targets a, b and c. Each takes a second, and fails as `failures` says."""

    def __init__(self, shape, cooldown=30, **failures):
        self.failures, self.tried = failures, ""
        c = self.target("c")
        if shape == "nested":
            b = self.target("b", Fallback(c, cooldown=cooldown))
            self.client = self.target("a", Fallback(b, cooldown=cooldown))
        else:
            others = c, self.target("b")
            self.client = self.target("a", *(Fallback(x, cooldown=cooldown) for x in others))

    def target(self, name, *layers):
        async def server(request, call_next):
            self.tried += name
            await trio.sleep(1)
            if failure := self.failures.get(name):
                raise Error(detail=name, **FAILURES[failure])
            return EventStream.of(Completion(FinishReason.STOP, [Text(name)]))

        return scripted(*layers, server, url=f"https://{name}.test")

    async def ask(self, request=HI):
        """Return the targets that were tried."""
        self.tried = ""
        with suppress(Error):
            await self.client.complete(request)
        return self.tried


def run(main):
    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


@pytest.fixture(params=["nested", "flat"])
def shape(request):
    return request.param


@pytest.mark.parametrize(
    ("failures", "tried"),
    [
        *(({"a": down}, ["ab", "b"]) for down in ("unreachable", "502", "529", "quota", "key")),
        ({"a": "429"}, ["ab", "ab"]),
        ({"a": "400"}, ["a", "a"]),
        ({"a": "502", "b": "key"}, ["abc", "c"]),
        ({"a": "429", "b": "502"}, ["abc", "ac"]),
        ({"a": "502", "b": "429", "c": "502"}, ["abc", "b"]),
        ({"a": "429", "b": "429", "c": "502"}, ["abc", "ab"]),
        ({"a": "429", "b": "502", "c": "502"}, ["abc", "a"]),
        ({"a": "502", "b": "502", "c": "502"}, ["abc", "abc"]),
    ],
)
def test_a_target_that_is_down_is_skipped_unless_all_are(shape, failures, tried):
    async def main():
        chain = Chain(shape, **failures)
        return [await chain.ask(), await chain.ask()]

    assert run(main) == tried


@pytest.mark.parametrize(("failure", "tried"), [("quota", "ab"), ("502", "ab"), ("key", "a")])
def test_without_a_cooldown_nothing_is_skipped_and_a_refused_key_is_raised(failure, tried):
    async def main():
        chain = Chain("nested", None, a=failure)
        return [await chain.ask(), await chain.ask()]

    assert run(main) == [tried, tried]


def test_an_inner_fallback_without_a_cooldown_is_not_skipped_while_one_of_its_targets_is_up():
    async def main():
        chain = Chain("nested", a="429", b="502", c="429")
        chain.client = chain.target(
            "a", Fallback(chain.target("c"), cooldown=30), Fallback(chain.target("b"))
        )
        return [await chain.ask(), await chain.ask()]

    assert run(main) == ["abc", "abc"]


def test_after_the_cooldown_one_request_tries_the_target_while_others_skip_it(shape):
    async def main():
        chain = Chain(shape, a="unreachable")
        await chain.ask()
        await trio.sleep(30)
        async with trio.open_nursery() as tasks:
            chain.tried = ""
            for _ in range(20):
                tasks.start_soon(chain.client.complete, HI)
        assert chain.tried.count("a") == 1
        chain.failures = {}
        assert await chain.ask() == "b"
        await trio.sleep(30)
        assert [await chain.ask(), await chain.ask()] == ["a", "a"]

    run(main)


@pytest.mark.parametrize("failure", ["502", "cannot carry"])
def test_a_skipped_target_is_tried_when_no_other_is_of_use(shape, failure):
    async def main():
        chain = Chain(shape, a="502")
        await chain.ask()
        chain.failures = {"b": failure, "c": failure}
        return (await chain.client.complete(HI)).text

    assert run(main) == "a"


@pytest.mark.parametrize(("failure", "tried"), [("key", "a"), ("unreachable", "b")])
@pytest.mark.parametrize(
    "change",
    [
        {"model": "other"},
        {"headers": {"X-Api-Key": "wrong"}},
        {"headers": {"Ocp-Apim-Subscription-Key": "wrong"}},
        {"headers": {"X-Auth-Token": "wrong"}},
    ],
)
def test_a_refusal_of_one_model_or_key_turns_no_other_away(change, failure, tried):
    async def main():
        chain = Chain("nested", a=failure)
        await chain.ask(HI.replace(**change))
        chain.failures = {}
        return await chain.ask()

    assert run(main) == tried


@pytest.mark.parametrize("cooldown", [0, -1, "30", True])
def test_a_bad_cooldown_is_refused_at_once(cooldown):
    with pytest.raises((TypeError, ValueError), match="cooldown"):
        Fallback(scripted(), cooldown=cooldown)
