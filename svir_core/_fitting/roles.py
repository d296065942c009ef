"""Changing the order of a history's roles, for a server whose chat template insists on one.

Each change keeps all the content, and depends only on what came before in the history. So a later
turn begins as this one did, and the server's cache of the prompt holds. The one exception is a
system message that has to move to the front.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from .._encoding.context import attachments_as_parts
from .._encoding.history import in_order
from .._encoding.rules import near
from .._http.wording import any_of
from .._values.parts import Opaque, Part, Text, ToolResult
from .._values.request import Message, Request, Role
from .fitted import Adapt, Fitted
from .refusal import Refusal

_SYSTEM = any_of(
    r"\b(system|developer)\W{0,2}(role|message|prompt|instruction|turn)",
    r"(role|got|support|variant)\W{1,3}(system|developer)\b",
)
# What a refusal may say, and the changes to try for it. The messages are quoted from memory, and
# `tests/meaning/refusals.py` has them in full.
_REFUSALS = {
    any_of(
        # "An assistant message with 'tool_calls' must be followed by tool messages", "messages with
        # role 'tool' must be a response to a preceeding message", "No tool output found" (OpenAI)
        r"must be followed by tool|response to a prece+ding|no tool (output|call) found",
        # "`tool_use` ids were found without `tool_result` blocks immediately after" (Anthropic),
        # "Expected toolResult blocks at messages.2.content" (Bedrock)
        r"(without|expected|number of) .?tool_?result|unexpected .?tool_use_id",
        # "Not the same number of function calls and responses" (Mistral), "Please ensure that
        # function response turn comes immediately after a function call turn" (Gemini)
        r"number of function (calls and )?response|function response turn comes",
        # "tool call result does not follow tool call" (MiniMax), "tool_call_id is not found"
        # (Moonshot)
        r"tool (call )?(result|message|response)s?.{0,40}(immediately|preced|(must|not) follow)",
        r"tool[_ ](call[_ ])?id.{0,80}not found",
    ): ("results", "all_results"),
    # "unknown variant `developer`" (DeepSeek), "Unexpected message role" (Qwen's template)
    near(r"\bdeveloper\b", r"role|not one of", 80) + "|unexpected message role": ("developer",),
    # "System message must be at the beginning" (Qwen's template), "Unexpected role 'system' after
    # role 'tool'" (Mistral), "role: Input should be 'user' or 'assistant'" (Anthropic)
    any_of(
        near(_SYSTEM, r"beginning|\bfirst\b|\bstart\b|\bone\b|multiple|single|position", 60),
        r"unexpected role\W{1,3}system|but got system",
        r"instructions (are|is) required",  # ChatGPT's backend, if the system prompt is a message
        r"system.{0,20}(第一|开头|首)",
        r"role\W{1,3}input should be .user. or",
    ): ("system",),
    # "Unexpected role 'user' after role 'tool'" (Mistral), "Conversation blocks and tool result
    # blocks cannot be provided in the same turn" (Bedrock)
    any_of(
        r"\buser\b.{0,40}\b(after|follow\w{0,3})\b.{0,30}\btool",
        r"\btool\b.{0,40}followed by.{0,20}\b(assistant|user)|tool result.{0,40}same turn",
    ): ("after_results",),
    # "A conversation must start with a user message" (Bedrock), "No user query found in messages"
    # (Qwen's template), "function call turn comes immediately after a user turn" (Gemini)
    any_of(
        r"\bfirst\b.{0,20}(message|role|turn).{0,80}\buser\b|(start|begin)s? with.{0,20}\buser\b",
        r"no user (query|message)|after a user turn",
    ): ("user_first",),
    # "Conversation roles must alternate user/assistant/user/assistant/..." (Gemma's template),
    # "does not support successive user or assistant messages" (DeepSeek), "Expected last role ...",
    # whose type is `invalid_request_message_order` (Mistral)
    any_of(
        near(r"\balternat(e|es|ing)\b", r"\b(roles?|user|messages?|turns?)\b", 60),
        near(r"consecutive|successive|in a row", r"\b(messages?|roles?|turns?)\b", 40),
        r"(message|role)s?[ _]order|order of (the )?(roles|messages)",
        r"unexpected role.{1,20}after|after a user turn",
        # "Cannot have 2 or more assistant messages at the end of the list" (llama.cpp)
        r"(2|two) or more (assistant|user) messages|角色.{0,12}交替",
    ): ("system", "alternate", "after_results", "user_first"),
    # "System role not supported" (Gemma's template), "invalid message role: system" (MiniMax),
    # "Developer instruction is not enabled" (Gemini), "Only user and assistant roles are
    # supported!" (Mistral's template)
    any_of(
        near(_SYSTEM, r"(not|n't) (support|enabled|allowed)|unsupported|invalid message", 40),
        r"only user(,| and) assistant.{0,20}roles|not support .?system",
    ): ("developer", "system", "no_system"),
}
_USUAL_NEIGHBOURS = {
    *(("start", "user"), ("system", "user"), ("user", "assistant"), ("assistant", "user")),
    *(("assistant", "tool"), ("tool", "tool"), ("tool", "assistant")),
}


def propose(refusal: Refusal, adapt: Adapt) -> Iterator[str]:
    for pattern, changes in _REFUSALS.items():
        for change in changes if refusal.says(pattern) else ():
            if change != "all_results" or adapt == "all":
                yield f"role_order:{change}"


def irregularities(request: Request) -> set[tuple[str, str]]:
    """Return the pairs of neighbouring roles in a history that some server might refuse."""
    messages = _with_attachments_apart(_with_system(request), "chat")
    roles = ("developer" if any(map(_is_role_note, m.parts)) else m.role for m in messages)
    return {*pairwise(["start", *roles])} - _USUAL_NEIGHBOURS


def reorder(fitted: Fitted, change: str, protocol: str) -> Fitted:
    """Make one of the changes that `propose` names."""
    request = fitted.request
    before = _with_system(request)
    if not (after := [*_changed(before, change, protocol)]):
        return fitted
    first, *others = after
    texts = [part.text for part in first.parts if isinstance(part, Text) and not part.opaque]
    is_plain_system = first.role == "system" and len(texts) == len(first.parts)
    # Some Responses servers take a system prompt only as `instructions`.
    if is_plain_system and change == "system" and protocol == "responses":
        return fitted.changed("role_order", system="\n\n".join(texts), messages=tuple(others))
    if after == before:
        return fitted
    if request.system and first == before[0]:
        return fitted.changed("role_order", messages=others)
    return fitted.changed("role_order", system=None, messages=after)


def _with_system(request: Request) -> list[Message]:
    opening = [Message("system", [request.system])] if request.system else []
    return [*opening, *request.messages]


def _changed(messages: list[Message], change: str, protocol: str) -> Iterable[Message]:
    match change:
        case "results" | "all_results":
            # Only a caller's history on its own protocol has not been put in order already.
            return in_order(messages, completes=change == "all_results")
        case "developer":
            return _system_as("system", messages)
        case "no_system":
            relabelled = _system_as("user", messages)
            return messages if relabelled == messages else _alternating(relabelled, protocol)
        case "system":
            return _system_first(messages)
        case "alternate":
            return _alternating(messages, protocol)
        case "after_results":
            return _answer_after_results(messages, protocol)
    return _user_first(messages)


def _system_as(role: Role, messages: Sequence[Message]) -> list[Message]:
    """Give this role to the system's and the developer's messages."""
    return [Message(role, _content(m)) if m.role == "system" else m for m in messages]


def _system_first(messages: Sequence[Message]) -> Iterator[Message]:
    """Join all system messages into one at the front."""
    system = [message for message in messages if message.role == "system"]
    if system:
        yield _joined(system)
    yield from (message for message in messages if message.role != "system")


def _alternating(messages: Sequence[Message], protocol: str) -> Iterator[Message]:
    """Merge neighbours of one role."""
    for role, run in groupby(_with_attachments_apart(messages, protocol), lambda m: m.role):
        pieces = [*run]
        yield from pieces if role == "tool" else [_joined(pieces)]


def _answer_after_results(messages: Sequence[Message], protocol: str) -> Iterator[Message]:
    """Put a short assistant's turn between a tool result and a user's message."""
    previous = None
    for message in _with_attachments_apart(messages, protocol):
        if previous == "tool" and message.role in ("user", "system"):
            yield Message("assistant", ["Done."])
        yield message
        previous = message.role


def _user_first(messages: Sequence[Message]) -> Iterator[Message]:
    """Put a short user's turn after the system messages, unless one is there."""
    first = next((n for n, each in enumerate(messages) if each.role != "system"), len(messages))
    yield from messages[:first]
    if first == len(messages) or messages[first].role == "assistant":
        yield Message("user", ["Please begin."])
    yield from messages[first:]


def _with_attachments_apart(messages: Sequence[Message], protocol: str) -> Iterator[Message]:
    """Move the results' attachments into a user's message, where the encoder would do so.

    The server sees that message's role, so it counts in the order of the roles.
    """
    for role, run in groupby(messages, lambda message: message.role):
        pieces = [*run]
        parts = [part for message in pieces for part in message.parts]
        results = [part for part in parts if isinstance(part, ToolResult) and part.attachments]
        if not results or protocol in ("messages", "responses"):
            yield from pieces
            continue
        bare = [replace(p, attachments=()) if isinstance(p, ToolResult) else p for p in parts]
        yield Message(role, bare)
        yield Message("user", [p for r in results for p in attachments_as_parts(r, r.call_id)])


def _joined(messages: list[Message]) -> Message:
    if len(messages) == 1:
        return messages[0]
    parts: list[Part] = []
    for message in messages:
        if parts and message.role == "assistant" and message.text:
            parts.append(Text("\n\n"))  # an answer's texts are joined with nothing between them
        parts += _content(message)
    return Message(messages[0].role, parts)


def _content(message: Message) -> list[Part]:
    """Leave out the note that a system message was a `developer`'s."""
    return [part for part in message.parts if not _is_role_note(part)] or [Text("")]


def _is_role_note(part: Part) -> bool:
    return isinstance(part, Opaque) and part.data.get("role") == "developer"
