"""Writing a `Reply` in a protocol's wire format, with the same writers that the gateway uses."""

import math
import re
import zlib
from collections.abc import Sequence

from svir_core import Completion, Embeddings, FinishReason, Model, Request, Text, Usage, error_for
from svir_core._values.jsontext import parse
from svir_core.server import ModelsRoute, Route, ServerRole, parse_body
from svir_core.server._events import to_json
from svir_core.server._failures import Failure
from svir_core.server._writer import write_failure, write_scripted

from ._reply import Reply

_DIMENSIONS = 256


def answer_body(route: Route, reply: Reply, body: bytes) -> bytes:
    """Write a successful response. The request is not validated, so a test may send anything."""
    fields = parse(body.decode(errors="replace"))
    fields = fields if isinstance(fields, dict) else {}
    role, model = route.role, route.model or str(fields.get("model") or "mock")
    request = Request(model, include_usage=bool(reply.usage) or role.wants_usage(fields))
    reasoning = [role.signed_reasoning(reply.reasoning, "mock")] if reply.reasoning else []
    texts = [reply.reasoning, reply.text, *(call.arguments for call in reply.calls)]
    completion = Completion(
        FinishReason(reply.finish or ("tool_calls" if reply.calls else "stop")),
        [*reasoning, *([Text(reply.text)] if reply.text else []), *reply.calls],
        usage=reply.usage or Usage(1, sum(len(_split_into_words(text)) for text in texts)),
        id="mock",
    )
    return write_scripted(route.writer(request), completion, _split_into_words)


def error_body(role: ServerRole, reply: Reply) -> bytes:
    kind = error_for(reply.status, {}, to_json({"error": {"message": reply.text}}).encode()).kind
    return write_failure(role.Writer, Failure(kind, reply.status, reply.text))


def models_body(route: ModelsRoute, names: Sequence[str]) -> bytes:
    return to_json(route.write([*map(Model, names)])).encode()


def embeddings_body(route: Route, body: bytes) -> bytes:
    """Write a vector for each text. Texts that share more words get vectors that are closer."""
    asked = route.role.embeddings.read(parse_body(body), route.model)
    texts = [re.findall(r"\w+", text.lower()) for text in asked.texts]
    vectors = [_vector(words, asked.dimensions or _DIMENSIONS) for words in texts]
    embeddings = Embeddings(vectors, Usage(sum(map(len, texts)), 0))
    return to_json(route.role.embeddings.write(asked, embeddings)).encode()


def _vector(words: Sequence[str], dimensions: int) -> list[float]:
    counts = [0] * dimensions
    for word in words or [""]:
        counts[zlib.crc32(word.encode()) % dimensions] += 1
    length = math.hypot(*counts)
    return [count / length for count in counts]


def _split_into_words(text: str) -> list[str]:
    return re.findall(r"\s+\S*|\S+", text)
