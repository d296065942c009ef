"""Writing a `Reply` in a protocol's wire format, with the same writers that the gateway uses."""

import re

from svir_core import Completion, FinishReason, Model, Request, Text, Usage, error_for
from svir_core._values.jsontext import parse
from svir_core.server._events import to_json
from svir_core.server._failures import Failure
from svir_core.server._role import ServerRole, write_models
from svir_core.server._writer import write_failure, write_scripted

from ._reply import Reply


def answer_body(role: ServerRole, model: str | None, reply: Reply, body: bytes) -> bytes:
    """Write a successful response. The request is not validated, so a test may send anything."""
    fields = parse(body.decode(errors="replace"))
    fields = fields if isinstance(fields, dict) else {}
    model = model or str(fields.get("model") or "mock")
    request = Request(model, include_usage=bool(reply.usage) or role.wants_usage(fields))
    reasoning = [role.signed_reasoning(reply.reasoning, "mock")] if reply.reasoning else []
    texts = [reply.reasoning, reply.text, *(call.arguments for call in reply.calls)]
    completion = Completion(
        FinishReason(reply.finish or ("tool_calls" if reply.calls else "stop")),
        [*reasoning, *([Text(reply.text)] if reply.text else []), *reply.calls],
        usage=reply.usage or Usage(1, sum(len(_split_into_words(text)) for text in texts)),
        id="mock",
    )
    return write_scripted(role.Writer(request), completion, _split_into_words)


def error_body(role: ServerRole, reply: Reply) -> bytes:
    kind = error_for(reply.status, {}, to_json({"error": {"message": reply.text}}).encode()).kind
    return write_failure(role.Writer, Failure(kind, reply.status, reply.text))


def models_body(names: list[str]) -> bytes:
    return to_json(write_models([*map(Model, names)])).encode()


def _split_into_words(text: str) -> list[str]:
    return re.findall(r"\s+\S*|\S+", text)
