"""Collects the data that a server sends with an answer and expects back in the next request."""

from .._building.builder import AnswerBuilder
from .._values.jsontext import Object, is_blank, well_formed

DETAIL_TEXTS = ("text", "summary")  # the keys that hold text in an entry of `reasoning_details`
# These values are never split between chunks, so a different value begins a new entry.
_UNSPLIT_KEYS = ("type", "data", "signature")


def merge(into: Object, new: Object) -> None:
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(into.get(key), dict):
            if type(into[key]) is not dict:
                into[key] = dict(into[key])  # a copy that can be changed
            merge(into[key], value)
        elif key not in into or not is_blank(value):
            into[key] = value


class Echo:
    """Gathers `reasoning_details` and a delta's `extra_content` into one `Opaque` part."""

    def __init__(self, answer: AnswerBuilder) -> None:
        self._answer = answer
        self._data: Object = {}
        self._entries: list[tuple[Object, dict[str, list[str]]]] = []
        self.last_text: list[str] = []  # the pieces of the text that was last added to
        self._by_index: dict[int | None, tuple[Object, dict[str, list[str]]]] = {}

    @property
    def has_details(self) -> bool:
        return bool(self._entries)

    def add_extra_content(self, content: Object) -> None:
        merge(self._data, {"extra_content": content})

    def add_detail(self, piece: Object) -> None:
        index = piece.get("index")
        found = self._by_index.get(index)
        if not found or any(
            piece.get(key) and found[0].get(key) and piece[key] != found[0][key]
            for key in _UNSPLIT_KEYS
        ):
            found = self._by_index[index] = ({}, {})
            self._entries.append(found)
        entry, texts = found
        merge(entry, piece)
        for key in DETAIL_TEXTS:
            if piece.get(key):
                self.last_text = texts.setdefault(key, [])
                self.last_text.append(piece[key])

    def end(self) -> None:
        if self._entries:
            self._data["reasoning_details"] = [
                entry | {key: well_formed("".join(pieces)) for key, pieces in texts.items()}
                for entry, texts in self._entries
            ]
        if self._data:
            self._answer.begin_opaque(self._data)
