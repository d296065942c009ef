"""The sources of an answer, which each protocol reports in its own way.

Messages and Responses attach them to a part, so they are in that part's opaque data. Chat and
Gemini report them for the answer as a whole, so they are in the completion's `extra`. They are read
from there on demand, which keeps them true of stored answers and of changed ones. A server may put
anything in these fields, so whatever has the wrong type counts as not known.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .jsontext import only_objects
from .parts import AnswerPart, Opaque, Reasoning, Text

_Json = Mapping[str, Any]


@dataclass(frozen=True)
class Citation:
    """A source of an answer. What the server did not say is None.

    start, end: the slice of `Completion.text` that the source supports.
    quote: the passage of the source itself.
    """

    url: str | None = None
    title: str | None = None
    start: int | None = None
    end: int | None = None
    quote: str | None = None

    def moved(self, by: int) -> "Citation":
        """Return the same citation for a text that has `by` more characters at its start."""
        if self.start is None or self.end is None:
            return self
        return replace(self, start=max(0, self.start + by), end=max(0, self.end + by))


def citations_of_part(part: Text) -> Iterator[Citation]:
    """Yield the citations that came with a part. They index that part's own text."""
    data = part.opaque.data if part.opaque else {}
    for source in _objects(data, "citations"):  # on Messages, they support the whole block
        yield _citation(source, 0, len(part.text))
    contents = _objects(data, "content")
    texts = [_string(content, "text", "refusal") or "" for content in contents]
    # Responses counts within each content part, whose text may have lost a leading think span.
    is_same_text = "".join(texts).endswith(part.text)
    offset = len(part.text) - sum(map(len, texts))
    for content, text in zip(contents, texts, strict=True):
        for annotation in _objects(content, "annotations"):
            if annotation.get("type") != "file_path":
                span = _span(annotation, len(text)) if is_same_text else ()
                yield _citation(annotation, *span).moved(offset)
        offset += len(text)


def citations_in_extra(parts: Sequence[AnswerPart], extra: _Json) -> Iterator[Citation]:
    """Yield the citations that came for the answer as a whole. They index all of its text."""
    text = "".join(part.text for part in parts if isinstance(part, Text))
    # The server counted the think spans too, and their tags are no longer known.
    is_same_text = not any(isinstance(p, Reasoning) and p.source == "think" for p in parts)
    for annotation in _objects(extra, "annotations"):
        source = _object(annotation, "url_citation") or annotation
        if "url" in source:
            yield _citation(source, *(_span(source, len(text)) if is_same_text else ()))
    results = _objects(extra, "search_results")  # Perplexity has these, and bare URLs beside them
    yield from map(_citation, results)
    if not results:
        yield from (Citation(url) for url in _list(extra, "citations") if isinstance(url, str))
    yield from _gemini_citations(text, extra)


def search_queries(parts: Sequence[AnswerPart], extra: _Json) -> list[str]:
    """Return what the server's own web search looked for."""
    queries = [*_list(_object(extra, "groundingMetadata"), "webSearchQueries")]
    for data in (part.data for part in parts if isinstance(part, Opaque)):
        if data.get("type") == "web_search_call" or data.get("name") == "web_search":
            queries.append((_object(data, "action") or _object(data, "input")).get("query"))
    return [query for query in queries if isinstance(query, str)]


def _gemini_citations(text: str, extra: _Json) -> Iterator[Citation]:
    grounding, recited = _object(extra, "groundingMetadata"), _object(extra, "citationMetadata")
    if not (grounding or recited):
        return
    encoded = text.encode(errors="replace")
    # Each chunk has one key, which says what kind of source it is.
    sources = {
        index: next((_object(chunk, kind) for kind in chunk), {})
        for index, chunk in enumerate(_objects(grounding, "groundingChunks"))
    }
    unused = dict(sources)
    for support in _objects(grounding, "groundingSupports"):
        span = _span_in_bytes(_object(support, "segment"), text, encoded)
        for index in _list(support, "groundingChunkIndices"):
            if type(index) is int and index in sources:
                unused.pop(index, None)
                yield _citation(sources[index], *span)
    yield from map(_citation, unused.values())
    for source in _objects(recited, "citationSources") or _objects(recited, "citations"):
        yield _citation(source, *_span_in_bytes(source, text, encoded))


def _span_in_bytes(segment: _Json, text: str, encoded: bytes) -> tuple[int, ...]:
    """Convert Gemini's span of UTF-8 bytes. If that is not the segment's text, search for it."""
    span = _checked(segment.get("startIndex", 0), segment.get("endIndex"), len(encoded))
    span = tuple(len(encoded[:index].decode(errors="ignore")) for index in span)
    cited = _string(segment, "text")
    if not cited or (span and text[span[0] : span[1]] == cited):
        return span
    start = text.find(cited)
    return (start, start + len(cited)) if start >= 0 else ()


def _span(source: _Json, length: int) -> tuple[int, ...]:
    point = source.get("index")  # a file is cited at one place
    return _checked(source.get("start_index", point), source.get("end_index", point), length)


def _checked(start: object, end: object, length: int) -> tuple[int, ...]:
    """Return the span, or nothing if it is not in the text. Routers send 0 and 0 for "unknown"."""
    if type(start) is int and type(end) is int and 0 <= start <= end <= length and end:
        return start, end
    return ()


def _citation(source: _Json, start: int | None = None, end: int | None = None) -> Citation:
    return Citation(
        _string(source, "url", "uri", "source"),
        _string(source, "title", "document_title", "filename"),
        start,
        end,
        _string(source, "cited_text", "content", "snippet", "text"),
    )


def _string(data: _Json, *keys: str) -> str | None:
    return next((value for value in map(data.get, keys) if value and isinstance(value, str)), None)


def _object(data: _Json, key: str) -> _Json:
    return value if isinstance(value := data.get(key), Mapping) else {}


def _list(data: _Json, key: str) -> Sequence[Any]:
    return value if isinstance(value := data.get(key), list | tuple) else ()


def _objects(data: _Json, key: str) -> Sequence[_Json]:
    return only_objects(data.get(key))
