"""Writing an answer as Gemini's events, or whole."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..._http.framing import JSON_ARRAY
from ..._values.answer import Completion, FinishReason, TokenLogprob
from ..._values.citations import search_queries
from ..._values.jsontext import Object, as_object, only_objects, parse, present, without
from ..._values.parts import Image, Reasoning, Text, ToolCall
from ..._values.request import Request
from ..._values.usage import Usage
from ..._values.wire import Provenance
from ...server._events import GAP, around_gap, to_json
from ...server._failures import Failure, error_body
from ...server._whole_calls import WholeCallWriter
from .._contents import CONTINUATION, SIGNATURE, type_of_url
from .._reader import FINISHES, METADATA

_FINISH_REASONS = {
    FinishReason.STOP: "STOP",
    FinishReason.TOOL_CALLS: "STOP",
    FinishReason.LENGTH: "MAX_TOKENS",
    FinishReason.PAUSED: "MAX_TOKENS",  # where there is no token to go on from
    FinishReason.CONTENT_FILTER: "SAFETY",
    FinishReason.REFUSAL: "SAFETY",
}
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"
_RETRY_INFO = "type.googleapis.com/google.rpc.RetryInfo"


class Writer(WholeCallWriter):
    """Writes one answer in Gemini's protocol: the mirror of the `Decoder`.

    The last event has the calls, the finish and the usage. Another protocol's signed reasoning goes
    into the next call's signature, from which `read_request` restores it. Its text is shown only
    if the request has `includeThoughts`.
    """

    _protocol = "gemini"
    _id_prefix = ""
    _finishes = tuple(set(_FINISH_REASONS) - {FinishReason.PAUSED})

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._parts: list[Object] = []  # those that have not been sent
        self._token: object = None  # from which a paused answer can be continued
        self._head: Mapping[str, Any] = {}  # the backend's fields beside its candidates
        self._fields: Object = {}  # of its candidate, which go out with the next event
        self._heard_parts: list[Object] = []  # of its latest event

    def _hear(self, event: Object) -> None:
        self._head = without(event, ("candidates", "usageMetadata"))
        candidate = next(iter(only_objects(event.get("candidates"))), {})
        fields = without(candidate, ("content", "index", "finishReason"))
        if not self._fields.keys().isdisjoint(fields):  # each event has other citations
            self._send_parts([{"text": ""}])
        self._fields |= fields if not candidate.get("index") else {}
        content = candidate.get("content")
        self._heard_parts = only_objects(content.get("parts")) if isinstance(content, dict) else []

    def _write_start(self) -> None:
        self._head = self._head or without(self._wire.get("response", {}), ("usageMetadata",))
        source = self._provenance or (self._completion and self._completion.wire)
        is_own = bool(source and source.protocol == self._protocol)
        self._shows_thoughts = is_own or _asks_for_thoughts(self._request)

    def _open_block(self, part: Text | Reasoning | None) -> None:
        self._is_shown = self._open_kind is Text or self._shows_thoughts
        # A signature belongs on its text. Once that has been sent, an empty part has to bear it.
        is_signed_and_unsent = part is not None and bool(self._own_fields(part))
        self._is_held = is_signed_and_unsent or not self._is_streaming
        self._before, self._after = around_gap(self._response([self._prose(GAP)]), "", self.framing)
        self._send_waiting_parts()

    def _write_delta(self, text: str) -> None:
        if len(self._pieces) == 1:  # a signed piece is a part of its own, whose end follows at once
            heard = (part for part in self._heard_parts if part.get("text") == text)
            self._is_held |= any(any(without(p, ("text", "thought")).values()) for p in heard)
        if self._is_held or not self._is_shown:
            return
        if self._fields:
            self._send_parts([self._prose(text)])
        else:
            self._send_text(self._before, text, self._after)

    def _close_block(self, part: Text | Reasoning, carrier: str | None) -> None:
        text = part.text if self._is_held and self._is_shown else ""
        if (fields := self._own_fields(part)) or text:
            self._write_part(fields | self._prose(text))

    def _prose(self, text: str) -> Object:
        return {"text": text} if self._open_kind is Text else {"thought": True, "text": text}

    def _own_fields(self, part: Text | Reasoning) -> Object:
        """Return what Gemini sent beside the text, such as a signature."""
        return without(self._own(part.opaque), ("thought",))

    def _write_own(self, data: Mapping[str, Any]) -> None:
        if CONTINUATION in data:
            self._token = data[CONTINUATION]
        else:
            self._write_part(dict(data))

    def _write_image(self, image: Image) -> None:
        if inline := self._inline(image):
            key, fields = "inlineData", {"mimeType": inline[0], "data": inline[1]}
        else:
            url = image.url or ""
            key, fields = "fileData", {"mimeType": type_of_url(url), "fileUri": url}
        self._write_part(_around(key, fields, self._own(image.opaque)))

    def _write_part(self, part: Object) -> None:
        self._parts.append(part)
        self._send_waiting_parts()

    def _send_waiting_parts(self) -> None:
        """Tool calls wait to share the last event with the finish, unless more follows them."""
        if self._is_streaming and self._parts:
            self._send_parts(self._parts)
            self._parts = []

    def _send_parts(self, parts: list[Object]) -> None:
        response = self._response(parts)
        response["candidates"][0] |= self._fields
        self._fields = {}
        self._send(response)

    def _write_call(self, call: ToolCall, carrier: str | None) -> None:
        """Clients drop thoughts from their history, but keep a tool call's signature."""
        arguments = parse(call.arguments or "{}")
        fields: Object = {"name": call.name, "args": as_object(arguments)}
        if self._is_scripted and arguments is None:  # a test's tool call that is cut
            fields["willContinue"] = True
        own = self._own(call.opaque)
        if not own:  # Gemini must get back no id that it did not give
            fields["id"] = call.id
        signature = {SIGNATURE: carrier} if carrier else {}
        self._parts.append(signature | _around("functionCall", fields, own))

    def _write_end(self, completion: Completion) -> None:
        if self._is_streaming:
            self._send(self._whole(completion))

    def _whole(self, completion: Completion) -> Object:
        # Google's SDK leaves an answer out of its history if any of its events has no parts.
        self._head = without(self._wire.get("response", self._head), ("usageMetadata",))
        response = self._response(self._parts or [{"text": ""}])
        candidate = response["candidates"][0]
        content = {**self._wire.get("content", {}), **candidate["content"]}
        candidate |= self._fields if self._is_relaying else self._other_fields(completion)
        candidate["content"] = content
        candidate["finishReason"] = _finish_reason(completion)
        if self._token and completion.finish is FinishReason.PAUSED:
            candidate |= {"finishReason": "CONTINUATION", CONTINUATION: self._token}
        usage = self._raw_usage or (completion.usage and _usage(completion.usage)) or {}
        own = self._wire.get("response", {}).get("usageMetadata") or {}
        if usage or own:
            response["usageMetadata"] = {**own, **usage}
        return response

    def _other_fields(self, completion: Completion) -> Object:
        """Return the fields of the candidate beside its content, for the answer as a whole."""
        fields = {"logprobsResult": _logprobs(completion.logprobs)} if completion.logprobs else {}
        fields |= self._wire.get("candidate", {})
        if set(METADATA).isdisjoint(completion.extra) and (grounding := _grounding(completion)):
            fields["groundingMetadata"] = grounding
        return fields | {key: completion.extra[key] for key in METADATA if key in completion.extra}

    def _write_failure(self, failure: Failure) -> None:
        """Vercel's SDK reads only the event. Google's JavaScript SDK raises only on bare JSON."""
        self._send(body := self._error_body(failure))
        self._output.append(to_json(body))

    def _write_keep_alive(self, opening: Provenance | None) -> None:
        self._output.append("\n\n")  # Google's SDK takes a comment for JSON, and fails on it

    @staticmethod
    def _error_body(failure: Failure) -> Object:
        usual = "INVALID_ARGUMENT" if failure.status < 500 else "INTERNAL"
        details = [{"@type": _ERROR_INFO, "reason": failure.kind.upper()}]
        if failure.retry_after is not None:
            delay = f"{failure.retry_after:.3f}".rstrip("0").rstrip(".")
            details.append({"@type": _RETRY_INFO, "retryDelay": f"{delay}s"})
        error = {
            "code": failure.status,
            "message": failure.message,
            "status": _STATUSES.get(failure.status, usual),
            "details": details,
        }
        return error_body(failure, error)

    def _response(self, parts: list[Object]) -> Object:
        return {
            **self._head,
            "responseId": self._id,
            "modelVersion": self._model,
            "candidates": [{"content": {"role": "model", "parts": parts}, "index": 0}],
        }


class ArrayWriter(Writer):
    """Writes a stream as one JSON array, as Google does for a request without `alt=sse`."""

    framing = JSON_ARRAY

    def _write_start(self) -> None:
        super()._write_start()
        if self._is_streaming:
            self._output.append("[")

    def _write_end(self, completion: Completion) -> None:
        if self._is_streaming:
            self._output.append(f"{to_json(self._whole(completion))}]")

    def _write_failure(self, failure: Failure) -> None:
        self._output.append(f"{to_json(self._error_body(failure))}]")


def _asks_for_thoughts(request: Request) -> bool:
    """Look for `includeThoughts` in either spelling. A program's own request always gets them."""
    if not request.origin:
        return True
    value: object = request.origin.body
    for names in (
        ("generationConfig", "generation_config"),
        ("thinkingConfig", "thinking_config"),
        ("includeThoughts", "include_thoughts"),
    ):
        value = next(filter(None, map(value.get, names)), None) if isinstance(value, dict) else None
    return value is True


def _around(key: str, fields: Object, own: Mapping[str, Any]) -> Object:
    """Return a part that has `fields` at `key`, laid over its opaque data."""
    inner = own.get(key)
    return {**own, key: {**inner, **fields} if isinstance(inner, dict) else fields}


def _finish_reason(completion: Completion) -> str:
    raw = completion.raw_finish or ""
    if FINISHES.get(raw) is completion.finish is FinishReason.CONTENT_FILTER:
        return raw
    return "STOP" if completion.calls else _FINISH_REASONS[completion.finish]


def _grounding(completion: Completion) -> Object:
    """Write another protocol's citations of the web. Here a segment counts UTF-8 bytes."""
    chunks: dict[str, Object] = {}
    indices: dict[str, int] = {}
    supports = []
    text = completion.text
    for citation in completion.citations:
        if not (url := citation.url):
            continue
        chunks.setdefault(url, {"web": present({"uri": url, "title": citation.title})})
        index = indices.setdefault(url, len(indices))
        if citation.start is not None and citation.end is not None:
            start, end = (len(text[:at].encode()) for at in (citation.start, citation.end))
            cited = text[citation.start : citation.end]
            segment = {"startIndex": start, "endIndex": end, "text": cited}
            supports.append({"segment": segment, "groundingChunkIndices": [index]})
    fields = {
        "webSearchQueries": search_queries(completion.parts, completion.extra),
        "groundingChunks": [*chunks.values()],
        "groundingSupports": supports,
    }
    return {key: value for key, value in fields.items() if value}


def _usage(usage: Usage) -> Object:
    """Write the usage. Gemini's count of the answer leaves out the thoughts."""
    thoughts = usage.reasoning and min(usage.reasoning, usage.output)
    counts = {
        "promptTokenCount": usage.input,
        "cachedContentTokenCount": usage.cached,
        "candidatesTokenCount": usage.output - (thoughts or 0),
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": usage.input + usage.output,
    }
    return present(counts)


def _logprobs(tokens: Sequence[TokenLogprob]) -> Object:
    def candidate(token: TokenLogprob) -> Object:
        return {"token": token.token, "logProbability": max(token.logprob, -9999.0)}

    return {
        "chosenCandidates": [*map(candidate, tokens)],
        "topCandidates": [{"candidates": [*map(candidate, token.top)]} for token in tokens],
    }
