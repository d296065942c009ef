"""URLs for Google's services, which put the model in the path and have their own paging.

This is outside the `gemini` package because Vertex AI also serves the Messages protocol.
"""

import re
from dataclasses import dataclass
from urllib.parse import SplitResult, quote

from .._values.answer import Model
from .._values.jsontext import Object, count, well_formed
from .api import HAS_VERSION, HttpApi, extend_url, no_list_of_models

_AFTER_THE_BASE = r"/models(/[^/]+:\w+)?\Z"
_ON_VERTEX = r"(?P<project>/projects/[^/]+/locations/[^/]+)?(?P<publisher>/publishers/[^/]+)\Z"
# Names that are paths. No step can begin with a dot, so none can lead anywhere else.
_STEP = r"\w[\w.@-]*"
_TUNED_NAME = rf"tunedModels/{_STEP}"
_FULL_NAME = rf"projects/{_STEP}/locations/{_STEP}/(endpoints|(publishers/{_STEP}/)?models)/{_STEP}"
_OF_A_PUBLISHER = rf"(?!models/|tunedModels/)(?:publishers/)?({_STEP})/(?:models/)?({_STEP})"
_BEFORE_A_NAME = r"\A(publishers/[^/]+/)?models/"


@dataclass(frozen=True, kw_only=True)
class GoogleApi(HttpApi):
    """Its `path` has `{model}` in the place of the model's name."""

    vertex_version: str
    alt: str | None = None  # the format of the response, where a stream must be asked for

    def base_url(self, given: SplitResult) -> SplitResult:
        path = re.sub(_AFTER_THE_BASE, "", given.path.rstrip("/"))
        if not HAS_VERSION.search(path):
            vertex = re.search(_ON_VERTEX, path)
            version = self.vertex_version if vertex else self.version
            end = vertex.start() if vertex else len(path)
            path = path[:end] + version + path[end:]
        query = "&".join(pair for pair in given.query.split("&") if not pair.startswith("alt="))
        return given._replace(path=path, query=query)

    def request_url(self, base: SplitResult, model: str) -> str:
        path, vertex = base.path, re.search(_ON_VERTEX, base.path)
        if re.fullmatch(_FULL_NAME if vertex else _TUNED_NAME, model, re.ASCII):
            root = path[: vertex.start()] if vertex else path
            method = self.path.partition("{model}")[2]
            return extend_url(base._replace(path=root), f"/{model}{method}", alt=self.alt)
        if vertex and (named := re.fullmatch(_OF_A_PUBLISHER, model, re.ASCII)):
            path, model = f"{path[: vertex.start('publisher')]}/publishers/{named[1]}", named[2]
        name = quote(_short_name(model), safe="@")
        return extend_url(base._replace(path=path), self.path.format(model=name), alt=self.alt)

    def names_a_resource(self, model: str) -> bool:
        if re.fullmatch(f"{_FULL_NAME}|{_TUNED_NAME}", model, re.ASCII):
            return True
        named = re.fullmatch(_OF_A_PUBLISHER, model, re.ASCII)
        return bool(named and named[1] not in ("google", "anthropic"))

    def key_header_at(self, base: SplitResult) -> str:
        vertex = re.search(_ON_VERTEX, base.path)
        return "authorization" if vertex and vertex["project"] else self.key_header

    def vendor_at(self, base: SplitResult) -> str:
        return "gcp.vertex_ai" if re.search(_ON_VERTEX, base.path) else self.vendor

    def models_url(self, base: SplitResult, cursor: str | None) -> str:
        if vertex := re.search(_ON_VERTEX, base.path):
            # Vertex lists a publisher's models outside any project, and in one version only.
            root = re.sub(r"/v1\Z", "/v1beta1", base.path[: vertex.start()])
            base = base._replace(path=root + vertex["publisher"])
        return extend_url(base, "/models", pageSize="100", pageToken=cursor)

    def read_models(self, page: object) -> tuple[list[Model], str | None]:
        if not isinstance(page, dict):
            raise no_list_of_models()
        is_empty = page.keys() <= {"nextPageToken"}  # Google's JSON leaves out an empty list
        entries = [] if is_empty else page.get("models", page.get("publisherModels"))
        cursor = page.get("nextPageToken") or ""
        if not isinstance(entries, list) or not isinstance(cursor, str):
            raise no_list_of_models()
        models = [_read_model(entry) for entry in entries if _can_answer(entry)]
        return models, well_formed(cursor) or None


def _short_name(name: str) -> str:
    return re.sub(_BEFORE_A_NAME, "", well_formed(name))


def _can_answer(entry: object) -> bool:
    """Say whether a model generates content. The list also has embedding and video models."""
    if not isinstance(entry, dict):
        raise no_list_of_models()
    methods = entry.get("supportedGenerationMethods")
    if not isinstance(methods, list):
        return True
    return "generateContent" in methods or "streamGenerateContent" in methods


def _read_model(entry: Object) -> Model:
    name, shown = entry.get("name"), entry.get("displayName")
    if not isinstance(name, str) or not _short_name(name):
        raise no_list_of_models()
    return Model(
        _short_name(name),
        context_tokens=count(entry, "inputTokenLimit") or None,
        name=well_formed(shown) if shown and isinstance(shown, str) else None,
    )
