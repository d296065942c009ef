"""From the parts in Gemini's events to the parts of an answer."""

from binascii import a2b_base64
from contextlib import suppress

from .._building.builder import AnswerBuilder, Append
from .._building.pending import PendingCall, PendingText
from .._values.errors import Error
from .._values.jsontext import Object, field, objects, other_fields, safe_copy, serialise
from .._values.parts import Image, Opaque
from ._arguments import PartialArguments

SOURCE = "summary"  # Gemini shows only a summary of its thoughts

_TEXT_KEYS = frozenset({"text", "thought"})
_CALL_PART_KEYS = frozenset({"functionCall", "text", "thought"})
_CALL_KEYS = frozenset({"name", "args", "partialArgs", "willContinue"})
_IMAGE_PART_KEYS = frozenset({"inlineData", "text", "thought"})
_BLOB_KEYS = frozenset({"mimeType", "data"})
_BESIDE_CONTENT = frozenset({"text", "thought", "thoughtSignature"})


class PartReader:
    def __init__(self, answer: AnswerBuilder) -> None:
        self._answer = answer
        self._open_text: PendingText | None = None  # unsigned text or reasoning, which may continue
        self._call: tuple[PendingCall, PartialArguments] | None = None  # an unfinished tool call

    def read(self, part: Object) -> bool:
        """Read a part, and say whether it has any content."""
        if _TEXT_KEYS.issuperset(part):
            return self._read_text(part, {})
        if (call := field(part, "functionCall", dict)) is not None:
            self._read_text(part, {})
            self._read_call(call, other_fields(part, _CALL_PART_KEYS))
        elif image := self._image_in(part):
            self._read_text(part, {})
            self._close_text()
            self._answer.add_image(image)
        elif part.get("text") or _holds_nothing_else(part):
            return self._read_text(part, other_fields(part, _TEXT_KEYS))
        else:
            self._close_text()
            self._answer.close(self._answer.begin_opaque(safe_copy(part)))
        return True

    def appender(self, part: Object) -> Append | None:
        """Return what adds more to the part that was just read, if that was plain text."""
        if not self._open_text or not _TEXT_KEYS.issuperset(part):
            return None
        if self._open_text.source:
            return self._answer.reasoning_appender(self._open_text, SOURCE)
        return self._answer.text_appender(self._open_text)

    def end(self) -> None:
        """End the open tool call, leaving its JSON unclosed so that it counts as truncated."""
        if self._call:
            (call, arguments), self._call = self._call, None
            self._answer.add_to_call(call, arguments.text().removesuffix("}"))

    def _read_text(self, part: Object, opaque: Object) -> bool:
        """Read text or reasoning, and say whether there was any.

        Consecutive unsigned pieces are joined into one part. A signed piece gets a part of its own,
        because its signature must be sent back with exactly the text that it came with.
        """
        answer, text = self._answer, field(part, "text", str) or ""
        if not text and not opaque:
            return False
        source = SOURCE if part.get("thought") is True else None
        pending = self._open_text
        if opaque or not pending or pending.source != source:
            self._close_text()
            pending = self._open_text = answer.begin_text(source)
            pending.opaque = {"thought": True, **opaque} if source else opaque
        if source:
            answer.add_reasoning(pending, source, text)
        else:
            answer.add_text(pending, text)
        if opaque:
            self._close_text()
        return bool(text)

    def _close_text(self) -> None:
        if self._open_text:
            self._answer.close(self._open_text)
            self._open_text = None

    def _image_in(self, part: Object) -> Image | None:
        """Return the part's image, unless it is a draft that the model made while reasoning."""
        blob = field(part, "inlineData", dict)
        if not blob or part.get("thought") is True:
            return None
        media_type = field(blob, "mimeType", str) or ""
        if not media_type.startswith("image/"):
            return None
        own = other_fields(part, _IMAGE_PART_KEYS)
        if inner := other_fields(blob, _BLOB_KEYS):
            own["inlineData"] = inner
        opaque = Opaque(self._answer.protocol, own) if own else None
        with suppress(ValueError):
            if data := from_base64(field(blob, "data", str) or ""):
                return Image.from_bytes(data, media_type=media_type, opaque=opaque)
        raise Error("protocol", "an image is not in base64, or has no valid type")

    def _read_call(self, function: Object, own: Object) -> None:
        answer = self._answer
        name, id = field(function, "name", str), field(function, "id", str)
        whole, pieces = field(function, "args", dict), objects(function, "partialArgs")
        if self._call and name and not (id and id == self._call[0].id):
            self.end()
        if self._call:
            call, arguments = self._call
            call.opaque = (call.opaque or {}) | own
        elif name or whole or pieces:
            self._close_text()
            call, arguments = answer.begin_call(), PartialArguments()
            # Even where it is empty, this tells the encoder that Gemini made the tool call.
            call.opaque = own | {"functionCall": other_fields(function, _CALL_KEYS)}
            if not pieces and not function.get("willContinue"):
                answer.add_to_call(call, serialise(whole or {}), id, name)
                return
            answer.add_to_call(call, "", id, name)
            self._call = call, arguments
        else:
            return
        arguments.update(whole or {})
        for piece in pieces:
            arguments.add(piece)
        if not function.get("willContinue"):
            self._call = None
            answer.add_to_call(call, arguments.text())


def _holds_nothing_else(part: Object) -> bool:
    return all(value is None for key, value in part.items() if key not in _BESIDE_CONTENT)


def from_base64(text: str) -> bytes:
    """Google's JSON allows both alphabets, with or without padding. Raises `ValueError`."""
    standard = text.replace("-", "+").replace("_", "/")
    return a2b_base64(standard + "=" * (-len(text) % 4), strict_mode=True)
