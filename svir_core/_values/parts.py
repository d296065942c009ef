"""The parts that messages and answers are made of."""

import os
import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Self, TypeAlias

from .._protocol_table import PROTOCOL_NAMES
from .checks import (
    assign,
    check,
    check_choice,
    check_name,
    check_number,
    each,
    freeze,
    make_unchecked,
)
from .errors import Error
from .jsontext import parse
from .media import (
    IMAGE_TYPES,
    UNKNOWN_TYPE,
    document_type,
    image_type,
    type_by_name,
    type_by_url,
)
from .stored import stored_as

Detail: TypeAlias = Literal["auto", "low", "high", "original"]
StrPath: TypeAlias = str | os.PathLike[str]


@stored_as("opaque")
@dataclass(frozen=True)
class Opaque:
    """JSON that svir does not read, and sends as it is on `protocol`.

    Other protocols leave it out, unless it is part of a user's or a tool's content. The model must
    see that, so there they raise `unsupported`.
    """

    protocol: str
    data: Mapping[str, Any]

    def __post_init__(self) -> None:
        check("protocol", self.protocol, str)
        if self.protocol not in PROTOCOL_NAMES:  # such data would silently never be sent
            raise ValueError(f"protocol must be one of {', '.join(map(repr, PROTOCOL_NAMES))}")
        assign(self, "data", freeze("data", self.data))

    @classmethod
    def _from_stored(cls, protocol: str, data: Mapping[str, Any]) -> "Opaque":
        """Earlier releases accepted any protocol name, and what they stored must still open."""
        check_name("protocol", protocol)
        return make_unchecked(cls, protocol=protocol, data=freeze("data", data))


_MAYBE_OPAQUE = Opaque | None

# A history has hundreds of texts, tool calls and results. So those three classes first test for
# their usual form, which is several times quicker than the checks that name a fault.


@stored_as("text")
@dataclass(frozen=True)
class Text:
    """Text. `opaque` holds what its protocol wants back with it, such as citations."""

    text: str
    _: KW_ONLY
    opaque: Opaque | None = None

    def __post_init__(self) -> None:
        if type(self.text) is not str or self.opaque is not None:
            check("text", self.text, str)
            check("opaque", self.opaque, _MAYBE_OPAQUE)


@stored_as("reasoning")
@dataclass(frozen=True)
class Reasoning:
    """A model's reasoning. `source` is the wire's name for where it came.

    Redacted or encrypted reasoning has no text, only its `opaque`.
    """

    text: str
    source: str
    _: KW_ONLY
    opaque: Opaque | None = None

    def __post_init__(self) -> None:
        check("text", self.text, str)
        check_name("source", self.source)
        check("opaque", self.opaque, _MAYBE_OPAQUE)


@stored_as("tool_call")
@dataclass(frozen=True)
class ToolCall:
    """A whole call of a tool. `arguments` is JSON text, as the model wrote it."""

    id: str
    name: str
    arguments: str
    _: KW_ONLY
    opaque: Opaque | None = None

    def __post_init__(self) -> None:
        are_strings = type(self.id) is type(self.name) is type(self.arguments) is str
        if not (are_strings and self.id and self.name and self.opaque is None):
            check_name("id", self.id)
            check_name("name", self.name)
            check("arguments", self.arguments, str)
            check("opaque", self.opaque, _MAYBE_OPAQUE)

    def json(self) -> dict[str, Any]:
        """Parse the arguments. Raises `invalid_output` unless they are a JSON object."""
        value = parse(self.arguments)
        if not isinstance(value, dict):
            raise Error(
                "invalid_output",
                "the call's arguments are not a JSON object; tell the model so in a ToolResult",
            )
        return value


def opaque_of(part: object) -> "Opaque | None":
    """Return a part's opaque data. An `Opaque` part is nothing but that."""
    return part if isinstance(part, Opaque) else getattr(part, "opaque", None)


def make_call_id(*seed: object) -> str:
    """Hash `seed` into nine letters and digits: Mistral takes no other id."""
    import hashlib  # here, because it loads OpenSSL and few answers need it

    alphabet = string.ascii_letters + string.digits
    digest = hashlib.sha256(ascii(seed).encode()).digest()
    return "".join(alphabet[byte % len(alphabet)] for byte in digest[:9])


@dataclass(frozen=True, kw_only=True)
class Attachment:
    """Content in memory, or in a file that is read only while the request is sent."""

    data: bytes | None = field(default=None, repr=False)
    path: str | None = None
    media_type: str | None = None

    def _check(self, *sources: object) -> None:
        if sum(source is not None for source in (self.data, self.path, *sources)) != 1:
            raise ValueError("an attachment has one source: use from_path or from_bytes")
        if self.data is not None:
            check("data", self.data, bytes | bytearray | memoryview)
            assign(self, "data", bytes(self.data))
        if self.path is not None:
            check_name("path", self.path)
            assign(self, "path", _absolute(self.path))
        check("media_type", self.media_type, str | None)
        if self.data is not None or self.path is not None:
            check("media_type", self.media_type, str)
            if not re.fullmatch(r"[\w.+-]+/[\w.+-]+", self.media_type or "", re.ASCII):
                raise ValueError("media_type must look like 'image/png'")


def _absolute(path: str) -> str:
    """Pin a path, so that it names the same file after a change of the working directory."""
    if os.path.isabs(path):
        return path
    # `abspath` would also resolve "..", which names another file after a symbolic link.
    return os.path.join(os.getcwd(), path) if os.pardir in path else os.path.abspath(path)


@stored_as("image")
@dataclass(frozen=True, kw_only=True)
class Image(Attachment):
    """An image. Make one with `from_path`, `from_bytes` or `from_url`.

    `detail` is how closely the model looks, on OpenAI's protocols. `opaque` holds fields for one
    protocol, such as `cache_control`.
    """

    url: str | None = None
    detail: Detail | None = None
    opaque: Opaque | None = None

    def __post_init__(self) -> None:
        self._check(self.url)
        check("opaque", self.opaque, _MAYBE_OPAQUE)
        if self.url is not None:
            check("url", self.url, str)
            if not re.match(r"https?://|data:", self.url, re.IGNORECASE):
                raise ValueError("an image's URL must start with https://, http:// or data:")
        if self.detail is not None:
            check_choice("detail", self.detail, Detail)

    @classmethod
    def from_path(
        cls,
        path: StrPath,
        *,
        media_type: str | None = None,
        detail: Detail | None = None,
        opaque: Opaque | None = None,
    ) -> Self:
        """Name a file, which is read each time that it is sent. Its suffix tells its type."""
        path = os.fspath(path)
        if not (media_type := media_type or IMAGE_TYPES.get(os.path.splitext(path)[1].lower())):
            raise ValueError(f"{path!r} does not end in {', '.join(IMAGE_TYPES)}: give media_type=")
        return cls(path=path, media_type=media_type, detail=detail, opaque=opaque)

    @classmethod
    def from_bytes(
        cls,
        data: bytes,
        *,
        media_type: str,
        detail: Detail | None = None,
        opaque: Opaque | None = None,
    ) -> Self:
        """Hold an image in memory. Its first bytes decide its type, if they are a known kind's."""
        image = cls(data=data, media_type=media_type, detail=detail, opaque=opaque)
        assign(image, "media_type", image_type(image.data or b"", media_type))
        return image

    @classmethod
    def from_url(
        cls, url: str, *, detail: Detail | None = None, opaque: Opaque | None = None
    ) -> Self:
        """Give a `data:` URL, or one that the server fetches. svir never does."""
        return cls(url=url, detail=detail, opaque=opaque)


@stored_as("document")
@dataclass(frozen=True, kw_only=True)
class Document(Attachment):
    """A file of any type, such as a PDF, a spreadsheet or audio.

    Make one with `from_path`, `from_bytes` or `from_url`. A protocol that has no place for its type
    raises `unsupported`. `opaque` holds fields for one protocol, such as `cache_control`.
    """

    name: str
    url: str | None = None
    opaque: Opaque | None = None

    def __post_init__(self) -> None:
        self._check(self.url)
        check_name("name", self.name)
        check("opaque", self.opaque, _MAYBE_OPAQUE)
        if self.url is not None:
            check("url", self.url, str)
            if not re.match(r"https?://", self.url, re.IGNORECASE):
                raise ValueError("a document's URL must start with https:// or http://")

    @classmethod
    def from_path(
        cls, path: StrPath, *, media_type: str | None = None, opaque: Opaque | None = None
    ) -> Self:
        """Name a file, which is read each time that it is sent. Its type is as for bytes."""
        path = os.fspath(path)
        media_type = media_type or type_by_name(path) or UNKNOWN_TYPE
        return cls(path=path, name=os.path.basename(path), media_type=media_type, opaque=opaque)

    @classmethod
    def from_bytes(
        cls, data: bytes, *, name: str, media_type: str | None = None, opaque: Opaque | None = None
    ) -> Self:
        """Hold a file in memory. Its type goes by its first bytes, `media_type`, then `name`."""
        check_name("name", name)
        label = media_type or type_by_name(name) or UNKNOWN_TYPE
        document = cls(data=data, name=name, media_type=label, opaque=opaque)
        assign(document, "media_type", document_type(document.data or b"", label))
        return document

    @classmethod
    def from_url(
        cls,
        url: str,
        *,
        name: str | None = None,
        media_type: str | None = None,
        opaque: Opaque | None = None,
    ) -> Self:
        """Give a URL that the server fetches. svir never does."""
        check("url", url, str)
        name = name or url.partition("#")[0].partition("?")[0].rpartition("/")[2] or "document"
        return cls(url=url, name=name, media_type=media_type or type_by_url(url), opaque=opaque)


@stored_as("text_file")
@dataclass(frozen=True, kw_only=True)
class TextFile(Attachment):
    """UTF-8 text, sent inside the message's text and marked with its name."""

    name: str
    escaped_len: int | None = None

    def __post_init__(self) -> None:
        self._check()
        check_name("name", self.name)
        check_number("escaped_len", self.escaped_len, int | None)
        try:
            (self.data or b"").decode()
        except UnicodeDecodeError:
            raise ValueError(f"{self.name!r} is not UTF-8 text") from None

    @classmethod
    def from_path(
        cls, path: StrPath, *, media_type: str | None = None, escaped_len: int | None = None
    ) -> Self:
        """Name a file, which is read each time that it is sent.

        With `escaped_len`, it is not also read to measure it. That number
        is `len(json.dumps(text, ensure_ascii=False).encode()) - 2`.
        """
        path = os.fspath(path)
        return cls(
            path=path,
            name=os.path.basename(path) or path,
            media_type=media_type or "text/plain",
            escaped_len=escaped_len,
        )

    @classmethod
    def from_bytes(cls, data: bytes, *, name: str) -> Self:
        """Hold a text in memory."""
        return cls(data=data, name=name, media_type="text/plain")


@stored_as("tool_result")
@dataclass(frozen=True)
class ToolResult:
    """What a tool gave for the call with the id `call_id`.

    `attachments` are images, documents and text files beside the text. `opaque` holds fields for
    one protocol, such as `cache_control`.
    """

    call_id: str
    content: str
    _: KW_ONLY
    is_error: bool = False
    attachments: Sequence[Image | Document | TextFile] = ()
    opaque: Opaque | None = None

    def __post_init__(self) -> None:
        are_strings = type(self.call_id) is type(self.content) is str
        if not (are_strings and self.call_id and self.is_error is False and self.opaque is None):
            check_name("call_id", self.call_id)
            check("content", self.content, str, "; images and documents go in attachments=")
            check("is_error", self.is_error, bool)
            check("opaque", self.opaque, _MAYBE_OPAQUE)
        if self.attachments != ():
            assign(self, "attachments", each("attachments", self.attachments, _ATTACHMENT))


_ATTACHMENT = Image | Document | TextFile

UserPart: TypeAlias = Text | Image | TextFile | Document | Opaque
AnswerPart: TypeAlias = Text | Reasoning | ToolCall | Image | Opaque
Part: TypeAlias = UserPart | AnswerPart | ToolResult
