"""Efforts, the forms of thinking, and with `adapt="all"` any preference, after a refusal."""

import json

import pytest

from svir_adapters.testing import Reply
from svir_core import Request, Schema

from .refusals import EFFORTS, FORCED_CALLS, JSON_MODES, MODEL_FAILURES, PREFERENCES
from .servers import AFTER_A_CALL, CALL, CITY, HI, USER, WEATHER, Backend, dropped, short

pytestmark = pytest.mark.anyio

THINK = HI.replace(reasoning_effort="high")
ADAPTIVE = {"type": "adaptive", "display": "summarized"}


@pytest.mark.parametrize(("server", "effort", "nearest", "message"), EFFORTS, ids=short)
async def test_a_refused_effort_becomes_the_nearest_or_is_left_out(
    server, effort, nearest, message
):
    backend = Backend("chat", lambda body: body.get("reasoning_effort") == effort and message)
    for attempts in [effort, nearest], [nearest]:
        answer = await backend.ask(HI.replace(reasoning_effort=effort))
        assert backend.values("reasoning_effort") == attempts
        assert answer.adjustments == ("reasoning_effort",)
    assert dropped(await backend.serve(reasoning_effort=effort)) == {"reasoning_effort"}
    assert backend.values("reasoning_effort") == [effort, nearest]


async def test_no_level_is_tried_twice():
    message = "reasoning_effort must be low or high"
    backend = Backend("chat", lambda body: "reasoning_effort" in body and message)
    await backend.ask(THINK)
    assert backend.values("reasoning_effort") == ["high", "low", None]


async def test_an_older_claude_gets_a_budget_and_no_effort():
    def haiku(body):
        if body["thinking"]["type"] == "adaptive":
            return "adaptive thinking is not supported on this model"
        return "output_config" in body and "This model does not support the effort parameter."

    backend = Backend("messages", haiku)
    for attempts in 3, 1:
        answer = await backend.ask(THINK)
        assert backend.sent[-1]["thinking"] == {"type": "enabled", "budget_tokens": 4000}
        assert (len(backend.sent), answer.adjustments) == (
            attempts,
            ("thinking_budget", "reasoning_effort"),
        )


async def test_a_callers_budget_becomes_adaptive_thinking_and_keeps_its_effort():
    message = (
        '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive" and '
        '"output_config.effort" to control thinking behavior.'
    )
    backend = Backend("messages", lambda body: body["thinking"]["type"] == "enabled" and message)
    effort = {"output_config": {"effort": "high"}}
    budget = {"type": "enabled", "budget_tokens": 2000}
    assert dropped(await backend.serve("messages", thinking=budget, **effort)) == {"thinking_form"}
    assert backend.values("thinking") == [budget, ADAPTIVE]
    assert backend.sent[-1]["output_config"] == {"effort": "high"}
    assert not dropped(await backend.serve("messages", thinking={"type": "adaptive"}, **effort))
    assert backend.values("thinking") == [{"type": "adaptive"}]


@pytest.mark.parametrize(("adapt", "kept"), [(True, "temperature"), ("all", "thinking")])
async def test_thinking_gives_way_to_a_temperature_unless_adapt_is_all(adapt, kept):
    message = "`temperature` may only be set to 1 when thinking is enabled."
    backend = Backend(
        "messages",
        lambda body: "thinking" in body and body.get("temperature", 1) != 1 and message,
        adapt=adapt,
    )
    await backend.ask(THINK.replace(temperature=0))
    assert backend.sent[-1].keys() & {"temperature", "thinking"} == {kept}
    assert backend.sent[-1]["output_config"] == {"effort": "high"}
    assert (await backend.ask(THINK.replace(temperature=1))).adjustments == ()


async def test_thinking_that_one_history_rules_out_is_back_for_the_next():
    message = (
        "messages.1.content.0.type: Expected `thinking` or `redacted_thinking`, but found "
        "`tool_use`. When `thinking` is enabled, a final `assistant` message must start with a "
        "thinking block."
    )
    backend = Backend(
        "messages", lambda body: "thinking" in body and body["messages"][1:] and message
    )
    request = AFTER_A_CALL.replace(reasoning_effort="high")
    assert "thinking" in (await backend.ask(request)).adjustments
    assert (await backend.ask(request.replace(messages=HI.messages))).adjustments == ()
    assert backend.values("thinking") == [ADAPTIVE]


async def test_a_refused_summary_is_left_out_and_the_effort_is_kept():
    message = "Your organization must be verified to generate reasoning summaries."
    backend = Backend("responses", lambda body: "summary" in body["reasoning"] and message)
    assert (await backend.ask(THINK)).adjustments == ("thinking",)
    assert backend.sent[-1]["reasoning"] == {"effort": "high"}


@pytest.mark.parametrize(("server", "fields", "accepted", "message"), PREFERENCES, ids=short)
async def test_only_all_changes_a_refused_preference(server, fields, accepted, message):
    (key, value), *others = fields.items()
    request = Request.from_openai({"model": "m", "messages": [USER], **fields})

    def judge(body):
        return body.get(key) == value and message

    for adapt in False, True:
        assert (await Backend("chat", judge, adapt=adapt).fail(request)).server_message == message
    program, gateway = Backend("chat", judge, adapt="all"), Backend("chat", judge)
    for attempts in [value, accepted], [accepted]:
        names = {*(await program.ask(request)).adjustments}
        assert dropped(await gateway.serve(**fields)) == names
        assert names == {"safety_identifier" if key == "user" else key}
        for backend in program, gateway:
            assert backend.values(key) == attempts
            assert backend.sent[-1].items() >= dict(others).items()


async def test_logprobs_are_a_demand_and_are_not_brought_into_range():
    backend = Backend(
        "chat",
        lambda body: "top_logprobs must be less than or equal to 5; see logprobs",
        adapt="all",
    )
    await backend.fail(HI.replace(logprobs=20))
    assert backend.values("top_logprobs") == [20]


@pytest.mark.parametrize(("server", "status", "message"), FORCED_CALLS, ids=short)
async def test_a_refused_forced_call_is_asked_for_in_the_prompt_and_checked(
    server, status, message
):
    request = HI.replace(tools=[WEATHER], tool_choice=WEATHER)
    answers = [Reply(calls=[CALL]), Reply("It rains.")]

    def judge(body):
        return message if "tool_choice" in body else answers.pop(0)

    assert (await Backend("chat", judge, status=status).fail(request)).server_message == message
    backend = Backend("chat", judge, status=status, adapt="all")
    answer = await backend.ask(request)
    assert (answer.calls, answer.adjustments) == ((CALL,), ("tool_choice",))
    assert "`weather`" in backend.sent[-1]["messages"][-1]["content"]
    assert (await backend.fail(request)).kind == "invalid_output"


@pytest.mark.parametrize(("server", "message"), JSON_MODES, ids=short)
async def test_a_refused_format_is_asked_for_in_the_prompt(server, message):
    def judge(body):
        return message if "response_format" in body else Reply('```json\n{"city": "Oslo"}\n```')

    request = HI.replace(response_format=Schema("place", CITY))
    assert (await Backend("chat", judge).fail(request)).server_message == message
    backend = Backend("chat", judge, adapt="all")
    answer = await backend.ask(request)
    assert (answer.json(), answer.adjustments) == ({"city": "Oslo"}, ("response_format",))
    assert json.dumps(CITY) in backend.sent[-1]["messages"][0]["content"]


@pytest.mark.parametrize(("server", "message"), MODEL_FAILURES, ids=short)
async def test_a_failure_of_the_model_changes_nothing(server, message):
    backend = Backend("chat", lambda body: message, adapt="all")
    await backend.fail(
        THINK.replace(tools=[WEATHER], tool_choice="required", response_format="json")
    )
    assert len(backend.sent) == 1
