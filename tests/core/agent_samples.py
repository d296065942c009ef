"""Sample requests with tool results, attachments and opaque fields."""

import dataclasses

from svir_core import (
    Message,
    Opaque,
    TextFile,
    ToolCall,
    ToolResult,
)

from .samples import HI, PDF, PNG, TOOL

NOTES = TextFile.from_bytes(b"notes", name="a.txt")

CALLS = Message("assistant", [ToolCall("a", "f", "{}"), ToolCall("b", "f", "{}")])
MARK = {"cache_control": {"type": "ephemeral"}}


def answered(*results, then=()):
    turns = [CALLS, *(Message("tool", [result]) for result in results), *then]
    return HI.replace(messages=[*HI.messages, *turns])


WITH_FILES = answered(
    ToolResult("a", "See.", attachments=[PNG, PDF]),
    ToolResult("b", "", attachments=[NOTES]),
    then=[Message("user", ["And?"])],
)


def marked(protocol, data=MARK):
    """One request for each thing that takes `opaque=`."""
    opaque = Opaque(protocol, data)
    return [
        HI.replace(tools=[dataclasses.replace(TOOL, opaque=opaque)]),
        HI.user(dataclasses.replace(PNG, opaque=opaque)),
        HI.user(dataclasses.replace(PDF, opaque=opaque)),
        answered(ToolResult("a", "x", opaque=opaque)),
        answered(ToolResult("a", "x", attachments=[dataclasses.replace(PNG, opaque=opaque)])),
    ]
