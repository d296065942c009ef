"""Sums up a stream's chunks as the `body` of a `Wire`, which the chat writer reads."""

from .._building.merging import joined, latest
from .._values.jsontext import Object, only_objects, without
from ._choice import REASONING_KEYS

# What a writer takes from the completion instead. Some servers repeat the text in the last two.
CHUNK_CONTENT = ("choices", "usage", "obfuscation", "p")
CHOICE_CONTENT = ("index", "delta", "finish_reason", "message", "text")
DELTA_CONTENT = ("content", "refusal", "tool_calls", *REASONING_KEYS)
_IN_PARTS = ("role", "images", "reasoning_details", "extra_content")
_CALL_CONTENT = ("index", "id", "type", "function", "custom", "extra_content")


def first_choice(chunk: Object) -> Object | None:
    return next((c for c in only_objects(chunk.get("choices")) if not c.get("index")), None)


def summarise(chunks: list[Object]) -> Object:
    """Return the unread fields of the response, its choice, its message and each tool call."""
    choices = [choice for chunk in chunks if (choice := first_choice(chunk))]
    deltas = only_objects([choice.get("delta", choice.get("message")) for choice in choices])
    response = latest(without(chunk, CHUNK_CONTENT) for chunk in chunks)
    if created := next(filter(None, (chunk.get("created") for chunk in chunks)), None):
        response["created"] = created
    others = [without(choice, CHOICE_CONTENT) for choice in choices]
    # A list in a choice, and in its `logprobs`, is about that chunk's tokens alone.
    per_token = ({k: v for k, v in c.items() if type(v) is list or k == "logprobs"} for c in others)
    return {
        "response": response,
        "choice": latest(without(c, ("logprobs",)) for c in others) | joined(per_token),
        "message": joined(without(delta, (*DELTA_CONTENT, *_IN_PARTS)) for delta in deltas),
        "calls": _calls(deltas),
        "text_keys": [
            key for key in (*REASONING_KEYS, "content", "refusal") if _has_text(deltas, key)
        ],
        "mirrors_reasoning": any(
            delta.get("reasoning") and delta["reasoning"] == delta.get("reasoning_content")
            for delta in deltas
        ),
        "has_usage_in_choice": any(c.get("usage") and c.get("choices") for c in chunks),
    }


def _has_text(deltas: list[Object], key: str) -> bool:
    """An empty string counts, since it is not the same as null to a client."""
    return any(isinstance(delta.get(key), str) for delta in deltas)


def _calls(deltas: list[Object]) -> Object:
    """Return the unread fields of the tool calls, by their ids."""
    ids: dict[str, str] = {}  # by index
    pieces: dict[str, list[Object]] = {}
    for piece in (piece for delta in deltas for piece in only_objects(delta.get("tool_calls"))):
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
