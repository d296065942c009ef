"""Writing an answer as Gemini's events, or whole."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..._encoding.context import present
from ..._values.answer import Completion, FinishReason, TokenLogprob
from ..._values.jsontext import Object, parse
from ..._values.parts import Image, Reasoning, Text, ToolCall
from ..._values.usage import Usage
from ...server._failures import Failure
from ...server._writer import GAP, BaseWriter, around_gap
from .._contents import CONTINUATION, SIGNATURE, type_of_url
from .._reader import FINISHES, METADATA

_WORDS = {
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


class Writer(BaseWriter):
    """Writes one answer in Gemini's protocol: the mirror of the `Decoder`.

    The last event has the calls, the finish and the usage. Another protocol's signed reasoning goes
    into the first call's signature, from which `read_request` restores it.
    """

    _protocol = "gemini"
    _id_prefix = ""
    _finishes = tuple(set(_WORDS) - {FinishReason.PAUSED})
    _signs_blocks = False  # clients drop thoughts from their history, and keep a call's signature

    def _write_start(self) -> None:
        self._parts: list[Object] = []  # that no event has taken
        self._token: object = None

    def _open_block(self, part: Text | Reasoning | None) -> None:
        # A signature belongs on its text. Once that has been sent, an empty part has to bear it.
        is_signed_and_unsent = part is not None and bool(self._beside(part))
        self._is_held = is_signed_and_unsent or not self._is_streaming
        self._before, self._after = around_gap(self._response([self._prose(GAP)]))

    def _write_delta(self, text: str) -> None:
        if not self._is_held:
            self._send_text(self._before, text, self._after)

    def _close_block(self, part: Text | Reasoning, carrier: str | None) -> None:
        text, beside = part.text if self._is_held else "", self._beside(part)
        if text or beside:
            self._write_part(beside | self._prose(text))

    def _prose(self, text: str) -> Object:
        return {"text": text} if self._open_kind is Text else {"thought": True, "text": text}

    def _beside(self, part: Text | Reasoning) -> Object:
        return {key: value for key, value in self._own(part.opaque).items() if key != "thought"}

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
        if self._is_streaming:
            self._send(self._response([part]))
        else:
            self._parts.append(part)

    def _write_calls(self, calls: Sequence[ToolCall], carrier: str | None) -> None:
        parts = [*map(self._call, calls)]
        if parts and carrier:  # without calls no signature is needed
            parts[0].setdefault(SIGNATURE, carrier)
        self._parts += parts

    def _call(self, call: ToolCall) -> Object:
        fields: Object = {"name": call.name, "args": self._arguments_object(call)}
        if self._is_scripted and parse(call.arguments or "{}") is None:  # a test's call that is cut
            fields["willContinue"] = True
        own = self._own(call.opaque)
        if not own:  # Gemini must get back no id that it did not give
            fields["id"] = call.id
        return _around("functionCall", fields, own)

    def _write_end(self, completion: Completion) -> None:
        if self._is_streaming:
            self._send(self._whole(completion))

    def _whole(self, completion: Completion) -> Object:
        # Google's SDK leaves an answer out of its history if any of its events has no parts.
        response = self._response(self._parts or [{"text": ""}])
        candidate = response["candidates"][0]
        candidate["finishReason"] = _word(completion)
        if self._token and completion.finish is FinishReason.PAUSED:
            candidate |= {"finishReason": "CONTINUATION", CONTINUATION: self._token}
        candidate |= {key: completion.extra[key] for key in METADATA if key in completion.extra}
        if completion.logprobs:
            candidate["logprobsResult"] = _logprobs(completion.logprobs)
        if completion.usage:
            response["usageMetadata"] = _usage(completion.usage)
        return response

    def _write_failure(self, failure: Failure) -> None:
        self._send(self._error_body(failure))

    def _write_keep_alive(self) -> None:
        self._output.append("\n\n")  # Google's SDK takes a comment for JSON, and fails on it

    @staticmethod
    def _error_body(failure: Failure) -> Object:
        usual = "INVALID_ARGUMENT" if failure.status < 500 else "INTERNAL"
        error = {
            "code": failure.status,
            "message": failure.message,
            "status": _STATUSES.get(failure.status, usual),
            "details": [{"@type": _ERROR_INFO, "reason": failure.kind.upper()}],
        }
        return {"error": error}

    def _response(self, parts: list[Object]) -> Object:
        return {
            "responseId": self._id,
            "modelVersion": self._model,
            "candidates": [{"content": {"role": "model", "parts": parts}, "index": 0}],
        }


def _around(key: str, fields: Object, own: Mapping[str, Any]) -> Object:
    inner = own.get(key)
    return {**own, key: {**inner, **fields} if isinstance(inner, dict) else fields}


def _word(completion: Completion) -> str:
    raw = completion.raw_finish or ""
    if FINISHES.get(raw) is completion.finish is FinishReason.CONTENT_FILTER:
        return raw
    return "STOP" if completion.calls else _WORDS[completion.finish]


def _usage(usage: Usage) -> Object:
    """Here the count of the answer leaves out the thoughts."""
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
