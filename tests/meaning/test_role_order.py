"""A history is reordered for a server that refuses its roles, and keeps all its content."""

import json
from itertools import pairwise

import pytest

from svir_core import Image, Message, ToolResult

from .refusals import NO_DEVELOPER, NO_RESULT, NOT_ABOUT_ROLES, ROLE_ORDERS
from .servers import AFTER_A_CALL, HI, PNG, USER, Backend, dropped, roles_of, short

pytestmark = pytest.mark.anyio

IMAGE = Image.from_bytes(PNG, media_type="image/png")
RULES = HI.replace(system="One.")
LATER_SYSTEM = RULES.replace(messages=[*RULES.messages, Message("system", ["Two."])])

# For each fault: a request that has it, how a server sees it, and the roles that are then accepted.
FAULTS = {
    "a later system message": (LATER_SYSTEM, lambda roles: "system" in roles[1:], "system user"),
    "two of one role": (
        RULES.user("Two.", IMAGE),
        lambda roles: ("user", "user") in pairwise(roles),
        "system user",
    ),
    "a user after a result": (
        AFTER_A_CALL.replace(system="One.").user("Two."),
        lambda roles: ("tool", "user") in pairwise(roles),
        "system user assistant tool assistant user",
    ),
    "an assistant first": (
        RULES.replace(messages=()).assistant("Two.").user("Hi"),
        lambda roles: roles[1:2] == ["assistant"],
        "system user assistant user",
    ),
    "any system message": (LATER_SYSTEM, lambda roles: "system" in roles, "user"),
}
CASES = [(fault, *refusal) for fault, refusals in ROLE_ORDERS.items() for refusal in refusals]


def refusing(fault, message):
    return lambda body: FAULTS[fault][1](roles_of(body)) and message


@pytest.mark.parametrize(("fault", "server", "message"), CASES, ids=short)
@pytest.mark.parametrize("status", [400, 500])
async def test_a_refused_order_of_roles_is_mended_and_remembered(fault, server, message, status):
    request, _, roles = FAULTS[fault]
    backend = Backend("chat", refusing(fault, message), status=status)
    assert (await backend.ask(request)).adjustments == ("role_order",)
    accepted = backend.sent[-1]
    assert roles_of(accepted) == roles.split()
    assert all(text in json.dumps(accepted) for text in ("One.", "Two.", "Hi"))

    await backend.ask(request.assistant("Yes.").user("More."))
    [next_turn] = backend.sent
    assert next_turn["messages"][:-2] == accepted["messages"]
    assert (await backend.ask(HI)).adjustments == ()


async def test_the_order_of_roles_stays_without_adapt():
    backend = Backend("chat", lambda body: "System message must be at the beginning.", adapt=False)
    await backend.fail(LATER_SYSTEM)
    assert len(backend.sent) == 1


@pytest.mark.parametrize(("server", "status", "message"), NOT_ABOUT_ROLES, ids=short)
async def test_other_errors_leave_the_roles_alone(server, status, message):
    backend = Backend("chat", lambda body: message, status=status, adapt="all")
    await backend.fail(LATER_SYSTEM.user("A").user("B").assistant("C"))
    assert all(body["messages"] == backend.sent[0]["messages"] for body in backend.sent)


async def test_the_message_for_a_tools_image_is_set_apart_from_the_result():
    request = AFTER_A_CALL.replace(messages=AFTER_A_CALL.messages[:-1])
    backend = Backend(
        "chat", refusing("a user after a result", "Unexpected role 'user' after role 'tool'")
    )
    await backend.ask(request.tool_results([ToolResult("call_1", "Rain.", attachments=[IMAGE])]))
    assert roles_of(backend.sent[-1]) == ["user", "assistant", "tool", "assistant", "user"]
    assert backend.sent[-1]["messages"][-1]["content"][-1]["type"] == "image_url"


async def test_system_messages_become_the_instructions_on_responses():
    backend = Backend(
        "responses", lambda body: "system" in roles_of(body) and "System messages are not allowed"
    )
    await backend.ask(LATER_SYSTEM)
    assert (backend.sent[-1]["instructions"], roles_of(backend.sent[-1])) == (
        "One.\n\nTwo.",
        ["user"],
    )


@pytest.mark.parametrize(("server", "message"), NO_DEVELOPER, ids=short)
async def test_a_refused_developer_becomes_the_system_and_others_keep_theirs(server, message):
    backend = Backend("chat", lambda body: "developer" in roles_of(body) and message)
    response = await backend.serve(messages=[{"role": "developer", "content": "One."}, USER])
    assert dropped(response) == {"role_order"}
    assert backend.sent[-1]["messages"] == [{"role": "system", "content": "One."}, USER]
    messages = [{"role": "system", "content": "One."}, USER, {"role": "system", "content": "Two."}]
    assert not dropped(await backend.serve(messages=messages))
    assert backend.values("messages") == [messages]


@pytest.mark.parametrize(("server", "message"), NO_RESULT, ids=short)
async def test_a_callers_call_without_a_result_gets_a_stand_in_once_it_is_refused(server, message):
    call = {"id": "call_1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    backend = Backend("chat", lambda body: "tool" not in roles_of(body) and message)
    response = await backend.serve(
        messages=[USER, {"role": "assistant", "tool_calls": [call]}, USER]
    )
    assert dropped(response) == {"role_order"}
    assert [*map(roles_of, backend.sent)] == [
        ["user", "assistant", "user"],
        ["user", "assistant", "tool", "user"],
    ]
