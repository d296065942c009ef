"""Prometheus metrics, made from the records of the calls.

Every label is a name that the operator chose, or one of a fixed set. No caller can add a series.
"""

import os
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from ._calls import CallRecord

_WHO = "key", "model", "backend"
_SECONDS = 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600


class Metrics:
    """The metrics of one gateway, or of all the processes that share a folder for them."""

    content_type = "text/plain; version=0.0.4; charset=utf-8"

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            # Each process then counts in a file of its own, and this collector adds up the files.
            self._registry = CollectorRegistry()
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, namespace="svir", registry=registry)

        def times(name: str, text: str) -> Histogram:
            return Histogram(name, text, _WHO[1:], "svir", registry=registry, buckets=_SECONDS)

        # Looking a series up by its labels costs more than counting in it, so that is done once.
        self._calls = cache(
            counter("calls", "Calls that ended.", *_WHO, "status", "outcome").labels
        )
        self._tokens = cache(counter("tokens", "Tokens that backends used.", *_WHO, "type").labels)
        self._cached = cache(
            counter("cached_tokens", "Input tokens from a backend's prompt cache.", *_WHO).labels
        )
        self._failures = cache(
            counter("backend_failures", "Failures before an answer.", "backend", "kind").labels
        )
        self._seconds = cache(times("call_seconds", "The time of a whole call.").labels)
        self._first_token = cache(times("first_token_seconds", "The time to a first token.").labels)

    def count(self, call: CallRecord) -> None:
        key, model, backend = call.key or "", call.model or "", call.backend or ""
        self._calls(key, model, backend, call.status or "", call.outcome or "").inc()
        self._seconds(model, backend).observe(call.seconds)
        if call.first_token is not None:
            self._first_token(model, backend).observe(call.first_token)
        if (usage := call.usage) and not call.is_cache_hit:
            self._tokens(key, model, backend, "input").inc(usage.input)
            self._tokens(key, model, backend, "output").inc(usage.output)
            if usage.cached:
                self._cached(key, model, backend).inc(usage.cached)
        for failure in call.failures:
            self._failures(*failure).inc()

    def render(self) -> bytes:
        return generate_latest(self._registry)
