"""Finding the fields with which a caller could reach beyond its own request.

A backend stores files and conversations under the operator's key, and all callers share that key.
So a reference to something stored may be to another caller's data. Likewise, a backend that is
itself a proxy may let a request name another server, another credential or another model.

The search covers the caller's whole body, since on one protocol all of it is passed on. It goes by
the names of fields, at any depth, and the names of all protocols count on each, because servers
that speak one borrow fields from the others. It ignores case and underscores, as many servers do.
It skips only the places that are known to hold plain data, such as a tool's schema and arguments,
where `file_id` may mean anything.
"""

import re
from collections.abc import Callable, Container, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from .._values.errors import Error
from .._values.request import Request

# Each of these refers to stored state wherever it stands. The last few name where to write.
_STORED = frozenset(
    [
        "previousresponseid",
        "previousinteractionid",
        "previousmessageid",
        "tunnelid",
        "conversation",
        "conversationid",
        "cachedcontent",
        "container",
        "containerid",
        "skillid",
        "vectorstoreids",
        "fileid",
        "fileids",
        "filesearch",
        "filesearchstorenames",
        "retrieval",
        "datastore",
        "ragcorpus",
        "datasources",
        "s3location",
        "gcsuri",
        "gcsinput",
        "outputuriprefix",
        "outputgcsuri",
        "gcsdestination",
        "bigquerydestination",
    ]
)
# These do so only among the request's options. Most are what proxies such as litellm's accept.
_OPTIONS = re.compile(
    r"prompt|background|apibase|baseurl|apikey|apiversion|(extra|default)?headers|userconfig"
    r"|customllmprovider|deploymentid|organization|kvtransferparams|(aws|azure|vertex|litellm)\w+"
)
_MODEL_CHOICES = re.compile(
    r"models|modellist|\w*fallbacks?|route|preset|lora(path)?|routingconfig"
)
# Objects whose fields are options of the request, as those of the body itself are.
_HOLD_OPTIONS = ("extrabody", "google", "generatecontentrequest")

_MEDIA_URLS = ("imageurl", "fileurl", "audiourl", "videourl", "filedata", "fileuri")
_HOLD_A_MEDIA_URL = (*_MEDIA_URLS, "source", "inputaudio", "inputvideo")
_GOOGLES_STORES = (".googleapis.com", ".cloud.google.com")
_GEMINI_FILES = "generativelanguage.googleapis.com"

# Plain data, by the name of the object that holds it and its own. "" is the body itself.
_SCHEMAS = ("parameters", "parametersjsonschema", "inputschema", "outputschema", "inputexamples")
_DATA = {
    "": (
        *("metadata", "labels", "clientmetadata", "chattemplatekwargs"),
        *("guidedjson", "jsonschema", "format"),
    ),
    "tools": _SCHEMAS,
    "functions": _SCHEMAS,
    "parts": ("partmetadata",),
    "diagnostics": ("previousmessageid",),  # which only asks why the prompt's cache was missed
    "definition": _SCHEMAS,
    "function": (*_SCHEMAS, "arguments", "parsedarguments"),
    "functiondeclarations": (*_SCHEMAS, "response", "responsejsonschema"),
    "generationconfig": ("responseschema", "responsejsonschema"),
    "functioncall": ("args", "arguments"),
    "functionresponse": ("response",),
    "toolcall": ("args",),
    "toolresponse": ("response",),
    "messages": ("annotations", "parsed"),
    "content": ("input", "annotations", "citations", "parsed", "parsedoutput"),
    "input": ("arguments", "parsedarguments", "results"),
    **dict.fromkeys(
        ("jsonschema", "format", "responseformat", "outputformat", "text"), ("schema",)
    ),
}

_Path = tuple["_Path | None", str | int]


def refuse_references(request: Request) -> None:
    """Raise `invalid_request` if the caller's body refers to stored state or to another server."""
    if request.origin and request.origin.references:
        path = request.origin.references[0]
        problem = "refers to what a backend stores or to another server, which callers may not use"
        raise Error(
            "invalid_request", f"`{path}` {problem}; do without it", param=path, unsent=True
        )


def find_references(
    body: Mapping[str, Any], spell_key: Callable[[str], str], cleared: Container[int]
) -> tuple[list[str], list[str]]:
    """Return the paths of the first reference, and of the first field that chooses a model.

    `cleared` has the `id()` of each item of a list that is known to hold neither.
    """
    found: dict[bool, list[str]] = {False: [], True: []}
    for path, chooses_model in _search(body, cleared):
        found[chooses_model] = found[chooses_model] or [_spell(path, spell_key)]
    return found[False], found[True]


def _search(body: Mapping[str, Any], cleared: Container[int]) -> Iterator[tuple[_Path, bool]]:
    # Each entry is an object or a list, the name that it stands under, and its path. There is no
    # recursion, since the caller chooses the depth.
    waiting: list[tuple[Any, str, _Path | None]] = [(body, "", None)]
    while waiting:
        holder, under, path = waiting.pop()
        if isinstance(holder, list):
            for n in reversed(range(len(holder))):
                if id(holder[n]) not in cleared and isinstance(holder[n], (dict, list)):
                    waiting.append((holder[n], under, (path, n)))
            continue
        if under == "input" and path and _is_only_an_id(holder):
            yield (path, "id"), False
        for key, value in holder.items():
            if not value or (key in _HARMLESS and type(value) in (str, bool, int)):
                continue
            if (name := _normal(key)) in _DATA.get(under, ()):
                continue
            if key not in _HARMLESS:
                if _is_reference(name, value, under):
                    yield (path, key), False
                elif _chooses_model(name, under) or _is_second_model(key, name, under, path):
                    yield (path, key), True
            if isinstance(value, (dict, list)):
                # Only the body itself stands under "", so that no odd key can pass for it.
                inner_name = "" if name in _HOLD_OPTIONS else name or "?"
                waiting.append((value, inner_name, (path, key)))


# Nearly all keys in a body are these, of which none is a reference or chooses a model. What they
# hold is still searched. Not testing the keys themselves saves most of the time.
_HARMLESS = frozenset(
    {"role", "type", "content", "text", "id", "name", "arguments", "description"}
    | {"function", "tool_calls", "tool_call_id", "tool_use_id"}
    | {"messages", "tools", "system", "stream", "stream_options", "include_usage", "max_tokens"}
)


def _normal(key: object) -> str:
    return _normal_name(key) if isinstance(key, str) and len(key) < 100 else ""


@lru_cache(maxsize=1024)
def _normal_name(key: str) -> str:
    return key.casefold().replace("_", "").replace("-", "")


def _is_reference(name: str, value: Any, under: str) -> bool:
    if name in _STORED:
        # A container that has no id is a new one. What it is to hold is searched like the rest.
        return name != "container" or not isinstance(value, dict) or "id" in map(_normal, value)
    if isinstance(value, str) and (
        name in _MEDIA_URLS
        or (name == "url" and under in _HOLD_A_MEDIA_URL)
        or (name == "data" and under == "inputaudio")
    ):
        return not is_public(value) if name == "fileuri" else _names_a_store(value)
    if name in ("audio", "voice") and isinstance(value, dict):
        return "id" in map(_normal, value)  # an earlier spoken answer, or a custom voice
    return not under and bool(_OPTIONS.fullmatch(name))


def _chooses_model(name: str, under: str) -> bool:
    if under == "tools":
        return name == "model"  # a hosted tool that consults another model
    return under in ("", "generationconfig") and bool(_MODEL_CHOICES.fullmatch(name))


def _is_second_model(key: str, name: str, under: str, path: _Path | None) -> bool:
    """A server that ignores case, or that merges `extra_body`, could prefer this to `model`."""
    return name == "model" and not under and (key != "model" or path is not None)


def _is_only_an_id(item: Mapping[str, Any]) -> bool:
    """Say whether a server would have to look up this item of a Responses history."""
    kind, keys = item.get("type"), {_normal(key) for key, value in item.items() if value}
    if kind == "image_generation_call":
        return "id" in keys and "result" not in keys
    # The encoder takes the id off such reasoning, and an empty search brings nothing back.
    is_harmless = kind in ("reasoning", "web_search_call")
    return kind == "item_reference" or (
        "id" in keys and keys <= {"id", "type", "status"} and not is_harmless
    )


def _names_a_store(url: str) -> bool:
    """Say whether a URL is of a bucket, of the backend's own disk or of Gemini's uploaded files."""
    scheme = re.match(r"([a-z][a-z\d+.-]{0,20}):", url[:30], re.IGNORECASE)
    if not scheme:  # some servers take bare base64, and read anything else as a path
        return "." in url or ":" in url
    if scheme[1].lower() == "data":
        return False
    return scheme[1].lower() not in ("http", "https") or (_host(url) or "").endswith(_GEMINI_FILES)


def is_public(uri: str) -> bool:
    """Google reads an uploaded file or a bucket with the rights of the key's owner."""
    return (host := _host(uri)) is not None and not host.endswith(_GOOGLES_STORES)


def _host(uri: str) -> str | None:
    """Return the host of a web URL, unless servers could disagree on what it is."""
    try:
        url = urlsplit(uri)
    except ValueError:
        return None
    host = (url.hostname or "").rstrip(".")
    is_plain = host and host.isascii() and "%" not in host and "\\" not in url.netloc
    return host if url.scheme in ("http", "https") and is_plain else None


def _spell(path: _Path | None, spell_key: Callable[[str], str]) -> str:
    """Write a path for an error message. Its keys are the caller's text, so odd ones are hidden."""
    steps = []
    while path:
        path, step = path
        if isinstance(step, int):
            steps.append(f"[{step}]")
        elif isinstance(step, str) and step.isascii() and step.isidentifier() and len(step) < 64:
            steps.append(f".{spell_key(step)}")
        else:
            steps.append(".*")
    return "".join(steps[::-1][:32]).removeprefix(".")
