"""A summary of a conversation, in a `compaction` item that needs no state on any server."""

import os
from typing import Any

from ..._values.parts import Text
from ..._values.request import Message
from ...server._carrier import seal_summary, summary_in
from ...server._fields import Fields
from .writer import MADE_UP

_INTRODUCTION = "This is a summary of the conversation so far. Carry on from where it ends.\n\n"


def compaction_item(summary: str) -> dict[str, Any]:
    """Return the output item that carries a summary. `read_request` makes a user's text of it.

    As in any carrier, the text is encoded but not encrypted.
    """
    id = f"cmp{MADE_UP}_{os.urandom(12).hex()}"
    return {"type": "compaction", "id": id, "encrypted_content": seal_summary(summary)}


def read_summary(item: Fields) -> Message:
    """Read the summary. A damaged one is an error, since it is all that is left of the history."""
    if not (summary := summary_in(item.need("encrypted_content", str))):
        raise item.fault("encrypted_content", "is damaged")
    item.notes.is_made_up = True
    return Message("user", [Text(_INTRODUCTION + summary)])
