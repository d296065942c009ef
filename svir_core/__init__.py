"""The sans-IO core of svir: values, codecs and errors, on the standard library alone.

`Decoder` and `Encoder` are those of Chat Completions. `svir_core.anthropic_messages`,
`svir_core.openai_responses`, `svir_core.gemini` and `svir_core.ollama` have their own.
"""

from typing import TYPE_CHECKING

from ._decoding.decoder import Limits
from ._encoding.body import Body
from ._endpoint import Endpoint
from ._http.status import error_for, is_event_stream
from ._lazy import lazy_getattr
from ._protocol import WireProtocol
from ._values.answer import (
    Completed,
    Completion,
    Event,
    FinishReason,
    Model,
    PartCompleted,
    ReasoningDelta,
    TextDelta,
    Timing,
    TokenLogprob,
    ToolCallDelta,
)
from ._values.citations import Citation
from ._values.embeddings import Embeddings
from ._values.errors import CutCall, Error, ErrorKind, Partial
from ._values.parts import (
    Document,
    Image,
    Opaque,
    Part,
    Reasoning,
    Text,
    TextFile,
    ToolCall,
    ToolResult,
)
from ._values.repairs import Repair
from ._values.request import Message, Request, Schema, Tool
from ._values.tokens import estimate_tokens
from ._values.usage import Usage

if TYPE_CHECKING:
    from .openai_chat import Decoder, Encoder
else:
    __getattr__ = lazy_getattr(__name__, Decoder=".openai_chat", Encoder=".openai_chat")

__all__ = [
    "Body",
    "Citation",
    "Completed",
    "Completion",
    "CutCall",
    "Decoder",
    "Document",
    "Embeddings",
    "Encoder",
    "Endpoint",
    "Error",
    "ErrorKind",
    "Event",
    "FinishReason",
    "Image",
    "Limits",
    "Message",
    "Model",
    "Opaque",
    "Part",
    "PartCompleted",
    "Partial",
    "Reasoning",
    "ReasoningDelta",
    "Repair",
    "Request",
    "Schema",
    "Text",
    "TextDelta",
    "TextFile",
    "Timing",
    "TokenLogprob",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolResult",
    "Usage",
    "WireProtocol",
    "error_for",
    "estimate_tokens",
    "is_event_stream",
]
