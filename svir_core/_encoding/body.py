"""The bytes of a request, whose number is known before the first is sent."""

from dataclasses import dataclass
from typing import cast

from .._values.errors import Error
from .._values.parts import Attachment


@dataclass(frozen=True)
class FileSpan:
    """The place of a file in a body: escaped if it is text, else in base64."""

    attachment: Attachment
    length: int  # on the wire
    stamp: tuple[int, ...]  # what the file was when it was measured

    def __len__(self) -> int:
        return self.length


class ImageBytes(bytes):
    """A piece of a body that is an image, which takes far fewer tokens than its size suggests."""


def needs_files() -> Error:
    return Error(
        "attachment",
        "an attachment is a path, and the core reads no file; use from_bytes, or encode_files "
        "and stream_body of svir_adapters",
    )


@dataclass(frozen=True, repr=False)
class Body:
    """An encoded request. `len()` is exact; `bytes()` works when no attachment is a path."""

    segments: tuple[bytes | FileSpan, ...]

    def __len__(self) -> int:
        return sum(map(len, self.segments))

    def __bytes__(self) -> bytes:
        if FileSpan in map(type, self.segments):
            raise needs_files()
        return b"".join(cast("tuple[bytes, ...]", self.segments))

    def __repr__(self) -> str:
        return f"<Body of {len(self)} bytes>"
