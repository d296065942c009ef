"""Passing a caller's own JSON on to a backend of the same protocol.

svir's values do not keep every detail of spelling, but a backend may care about each: Anthropic's
prompt cache and its signed thinking both depend on the exact blocks. So on one protocol the body
starts from the caller's JSON, and only what has changed since it was read is written anew. A change
always wins, so what a layer has removed is never sent.

**The history** is compared as values. Messages that are still equal to those that were read are
sent as the items that they were read from. The others are encoded as usual.

**The other fields** get a three-way merge. The request is encoded twice, once as it was read and
once as it is now. Where those two agree nothing has changed, and the caller's field stands. Where
they differ, the new one replaces the caller's. The first encoding leaves out what svir itself adds
for streaming, so that shows up as a change too. If the list of tools has changed, each tool that
has not is still the caller's.

Most requests are not changed at all, apart from the model. A protocol that can say what svir itself
adds (`RequestFormat.write_own`) is then spared both encodings.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any, NamedTuple

from .._values.jsontext import Object, get_path, with_path
from .._values.origin import Origin, Span
from .._values.request import Message, Request
from .options import OPTIONS

# Objects whose keys are separate options. Any other object is replaced whole if it changes.
CONTAINERS = (
    "stream_options",
    "reasoning",
    "text",
    "output_config",
    "generationConfig",
    "toolConfig",
    "options",
)


# Keys that are read into an option, beside the path that the table has for it.
_ALSO_READ = {
    ("chat", "logprobs"): "top_logprobs",
    ("messages", "response_format"): "output_format",
    ("gemini", "logprobs"): "generationConfig.logprobs",
}
_GEMINI_FUNCTIONS = ("functionDeclarations", "function_declarations")
_NOT_CONTENT = ("model", "include_usage", "headers", "context", "origin")
_content_of = attrgetter(*(each.name for each in fields(Request) if each.name not in _NOT_CONTENT))
_OUTDATED = object()  # differs from anything that is encoded


class Unchanged(NamedTuple):
    """Messages `start` to `end` of a request, and the caller's items that say the same."""

    start: int
    end: int
    items: Sequence[Any]


def is_as_read(request: Request, origin: Origin) -> bool:
    """Say whether the caller's JSON still says all that the request does, apart from the model."""
    return (
        _content_of(request) == _content_of(origin.as_read)
        and bool(request.include_usage) == bool(origin.as_read.include_usage)
        and None not in map(attrgetter("items"), origin.history)
    )


def find_unchanged(messages: Sequence[Message], spans: Sequence[Span]) -> Iterator[Unchanged]:
    """Find the spans that are still among the messages, in linear time."""
    usable = [span for span in spans if span.items is not None and span.messages]
    by_identity = {id(span.messages[0]): span for span in usable}
    by_outline: defaultdict[object, deque[Span]] | None = None  # for equal copies
    position = 0
    while position < len(messages):
        if not (span := by_identity.get(id(messages[position]))):
            if by_outline is None:
                by_outline, kept = defaultdict(deque), set(map(id, messages))
                for each in usable:
                    if id(each.messages[0]) not in kept:
                        by_outline[_outline(each.messages[0])].append(each)
            similar = by_outline[_outline(messages[position])]
            span = similar.popleft() if similar else None
        end = position + len(span.messages) if span else position
        if span and tuple(messages[position:end]) == span.messages:
            yield Unchanged(position, end, span.items or ())
            position = end
        else:
            position += 1


def _outline(message: Message) -> object:
    """Return something hashable that equal messages share, and most others do not."""
    names = "text", "id", "call_id"
    return message.role, *(getattr(part, name, None) for part in message.parts for name in names)


def mark_changed_options(
    before: Object, request: Request, as_read: Request, protocol: str
) -> Object:
    """Make each option that has changed differ in `before`, at every key that it is read from.

    Without this, the merge would miss a key that svir never writes, such as an older spelling, and
    a value that svir leaves out, such as a `tool_choice` without tools.
    """
    for name, option in OPTIONS.items():
        if option.is_extra or getattr(request, name) == getattr(as_read, name):
            continue
        for path in filter(None, (option.paths.get(protocol), _ALSO_READ.get((protocol, name)))):
            if get_path(before, path) is None:
                before = with_path(before, path, _OUTDATED)
    return before


def merge_changes(
    callers: Mapping[str, Any],
    before: Mapping[str, Any],
    after: Mapping[str, Any],
    usual_spelling: Callable[[str], str],
) -> Object:
    """Apply to the caller's fields what has changed between `before` and `after`.

    `usual_spelling` gives svir's own name for one of the caller's keys.
    """
    merged = dict(callers)
    changed = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    spellings = defaultdict(list)
    for key in callers if changed else ():
        spellings[usual_spelling(key)].append(key)
    for key in sorted(changed, key=after.__contains__):  # a removal must not undo an addition
        old, new, spelled = before.get(key, {}), after.get(key), spellings[usual_spelling(key)]
        own = callers[spelled[0]] if spelled else None
        if key in CONTAINERS and all(isinstance(each, dict) for each in (own, old, new or {})):
            key, new = spelled[0], merge_changes(own or {}, old, new or {}, usual_spelling) or None
        elif key == "tools" and isinstance(new, list):
            new = _with_callers_tools(new, dict(_named_tools(old)), dict(_named_tools(own)))
        for other in spelled:
            if other != key or new is None:
                merged.pop(other, None)
        if new is not None:
            merged[key] = new
    return merged


def _with_callers_tools(
    tools: list[Any], before: Mapping[str, Any], callers: Mapping[str, Any]
) -> list[Any]:
    """Put the caller's declaration in the place of each that is still as it was `before`."""
    merged = []
    for tool in tools:
        if (name := _name_of(tool)) in callers and before.get(name) == tool:
            tool = callers[name]
        elif isinstance(tool, dict) and isinstance(inner := tool.get(_GEMINI_FUNCTIONS[0]), list):
            tool = {**tool, _GEMINI_FUNCTIONS[0]: _with_callers_tools(inner, before, callers)}
        merged.append(tool)
    return merged


def _named_tools(tools: object) -> Iterator[tuple[str, Any]]:
    """Yield each declaration that has a name, with it. Gemini has them one level down."""
    for tool in tools if isinstance(tools, list) else [tools]:
        if name := _name_of(tool):
            yield name, tool
        elif isinstance(tool, dict):
            for key in filter(tool.get, _GEMINI_FUNCTIONS):
                inner = tool[key] if isinstance(tool[key], list) else [tool[key]]
                yield from ((name, each) for each in inner if (name := _name_of(each)))


def _name_of(tool: Any) -> str:
    """Return the name of a tool that the caller runs. A hosted tool is never respelled."""
    if not isinstance(tool, dict) or tool.get("type") not in (None, "function", "custom"):
        return ""
    match tool:
        case {"function": {"name": str(name)}} | {"custom": {"name": str(name)}}:
            return name
        case {"name": str(name)}:
            return name
    return ""
