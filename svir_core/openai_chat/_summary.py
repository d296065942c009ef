"""Sums up a stream's chunks as the `body` of a `Wire`, which the chat writer reads."""

from .._building.merging import joined, latest
from .._values.jsontext import Object, only_objects, without
from ._choice import REASONING_KEYS

# The keys that a summary leaves out, because they are padding or the completion says the same. Some
# servers repeat the delta in a choice's `message` or `text`.
CHUNK_CONTENT = ("choices", "usage", "obfuscation", "p")
CHOICE_CONTENT = frozenset({"index", "delta", "finish_reason", "message", "text"})
DELTA_CONTENT = ("content", "refusal", "tool_calls", *REASONING_KEYS)
_READ_OF_A_DELTA = {*DELTA_CONTENT, "role", "images", "reasoning_details", "extra_content"}
TEXT_KEYS = (*REASONING_KEYS, "content", "refusal")
_CALL_CONTENT = ("index", "id", "type", "function", "custom", "extra_content")


def first_choice(chunk: Object) -> Object | None:
    if isinstance(choices := chunk.get("choices"), list):
        for choice in choices:
            if isinstance(choice, dict) and not choice.get("index"):
                return choice
    return None


def summarise(chunks: list[Object]) -> Object:
    """Return the unread fields of the response, its choice, its message and each tool call.

    Most chunks have no unread field that the one before lacked, and so leave nothing to merge.
    """
    heads: list[Object] = []
    choices: list[Object] = []
    messages: list[Object] = []
    calls: list[Object] = []
    text_keys: set[str] = set()
    created, mirrors_reasoning, has_usage_in_choice = None, False, False
    for chunk in chunks:
        if [head := without(chunk, CHUNK_CONTENT)] != heads[-1:]:
            heads.append(head)
            created = created or head.get("created")
        if chunk.get("usage") and chunk.get("choices"):
            has_usage_in_choice = True
        if not (choice := first_choice(chunk)):
            continue
        if not CHOICE_CONTENT.issuperset(choice):
            choices.append(without(choice, CHOICE_CONTENT))
        if not isinstance(delta := choice.get("delta", choice.get("message")), dict):
            continue
        if not _READ_OF_A_DELTA.issuperset(delta):
            messages.append(without(delta, _READ_OF_A_DELTA))
        if "tool_calls" in delta:
            calls += only_objects(delta["tool_calls"])
        for key, value in delta.items():
            if isinstance(value, str):  # even an empty one, which to a client is not null
                text_keys.add(key)
        if delta.get("reasoning") and delta["reasoning"] == delta.get("reasoning_content"):
            mirrors_reasoning = True
    return {
        "response": latest(heads) | ({"created": created} if created else {}),
        "choice": _choice(choices) if choices else {},
        "message": joined(messages) if messages else {},
        "calls": _calls(calls) if calls else {},
        "text_keys": [*filter(text_keys.__contains__, TEXT_KEYS)],
        "mirrors_reasoning": mirrors_reasoning,
        "has_usage_in_choice": has_usage_in_choice,
    }


def _choice(choices: list[Object]) -> Object:
    """Merge the choices. Their lists and `logprobs` are joined, since each covers one chunk."""
    per_token = (
        {k: v for k, v in c.items() if type(v) is list or k == "logprobs"} for c in choices
    )
    return latest([without(choice, ("logprobs",)) for choice in choices]) | joined(per_token)


def _calls(fragments: list[Object]) -> Object:
    """Return the unread fields of the tool calls, by their ids."""
    ids: dict[str, str] = {}  # by index
    pieces: dict[str, list[Object]] = {}
    for piece in fragments:
        index = str(piece.get("index"))
        if isinstance(piece.get("id"), str) and piece["id"]:
            ids[index] = piece["id"]
        others = without(piece, _CALL_CONTENT)
        for key in ("function", "custom"):
            if isinstance(piece.get(key), dict):
                others[key] = without(piece[key], ("name", "arguments", "input"))
        if index in ids:
            pieces.setdefault(ids[index], []).append(others)
    return {id: latest(others) for id, others in pieces.items()}
