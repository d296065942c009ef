"""Putting the content of files into a conversation, so that it can be stored whole."""

import dataclasses
from pathlib import Path
from typing import TypeVar

from svir_core import Error, Message, Request
from svir_core._values.parts import Attachment
from svir_core._values.request import map_attachments

T = TypeVar("T", Request, Message)


def embed_files(value: T) -> T:
    """Return a request or a message with each attachment's content in place of its path.

    What `to_dict()` then gives means the same in any folder and on any machine. This reads the
    files at once, and blocks while it does. A file that cannot be read is the error `attachment`.
    """
    if isinstance(value, Request):
        return value.replace(messages=[embed_files(message) for message in value.messages])
    return map_attachments(value, _embed)


def _embed(attachment: Attachment) -> Attachment:
    if attachment.path is None:
        return attachment
    path = Path(attachment.path)
    try:
        if path.is_file():  # to read a pipe or a device might never end
            return dataclasses.replace(attachment, path=None, data=path.read_bytes())
        reason = "it is missing, or no regular file"
    except OSError as error:
        reason = error.strerror or "the system refused"
    except ValueError:
        reason = "it is not UTF-8 text"
    raise Error("attachment", f"{attachment.path!r} cannot be read: {reason}")
