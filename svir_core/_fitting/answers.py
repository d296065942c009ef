"""What a fitted request means for its answer: checking its demands, and undoing svir's changes."""

import re
from collections.abc import Callable
from dataclasses import replace

from .._building.open_parts import OpenParts
from .._values.answer import (
    Completed,
    Completion,
    Event,
    FinishReason,
    PartCompleted,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
    final_text,
)
from .._values.errors import CutCall, Error, Partial
from .._values.jsontext import parse, serialise
from .._values.parts import AnswerPart, Opaque, Text, TextFile, ToolCall
from .._values.request import Request, Tool
from .._values.tokens import count_words
from .fitted import Fitted, renamed
from .stops import StopFinder, cut_at
from .strict import without_nulls
from .token_limits import mark_overflow

_FENCE = "```"
_HOSTED_TOOL = re.compile(r".*(_call|_tool_use|_approval_request)|executableCode|toolCall")


class AnswerFilter:
    """Stands between a decoder and the caller, and gives the events that the caller should see.

    Most answers pass straight through, and are only checked at their end. `so_far` makes a
    completion of what has been decoded, for an answer that svir ends at a stop string.
    """

    def __init__(self, fitted: Fitted, so_far: Callable[[], Completion]) -> None:
        self._fitted = fitted
        self._so_far = so_far
        self._stops = StopFinder(fitted.stops) if fitted.stops else None
        # JSON that was only asked for may come in a code fence. While that is possible, its deltas
        # wait here. None means that there is no fence to wait for.
        self._fenced: list[Event] | None = [] if fitted.is_json_prompted else None
        self._opening = ""  # the answer's first few characters that are not white space
        self.changes_deltas = bool(
            fitted.stops or fitted.tool_names or fitted.nullable or fitted.is_json_prompted
        )
        self._open_parts = OpenParts() if self.changes_deltas else None
        self._has_calls = False

    def push(self, items: list[Event | Error]) -> list[Event | Error]:
        """Return what to pass on for the items of one read.

        Without `changes_deltas`, only the last read need be pushed.
        """
        fitted = self._fitted
        last = items[-1] if items and isinstance(items[-1], Completed | Error) else None
        is_as_asked = not (self.changes_deltas or fitted.adjustments)
        if is_as_asked and type(last) is Completed and not _broken_demand(last.completion, fitted):
            return items
        passed: list[Event | Error] = items[:-1] if last else items
        if self.changes_deltas:
            events = [item for item in passed if not isinstance(item, Error)]
            passed = [new for event in events for new in self._change(event)]
        is_stopped = bool(self._stops and self._stops.found is not None)
        # What follows a stop string must not count just because it came in the same read.
        ends_early = is_stopped and not self._needs_whole_answer
        if isinstance(last, Completed):
            return [*passed, *self._end(last.completion, is_whole=not ends_early)]
        if ends_early:
            return [*passed, *self._end(self._so_far(), is_whole=False)]
        if last:
            mark_overflow(last, fitted.request)
        return [*passed, last] if last else passed

    @property
    def _needs_whole_answer(self) -> bool:
        """Say whether to read on after a stop string, because only the end can be judged."""
        request = self._fitted.request
        choice = self._fitted.prompted_choice or request.tool_choice
        is_forced = choice not in (None, "auto", "none")
        return self._has_calls or is_forced or request.logprobs is not None

    def _change(self, event: Event) -> list[Event]:
        events = self._stops.push(event) if self._stops else [event]
        if any(isinstance(each, ToolCallDelta) for each in events):
            self._has_calls = True
            if self._fitted.nullable:  # their arguments may yet change, so they come at the end
                events = [each for each in events if not isinstance(each, ToolCallDelta)]
        if self._fenced is not None:
            events = self._behind_fence(events, self._fenced)
        return [self._passed(each) for each in events]

    def _behind_fence(self, events: list[Event], waiting: list[Event]) -> list[Event]:
        if not waiting and not any(isinstance(event, TextDelta) for event in events):
            return events
        waiting += events
        texts = (event.text for event in events if isinstance(event, TextDelta))
        self._opening = (self._opening + "".join(texts)).lstrip()[: len(_FENCE)]
        if _FENCE.startswith(self._opening) and not self._has_calls:
            return []
        self._fenced = None
        return waiting

    def _passed(self, event: Event) -> Event:
        if self._open_parts and isinstance(event, TextDelta | ReasoningDelta):
            self._open_parts.add(event)
        elif self._open_parts and isinstance(event, PartCompleted):
            self._open_parts.end(event.part)
        return renamed(event, self._fitted.tool_names)

    def _end(self, completion: Completion, is_whole: bool) -> list[Event | Error]:
        fitted = self._fitted
        rest = self._stops.release_all() if self._stops else []
        failure = _broken_demand(completion, fitted) if is_whole else None
        if self._stops and self._stops.found is not None:
            completion = cut_at(completion, self._stops.length, self._stops.found)
        rest = [*(self._fenced or ()), *rest]
        if fitted.is_json_prompted and completion.finish is FinishReason.STOP:
            if self._fenced and (bare := _without_fence(completion.text)) is not None:
                others = [part for part in completion.parts if not isinstance(part, Text)]
                completion = replace(completion, parts=[*others, Text(bare)], logprobs=())
                rest = [event for event in rest if not _is_text(event)] + [TextDelta(bare)]
            if parse(final_text(completion), default=...) is ...:
                detail = "JSON was asked for in the prompt, but the answer is not JSON"
                failure = failure or Error("invalid_output", detail, retryable=True)
        ending: list[Event | Error] = [*map(self._passed, rest)]
        completion = self._as_callers(completion)
        if failure:
            calls = tuple(CutCall(call.id, call.name, call.arguments) for call in completion.calls)
            failure.partial = Partial(
                text=completion.text,
                reasoning=completion.reasoning,
                cut_calls=calls,
                usage=completion.usage,
            )
            failure.headers, failure.request_id = completion.headers, completion.request_id
            return [*ending, failure]
        if self._open_parts:
            for part in [*self._open_parts.unannounced(completion)]:
                if not isinstance(part, ToolCall):
                    ending.append(PartCompleted(part, part_id=self._open_parts.end(part).part_id))
        if fitted.nullable:
            for index, call in enumerate(completion.calls):
                ending.append(ToolCallDelta(index, call.id, call.name, call.arguments))
        return [*ending, Completed(completion)]

    def _as_callers(self, completion: Completion) -> Completion:
        """Give the tool calls the caller's names and schemas again, and name the adjustments."""
        fitted = self._fitted
        if not (fitted.adjustments or fitted.tool_names):
            return completion

        def restored(part: AnswerPart) -> AnswerPart:
            if isinstance(part, ToolCall) and (schema := fitted.nullable.get(part.name)):
                arguments = parse(part.arguments)
                if (kept := without_nulls(arguments, schema, schema)) != arguments:
                    part = replace(part, arguments=serialise(kept))
            return renamed(part, fitted.tool_names)

        parts = [*map(restored, completion.parts)]
        return replace(completion, parts=parts, adjustments=fitted.adjustments)


def _is_text(event: Event) -> bool:
    return isinstance(event, TextDelta) or (
        isinstance(event, PartCompleted) and isinstance(event.part, Text)
    )


def _without_fence(text: str) -> str | None:
    text = text.strip()
    if not (text.startswith(_FENCE) and text.endswith(_FENCE)):
        return None
    return re.sub(r"(?i)\Ajson\w*", "", text.strip("`")).strip() or None


def _broken_demand(completion: Completion, fitted: Fitted) -> Error | None:
    """Judge the server's own answer by what the request demanded."""
    if _shows_a_cut_prompt(completion, fitted.request):
        detail = "Ollama cut the prompt to fit its context; use Client.ollama, and raise num_ctx"
        return Error("context_overflow", detail)
    choice = fitted.prompted_choice or fitted.request.tool_choice
    is_finished = completion.finish in (FinishReason.STOP, FinishReason.TOOL_CALLS)
    if is_finished and choice not in (None, "auto"):
        names = {call.name for call in completion.calls}
        if isinstance(choice, Tool):
            is_kept = names == {choice.name}
        else:
            is_kept = bool(names or _used_hosted_tool(completion)) == (choice == "required")
        if not is_kept:
            detail = "the answer breaks tool_choice; ask again, or use a server that enforces it"
            return Error("invalid_output", detail, retryable=True, param="tool_choice")
    if fitted.request.logprobs is not None and not completion.logprobs and completion.text:
        detail = "the server sent no log probabilities; leave `logprobs` out, or use another server"
        return Error("unsupported", detail, param="logprobs")
    return None


def _shows_a_cut_prompt(completion: Completion, request: Request) -> bool:
    """Ollama's Chat Completions endpoint cuts a long prompt, and answers without saying so.

    Only its count of input tokens can show that. The rule must go by the server's name, because
    other servers leave cached tokens out of that count. It counts only the users' text, since a
    model's template may leave out anything else.
    """
    usage = completion.usage
    if completion.extra.get("system_fingerprint") != "fp_ollama" or not (usage and usage.input):
        return False
    parts = [part for m in request.messages if m.role == "user" for part in m.parts]
    texts = [part.text for part in parts if isinstance(part, Text)]
    texts += (part.data.decode() for part in parts if isinstance(part, TextFile) and part.data)
    return usage.input < sum(map(count_words, texts)) / 2


def _used_hosted_tool(completion: Completion) -> bool:
    if completion.extra.get("groundingMetadata"):
        return True
    traces = (part.data for part in completion.parts if isinstance(part, Opaque))
    kinds = (str(kind) for data in traces for kind in (data.get("type"), *data))
    return any(map(_HOSTED_TOOL.fullmatch, kinds))
