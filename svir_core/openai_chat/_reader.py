"""Reading a stream of Chat Completions chunks."""

from functools import partial

from .._decoding.counts import read_usage
from .._decoding.decoder import BaseDecoder
from .._decoding.fast_path import Add, Lane, Path
from .._decoding.finish import is_graver, read_finish
from .._http.status import error_in_stream
from .._values.answer import FinishReason
from .._values.errors import Error
from .._values.jsontext import Object, field, keep_others, mend, objects
from .._values.repairs import Repair
from ._calls import StrictCalls
from ._choice import Choice, is_filtered, read_choice
from ._dialects import Choices, misplaced_usage
from ._echo import Echo, merge
from ._lenient_calls import LenientCalls

_PADDING = ("obfuscation", "p")
_CHUNK_KEYS = frozenset({"id", "object", "created", "model", "choices", "usage", *_PADDING})
_FINISHES = {
    reason: FinishReason(reason) for reason in ("stop", "tool_calls", "length", "content_filter")
}
_DELTA = ("choices", 0, "delta")


class Decoder(BaseDecoder):
    """Reads one Chat Completions response. The outcome never depends on how its bytes were cut."""

    _protocol = "chat"

    def _start(self) -> None:
        draft = self._draft
        self._choices = Choices(draft)
        self._calls = StrictCalls(draft) if draft.strict else LenientCalls(draft)
        self._echo = Echo(draft)
        self._delta_extra: Object = {}
        self._finish: FinishReason | None = None
        self._raw_finish: str | None = None
        self._has_begun = self._has_content = self._has_refusal = self._is_filtered = False
        # Whether each came after the last piece of the answer.
        self._finish_is_last = self._usage_is_last = False

    def _check_name(self, name: str) -> None:
        if name != "message":
            self._draft.repair(Repair.UNKNOWN_FIELD)

    def _read(self, event: Object, name: str) -> Lane | None:
        draft = self._draft
        choices = objects(event, "choices")
        raw_usage = field(event, "usage", dict)
        if raw_usage is None:
            raw_usage = misplaced_usage(event, choices, draft)
        if usage := read_usage(raw_usage, "prompt_tokens", "completion_tokens", draft):
            if draft.usage:
                draft.repair(Repair.REPEATED_USAGE)
            draft.usage, self._usage_is_last = usage, True

        is_prompt_report = "prompt_filter_results" in event or "prompt_annotations" in event
        if not (choices or self._finish or is_prompt_report):
            draft.repair(Repair.NO_CHOICES)
            return None
        self._identify(event)
        draft.extra |= keep_others(event, _CHUNK_KEYS)
        lane = None
        for choice in self._choices.pick(choices):
            lane = self._read_choice(choice)
        return lane if len(choices) == 1 and raw_usage is None else None

    def _identify(self, chunk: Object) -> None:
        draft = self._draft
        id, model = field(chunk, "id", str), field(chunk, "model", str)
        id, model = id and mend(id), model and mend(model)
        draft.id, draft.model = draft.id or id, draft.model or model
        if (id and id != draft.id) or (model and model != draft.model):
            draft.repair(Repair.CHANGED_ID)
        if draft.created is None and type(chunk.get("created")) in (int, float, str):
            draft.created = chunk["created"] or None

    def _read_choice(self, raw: Object) -> Lane | None:
        draft = self._draft
        if raw.get("error"):
            raise error_in_stream({"error": raw["error"]})
        delta = self._choices.delta_of(raw, self._has_begun, self._has_content)
        choice = read_choice(raw, delta, draft)
        is_annotation = not delta and raw.get("content_filter_offsets") is not None
        if is_annotation:
            if choice.finish not in (None, "content_filter"):
                raise Error("unsupported", "a filter's annotation has an unknown finish reason")
            self._is_filtered |= is_filtered(raw)

        try:
            finish = read_finish(choice.finish, _FINISHES, draft) if choice.finish else None
        except Error as error:
            if error.kind == "server":  # the chunk is valid, so what it brings is not lost
                self._deliver(choice)
            raise
        if finish and self._finish not in (None, finish) and not is_annotation:
            draft.repair(Repair.AFTER_FINISH)
        lane = self._deliver(choice)
        if finish:
            if is_graver(finish, self._finish):
                self._finish, self._raw_finish = finish, choice.finish
            self._finish_is_last = True
        return None if finish or delta is not raw.get("delta") else lane

    def _deliver(self, choice: Choice) -> Lane | None:
        draft = self._draft
        if pieces := choice.pieces:
            self._calls.check(pieces)
            pieces = [piece for piece in pieces if not piece.is_blank]
        if choice.prose or choice.refusal or choice.details or pieces:
            if self._finish:
                draft.repair(Repair.AFTER_FINISH)
            self._has_refusal |= bool(choice.refusal)
            self._has_content |= bool(pieces) or None in dict(choice.prose)
            if self._has_refusal and self._has_content:
                raise Error("protocol", "the answer has both a refusal and content")
            self._has_begun = True
            self._finish_is_last = self._usage_is_last = False

        lanes: list[tuple[Path, Add]] = []
        for source, text in choice.prose:
            add = (
                partial(draft.add_reasoning, None, source)
                if source
                else partial(draft.add_text, None)
            )
            add(text)
            lanes.append(((*_DELTA, source or "content"), add))
        if choice.refusal:
            draft.add_refusal(None, choice.refusal)
        for piece in pieces:
            call = self._calls.add(piece)
            if piece.extra_content:
                call.opaque = call.opaque or {}
                merge(call.opaque, {"extra_content": piece.extra_content})
            path = (*_DELTA, "tool_calls", 0, "function", "arguments")
            lanes.append((path, partial(draft.add_to_call, call)))
        accumulates = self._keep_the_rest(choice)

        # A name bears on which call a piece joins, and a second reasoning key on what counts.
        if len(lanes) != 1 or accumulates or choice.is_mirrored or (pieces and pieces[0].name):
            return None
        free = ("created", *_PADDING) if draft.created else _PADDING
        return Lane(*lanes[0], (*free, "id") if Repair.CHANGED_ID in draft.repairs else free)

    def _keep_the_rest(self, choice: Choice) -> bool:
        """Keep what is neither text nor a call. Say whether a repeat would add to it."""
        self._draft.extra |= choice.extra
        self._draft.logprobs += choice.logprobs
        for entry in choice.details:
            self._echo.add_detail(entry)
        if choice.extra_content:
            self._echo.add_extra_content(choice.extra_content)
        accumulates = bool(choice.logprobs or choice.details or choice.refusal)
        for key, value in choice.delta_extra.items():
            if isinstance(value, list | dict):  # annotations, audio and the like come in pieces
                pieces = self._delta_extra.setdefault(key, [])
                pieces += value if isinstance(value, list) else [value]
                accumulates = True
        return accumulates

    def _read_done_marker(self) -> None:
        if not self._finish:
            # Relays add [DONE] to a stream that crashed, but no usage.
            usage = self._draft.usage
            if not (usage and self._usage_is_last and (self._has_begun or usage.output)):
                raise Error("truncated_stream", "[DONE] came, but no finish reason")
            self._draft.repair(Repair.MISSING_FINISH)
        self._end()

    def _read_end(self) -> None:
        if not self._finish_is_last:
            raise self._truncated()
        self._draft.repair(Repair.MISSING_DONE)
        self._end()

    def _end(self) -> None:
        self._calls.end()
        self._draft.release()
        self._echo.end()
        self._draft.extra |= self._delta_extra
        finish = self._finish or FinishReason.STOP
        if self._is_filtered:
            finish = FinishReason.CONTENT_FILTER
        elif self._has_refusal and finish in (FinishReason.STOP, FinishReason.LENGTH):
            finish = FinishReason.REFUSAL
        self._complete(finish, self._raw_finish, is_sure=self._finish is not None)
