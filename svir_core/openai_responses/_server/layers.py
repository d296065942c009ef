"""Making a layer's changes hold for the Responses items that are passed on whole."""

from dataclasses import replace

from ..._values.jsontext import only_objects, without
from ..._values.parts import Opaque, Part, Reasoning
from ..._values.request import Message, Request, Tool
from .._tools import IN_THE_INPUT, NAMESPACE

_TEXT_OF_REASONING = {"summary": "summary", "reasoning_text": "content"}  # by a part's source


def with_reasoning_current(request: Request, as_read: Request) -> Request:
    """If the text of some reasoning was changed, put it in the place of its item's own texts."""
    if request.messages == as_read.messages:
        return request

    def current(part: Part) -> Part:
        if not (isinstance(part, Reasoning) and part.opaque) or part.opaque.protocol != "responses":
            return part
        item, key = part.opaque.data, _TEXT_OF_REASONING.get(part.source)
        own = "".join(str(each.get("text") or "") for each in only_objects(item.get(key or "")))
        if not key or "".join(part.text.split()) == "".join(own.split()):  # however it was joined
            return part
        kind = "summary_text" if key == "summary" else "reasoning_text"
        texts = [{"type": kind, "text": part.text}] if part.text else []
        others = without(item, ("content",))
        return replace(part, opaque=Opaque("responses", others | {"summary": [], key: texts}))

    def changed(message: Message) -> Message:
        parts = (*map(current, message.parts),)
        return message if parts == message.parts else Message(message.role, parts)

    return request.replace(messages=[*map(changed, request.messages)])


def with_added_tools_current(request: Request, as_read: Request) -> Request:
    """Make a layer's changes hold for the tools that were declared by an item of the input.

    Such an item is passed on whole. So if one of these tools was changed or removed, the items
    lose all their functions, and those that the request still has are declared at the top.
    """
    if request.tools == as_read.tools:
        return request
    current = {tool.name: tool for tool in request.tools}
    if all(current.get(tool.name) == tool for tool in as_read.tools if _is_added(tool.opaque)):
        return request

    def at_the_top(tool: Tool) -> Tool:
        if not (tool.opaque and _is_added(tool.opaque)):
            return tool
        return replace(tool, opaque=Opaque("responses", tool.opaque.data["tools"][0]))

    def without_functions(part: Part) -> list[Part]:
        if not (isinstance(part, Opaque) and _is_added(part)):
            return [part]
        entries = part.data.get("tools") or ()
        hosted = [each for each in entries if each["type"] not in ("function", "custom", NAMESPACE)]
        return [Opaque("responses", {**part.data, "tools": hosted})] if hosted else []

    messages = []
    for message in request.messages:
        if message.role != "tool":
            messages.append(message)
        elif parts := [new for part in message.parts for new in without_functions(part)]:
            messages.append(Message("tool", parts))
    choice = request.tool_choice
    return request.replace(
        messages=messages,
        tools=[*map(at_the_top, request.tools)],
        tool_choice=at_the_top(choice) if isinstance(choice, Tool) else choice,
    )


def _is_added(opaque: Opaque | None) -> bool:
    return bool(opaque and opaque.data.get("type") == IN_THE_INPUT)
