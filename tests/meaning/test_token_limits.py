"""A limit on tokens that a server refuses is lowered, or is reported as an overflow."""

import pytest

from svir_adapters.testing import Reply

from ..wire import sse
from .refusals import NO_ROOM, NO_ROOM_UNCOUNTED, NOT_ABOUT_THE_LIMIT, OWN_LIMITS
from .servers import HI, Backend, dropped, short

pytestmark = pytest.mark.anyio

CONTEXT = 32768


def at_most_8192(message):
    return lambda body: body.get("max_tokens", 0) > 8192 and message


def filled(template, prompt, asked):
    allowed = max(CONTEXT - asked, 0)
    sizes = {"total": prompt + asked, "text": prompt - 700, "one_more": CONTEXT + 1}
    return template.format(
        context=CONTEXT, prompt=prompt, asked=asked, allowed=allowed, counted=allowed + 1, **sizes
    )


def with_prompt_of(prompt, template):
    def judge(body):
        asked = body["max_tokens"]
        return prompt + asked > CONTEXT and filled(template, prompt, asked)

    return judge


@pytest.mark.parametrize(("server", "message"), OWN_LIMITS, ids=short)
async def test_a_limit_above_the_models_own_is_lowered_and_remembered(server, message):
    for status in 400, 413, 422, 500:
        backend = Backend("chat", at_most_8192(message), status=status)
        assert (await backend.ask(HI.replace(max_tokens=64000))).adjustments == ("max_tokens",)
        assert backend.values("max_tokens") == [64000, 8192]
    assert (await backend.ask(HI.replace(max_tokens=9000))).adjustments == ("max_tokens",)
    assert backend.values("max_tokens") == [8192]
    for limit in 100, None:
        assert (await backend.ask(HI.replace(max_tokens=limit))).adjustments == ()
        assert backend.values("max_tokens") == [limit]


@pytest.mark.parametrize(("server", "template"), NO_ROOM, ids=short)
@pytest.mark.parametrize("asked", [64000, CONTEXT, 30000])
async def test_a_limit_is_lowered_to_the_room_left_and_not_remembered(server, template, asked):
    for prompt, status in (3000, 400), (15000, 413), (CONTEXT - 4096, 422), (16384, 500):
        backend = Backend("chat", with_prompt_of(prompt, template), status=status)
        for _ in range(2):
            assert (await backend.ask(HI.replace(max_tokens=asked))).adjustments == ("max_tokens",)
            assert backend.values("max_tokens") == [asked, CONTEXT - prompt]


@pytest.mark.parametrize(("server", "template"), NO_ROOM, ids=short)
@pytest.mark.parametrize(("prompt", "asked"), [(CONTEXT - 4095, 8000), (31000, 2000), (40000, 500)])
async def test_too_little_room_is_an_overflow_under_any_status(server, template, prompt, asked):
    message = filled(template, prompt, asked)
    replies = [Reply(message, status=status) for status in (400, 413, 422, 500)]
    replies.append(Reply(body=sse({"error": {"message": message, "code": 400}})))
    for reply, adapt in zip(replies, [True, False, "all", True, True], strict=True):
        backend = Backend("chat", lambda body, reply=reply: reply, adapt=adapt)
        error = await backend.fail(HI.replace(max_tokens=asked))
        assert (error.kind, error.retryable, len(backend.sent)) == ("context_overflow", False, 1)


@pytest.mark.parametrize(("server", "template"), NO_ROOM_UNCOUNTED, ids=short)
async def test_the_room_is_found_where_the_server_does_not_count_the_prompt(server, template):
    # The first prompt is far shorter than its estimate, and the second far longer.
    for text, prompt in ("Hi " * 40_000, 3000), ("Hi", 20000), ("hello " * 5000, 6000):
        backend = Backend("chat", with_prompt_of(prompt, template))
        await backend.ask(HI.replace(max_tokens=CONTEXT).user(text))
        assert backend.sent[-1]["max_tokens"] >= 4096 and len(backend.sent) <= 5
    backend = Backend("chat", with_prompt_of(30000, template))
    assert (await backend.fail(HI.replace(max_tokens=CONTEXT))).kind == "context_overflow"
    assert min(backend.values("max_tokens")) == 4096


@pytest.mark.parametrize(("server", "status", "message"), NOT_ABOUT_THE_LIMIT, ids=short)
async def test_other_errors_that_count_tokens_leave_the_limit_alone(server, status, message):
    backend = Backend("chat", lambda body: message, status=status, adapt="all")
    await backend.fail(HI.replace(max_tokens=CONTEXT))
    assert set(backend.values("max_tokens")) == {CONTEXT}


async def test_a_limit_stays_as_it_is_without_adapt():
    backend = Backend("chat", at_most_8192(OWN_LIMITS[0][1]), adapt=False)
    assert (await backend.fail(HI.replace(max_tokens=64000))).kind == "invalid_request"
    assert (await backend.serve(max_tokens=64000)).status_code == 400
    assert backend.values("max_tokens") == [64000]


@pytest.mark.parametrize("front", ["chat", "messages"])
async def test_the_gateway_lowers_a_callers_limit_and_says_so(front):
    backend = Backend("chat", at_most_8192(OWN_LIMITS[0][1]))
    assert dropped(await backend.serve(front, max_tokens=64000)) == {"max_tokens"}
    assert backend.values("max_tokens") == [64000, 8192]


def needs_16(body):
    too_small = "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16"
    return body["max_output_tokens"] < 16 and too_small


def takes_no_limit(body):
    return "max_output_tokens" in body and "Unsupported parameter: max_output_tokens"


@pytest.mark.parametrize(("judge", "accepted"), [(needs_16, 16), (takes_no_limit, None)])
async def test_only_all_raises_or_gives_up_a_limit_and_never_an_operators(judge, accepted):
    async def ceiling(request, call_next):
        is_capped = request.messages[0].text == "Capped"
        return await call_next(request.replace(max_tokens=8) if is_capped else request)

    backend = Backend("responses", judge, layers=[ceiling])
    assert dropped(await backend.serve(max_tokens=8)) == {"max_tokens"}
    assert backend.values("max_output_tokens")[-1] == accepted
    # Neither of these gets what has just been learned.
    capped = await backend.serve(max_tokens=8, messages=[{"role": "user", "content": "Capped"}])
    assert (capped.status_code, backend.values("max_output_tokens")) == (400, [8])
    await backend.fail(HI.replace(max_tokens=8))
    assert backend.values("max_output_tokens") == [8]


async def test_a_callers_newer_name_for_the_limit_becomes_the_older_once_it_is_refused():
    message = "body.max_completion_tokens: Extra inputs are not permitted"
    backend = Backend("chat", lambda body: "max_completion_tokens" in body and message, status=422)
    for limit, attempts in (500, [None, 500]), (600, [600]):
        assert dropped(await backend.serve(max_completion_tokens=limit)) == {"max_tokens_name"}
        assert backend.values("max_tokens") == attempts
    assert not dropped(await backend.serve(max_tokens=500))
