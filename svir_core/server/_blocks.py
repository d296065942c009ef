"""The part of a writer that turns deltas and parts into blocks.

svir's events are a flat run of deltas. On the wire, most protocols group text into *blocks*, which
are opened, added to and closed one at a time. `BlockWriter` decides when each of those happens, and
a protocol's subclass says what bytes that takes. A delta is always written inside a block of its
own part.

What makes this hard is signatures. A backend signs its reasoning, and wants the signature back with
the next request. The signature is known only when the part ends, and a protocol can only attach it
as the block closes. There are three cases:

- The part ends while its block is open, and is of the caller's own protocol. The block is closed
  with the signature.
- The part is of another protocol. Its signature is packed into a *carrier* (see `_carrier`), which
  takes the place of the block's signature. Where blocks have no signature, or the part is not
  reasoning, the part joins an outline, which goes out in the next carrier or with the tool calls.
- The block had to be *closed early*, because a delta of another part came before this one ended.
  The part is then *late*: it joins the outline too, even if it is of the caller's own protocol.
"""

from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from json.encoder import encode_basestring_ascii
from typing import Any, ClassVar

from .._building.open_parts import OpenParts, PartEnd
from .._http.framing import SERVER_SENT_EVENTS, Framing
from .._values.answer import image_in, is_commentary
from .._values.citations import Citation, citations_of_part
from .._values.errors import Error
from .._values.jsontext import Object
from .._values.media import UNKNOWN_TYPE, split_data_url
from .._values.parts import AnswerPart, Image, Opaque, Reasoning, Text, opaque_of
from ._carrier import outline, seal
from ._events import event_text

_AFTER_COMMENTARY = "\n\n"


class BlockWriter(ABC):
    framing: ClassVar[Framing] = SERVER_SENT_EVENTS  # its `content_type` is that of the stream
    _protocol: ClassVar[str]
    # Whether a block of reasoning has a place for a signature.
    # If not, all reasoning waits for the carrier that goes with the tool calls.
    _signs_blocks: ClassVar[bool] = True
    # Whether the protocol can label text as commentary.
    # If not, a blank line sets the model's commentary apart from the text after it.
    _marks_commentary: ClassVar[bool] = False

    def __init__(self) -> None:
        self._output: list[str] = []
        self._is_streaming = True
        self._in_pieces: Callable[[str], list[str]] = _in_one_piece

        self._open_kind: type[Text] | type[Reasoning] | None = None
        self._source = ""  # of the reasoning that is open
        self._pieces: list[str] = []  # of the block that is open
        # The event for a delta of the open block, cut where the text goes. While a subclass has it
        # set, `_append_more` writes a run of deltas from it, and does not call `_write_delta`.
        self._template: Sequence[str] = ()
        self._prefix = ""  # what the open block has before its part's text
        self._follows_commentary = False
        self._open_id: int | None = None  # of the part whose deltas the open block holds
        self._closed_early: set[int | None] = set()  # the ids of the parts that are late
        self._open_parts = OpenParts()
        self._outline: list[Object] = []  # for the next carrier
        # Another protocol's citations of the web: for the block that is closing, and those of the
        # whole answer that no block has taken yet.
        self._citations: list[Citation] = []
        self._loose_citations: list[Citation] = []
        self._text_length = 0  # of the parts that have ended

    # What a protocol's subclass implements.

    @abstractmethod
    def _open_block(self, part: Text | Reasoning | None) -> None:
        """Open a block of the `_open_kind`. `part` is known only if none of it came in deltas."""

    @abstractmethod
    def _write_delta(self, text: str) -> None: ...

    @abstractmethod
    def _close_block(self, part: Text | Reasoning, carrier: str | None) -> None:
        """Reasoning is signed with the `carrier`, or if there is none, with its own signature."""

    @abstractmethod
    def _write_own(self, data: Mapping[str, Any]) -> None:
        """Write an `Opaque` part of this protocol."""

    @abstractmethod
    def _write_image(self, image: Image) -> None: ...

    def _is_signed_here(self, part: Reasoning) -> bool:
        """Say whether the reasoning that is open needs no carrier."""
        return bool(self._own(part.opaque))

    def _needs_carrier(self, part: Reasoning) -> bool:
        """Say whether unsigned reasoning would be lost, where blocks have no signatures."""
        return not part.opaque

    def _sets_block_aside(self) -> bool:
        """Leave the open block open beside the next one, if the protocol can, and say so."""
        return False

    def _closes_late(self, part: Text | Reasoning) -> bool:
        """Close the part's block if it was set aside, and say whether it was."""
        return False

    # Helpers for the subclasses.

    def _send(self, data: Object, name: str = "") -> None:
        if self._is_streaming:
            self._output.append(event_text(data, name, self.framing))

    def _send_text(self, before: str, text: str, after: str) -> None:
        """Send an event that `around_gap` has written once. That is far quicker than `_send`."""
        self._output.append(f"{before}{encode_basestring_ascii(text)}{after}")

    def _own(self, opaque: Opaque | None) -> Mapping[str, Any]:
        return opaque.data if opaque and opaque.protocol == self._protocol else {}

    def _inline(self, image: Image) -> tuple[str, str] | None:
        """Return an image's media type and its base64, or None if it is only at its URL."""
        if image.path is not None:
            raise self._cannot_say("an image that is a path")
        if image.data is None:
            return split_data_url(image.url or "")
        return image.media_type or "", b64encode(image.data).decode()

    def _cannot_say(self, what: str) -> Error:
        detail = f"the answer has {what}, which the {self._protocol} protocol cannot carry"
        return Error("invalid_output", detail)

    # From deltas and parts to blocks.

    def _begin_block(
        self,
        kind: type[Text] | type[Reasoning],
        source: str,
        part: Text | Reasoning | None = None,
    ) -> None:
        self._close_early()
        self._open_kind, self._source, self._template = kind, source, ()
        self._open_block(part)
        if kind is Text and self._follows_commentary:
            self._follows_commentary, self._prefix = False, _AFTER_COMMENTARY
            self._append(self._prefix)

    def _append(self, text: str) -> None:
        self._pieces.append(text)
        if self._is_streaming:
            self._write_delta(text)

    def _append_more(self, texts: list[str]) -> None:
        """Add the texts of deltas that follow one of the open block's, with nothing in between."""
        self._open_parts.add_more(texts)
        if template := self._template:
            self._pieces += texts
            self._output += map(str.join, map(encode_basestring_ascii, texts), repeat(template))
        else:
            for text in texts:
                self._append(text)

    def _is_only_carried(self, part: AnswerPart) -> bool:
        """Say whether a part shows nowhere in this protocol, and at most travels in a carrier."""
        if isinstance(part, Text):
            return not part.text and not self._own(part.opaque)
        return isinstance(part, Opaque) and not self._own(part) and not image_in(part)

    def _end_part(self, part: Text | Reasoning | Image | Opaque) -> None:
        end = self._open_parts.end(part)
        if self._is_only_carried(part):
            if isinstance(part, Opaque) and (media_type := _media_type(part)):
                raise self._cannot_say("audio" if media_type.startswith("audio/") else "a file")
            self._add_to_carrier(part)
        elif isinstance(part, Text | Reasoning):
            self._end_prose(part, end)
            self._follows_commentary |= is_commentary(part) and not self._marks_commentary
        elif isinstance(part, Opaque) and self._own(part):
            self._close_early()
            self._write_own(part.data)
        elif image := image_in(part):
            self._close_early()
            self._write_image(image)

    def _end_prose(self, part: Text | Reasoning, end: PartEnd) -> None:
        """Write what no delta brought of a text or reasoning part, and close its block."""
        is_open = end.part_id == self._open_id
        is_late = bool(end.streamed) and not (
            is_open and end.is_aligned and end.part_id not in self._closed_early
        )
        missing = part.text[len(end.streamed) :]
        if not is_open and (missing or not is_late):
            self._begin_block(type(part), getattr(part, "source", ""), None if is_late else part)
            self._open_id, is_open = end.part_id, True
        for piece in self._in_pieces(missing):
            self._append(piece)
        if isinstance(part, Text):
            self._text_length += len(part.text)
        if not is_late:
            self._citations = self._take_citations(part) if isinstance(part, Text) else []
            self._close(replace(part, text=self._prefix + part.text) if self._prefix else part)
            self._citations = []
            return
        if is_open:
            self._close_early()
        if not self._closes_late(part) and (part.opaque or isinstance(part, Text)):
            self._add_to_carrier(part, is_late=self._signs_blocks)

    def _take_citations(self, part: Text) -> list[Citation]:
        """Return the citations for the text that has just ended, as they index its block."""
        found = [*citations_of_part(part)] if part.opaque and not self._own(part.opaque) else []
        if loose := self._loose_citations:
            end = self._text_length
            found += [each.moved(len(part.text) - end) for each in loose if (each.end or 0) <= end]
            self._loose_citations = [each for each in loose if (each.end or 0) > end]
        return [citation.moved(len(self._prefix)) for citation in found if citation.url]

    def _close(self, part: Text | Reasoning) -> None:
        carrier = None
        if isinstance(part, Text) or not self._signs_blocks:
            self._add_to_carrier(part)
        elif not self._is_signed_here(part):
            self._outline.append(outline(part, is_shown=True))
            carrier = self._take_carrier()
        self._close_block(part, carrier)
        self._open_kind, self._open_id, self._pieces, self._prefix = None, None, [], ""

    def _close_early(self) -> None:
        """Close the block that is open, if any, though its part has not been announced."""
        if kind := self._open_kind:
            text = "".join(self._pieces)
            self._closed_early.add(self._open_id)
            part = Text(text) if kind is Text else Reasoning(text, self._source or "reasoning")
            is_signed = isinstance(part, Reasoning) and self._signs_blocks
            if not self._sets_block_aside():
                self._close_block(part, seal([outline(part, is_shown=True)]) if is_signed else None)
            self._open_kind, self._open_id, self._pieces, self._prefix = None, None, [], ""

    def _add_to_carrier(self, part: AnswerPart, *, is_late: bool = False) -> None:
        """Add a part to the next carrier, unless it is reasoning that its own block brings back.

        `is_late` says that the block was closed before the part's signature came.
        """
        is_foreign = bool(opaque := opaque_of(part)) and not self._own(opaque)
        if isinstance(part, Reasoning) and not (is_foreign or is_late or self._needs_carrier(part)):
            return
        self._outline.append(outline(part, with_opaque=is_foreign or is_late))

    def _take_carrier(self) -> str | None:
        entries, self._outline = self._outline, []
        return seal(entries)


def _in_one_piece(text: str) -> list[str]:
    return [text] if text else []


def _media_type(part: Opaque) -> str | None:
    """Return the type of a file that the model made as its answer. Gemini sends audio so."""
    media = part.data.get("inlineData") or part.data.get("fileData")
    if not isinstance(media, dict) or part.data.get("thought"):
        return None
    return str(media.get("mimeType") or UNKNOWN_TYPE)
