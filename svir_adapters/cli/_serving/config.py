"""The config file of `svir serve`: what it may hold, and reading it into plain values."""

import json
import os
import re
import tomllib
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from svir_core import Error
from svir_core._endpoint import is_key_header
from svir_core._protocol_table import PROTOCOL_NAMES

from ... import Client
from ...gateway import ModelRoute
from ...gateway._router import BACKEND_NAME, matcher
from .._arguments import UsageError
from .._inputs import read_text
from .tables import BOOLEAN, TABLE, VARIABLE, Kind, Table, list_of, text, whole_number


@dataclass(frozen=True, repr=False)
class Config:
    """A checked file. It has only plain values, so that it can be sent to a worker process.

    backends: for each name, the keys of its table, with the environment's values filled in.
    digests, key_models: the arguments of `Keys`. Without digests, the gateway asks for no key.
    store, cache: an absolute path, or the URL of a Redis server. A store may also be False.
    secrets: all that came from the environment. Any of it may be a key, whatever its header's name.
    """

    backends: dict[str, dict[str, Any]]
    models: dict[str, ModelRoute]
    digests: dict[str, str] | None
    key_models: dict[str, list[str]]
    store: str | bool | None
    cache: str | None
    secrets: list[str]


def _is_json_object(value: object) -> bool:
    try:
        return json.dumps(value, allow_nan=False).startswith("{")
    except (TypeError, ValueError):  # TOML also has dates, and inf and nan
        return False


_NAME = text("printable, with no space at its ends")
_BACKEND_NAME = Kind("made of letters, digits, '_', '.' and '-'", BACKEND_NAME.fullmatch)
_STORAGE = text("the path of a file or a redis:// URL, in quotes")
_STORE = Kind(
    f"{_STORAGE.description}, or false", lambda value: value is False or _STORAGE.accepts(value)
)
_FILE = {"store": _STORE, "cache": _STORAGE, "backends": TABLE, "models": TABLE, "keys": TABLE}
_BACKEND = {
    "protocol": Kind(f"one of {json.dumps([*PROTOCOL_NAMES])}", [*PROTOCOL_NAMES].__contains__),
    "url": text('the server\'s URL, such as "http://localhost:8080/v1"'),
    "api_key_env": text(
        "the name of the environment variable that holds the key, never the key itself",
        r"[A-Za-z_][A-Za-z0-9_]*",
    ),
    "key_header": text('the name of a header, such as "api-key"'),
    "headers": Kind('a table, such as { x-team = "search" }', TABLE.accepts),
    "extra": Kind("a table of JSON values, such as { top_k = 20 }", _is_json_object),
    "allow_http": BOOLEAN,
    "adapt": Kind('true, false or "all"', lambda value: type(value) is bool or value == "all"),
    "concurrency": whole_number(1),
    "num_ctx": whole_number(1),
}
_MODEL = {
    "targets": list_of(_NAME, 'a list such as ["backend/model", "backend"]', least=1),
    "max_tokens": whole_number(1),
    "retries": whole_number(0),
}
_KEY = {
    "sha256": text("the 64 hexadecimal digits that `svir key NAME` prints", r"[0-9a-fA-F]{64}"),
    "models": list_of(_NAME, 'a list of the names of models, such as ["big", "*haiku*"]'),
}
_NO_SECRETS = "must not hold a secret; put that in an environment variable, and write ${NAME}"


def read_config(name: str) -> Config:
    """Read and check a file, or raise a `UsageError` that lists all that is wrong with it."""
    values = _parse(name)
    problems: list[str] = []
    secrets: list[str] = []
    file, folder = Table(values, problems, secrets), Path(name).absolute().parent
    valid = file.read(_FILE)
    for key, example in ("backends", "a url"), ("models", "targets"):
        if values.get(key, {}) == {}:
            file.report(key, f"there are none; add a table [{key}.NAME] with {example}")
    backends = {name: _backend(each) for name, each in file.named_tables("backends", _BACKEND_NAME)}
    models = {name: _model(each, file) for name, each in file.named_tables("models", _NAME)}
    config = Config(
        backends,
        {name: route for name, route in models.items() if route},
        *_keys(file, models),
        store=valid.get("store") and _storage(file, "store", valid["store"], folder),
        cache=_storage(file, "cache", valid.get("cache"), folder),
        secrets=secrets,
    )
    if problems:
        raise UsageError("\n  ".join([f"{name} cannot be used:", *problems]))
    return config


def _parse(name: str) -> dict[str, Any]:
    source = read_text(name)
    try:
        return tomllib.loads(source)
    except (ValueError, RecursionError) as failure:
        problem = f"{name} is not valid TOML: {failure}"
    # Text that was pasted from a web page or a chat may have these, and they are hard to see.
    if found := re.search("[\u00a0\u200b\u201c\u201d]", source):
        line = source.count("\n", 0, found.start()) + 1
        problem += f". Line {line} has a {unicodedata.name(found[0]).lower()}; type it again plain"
    raise UsageError(problem)


def _backend(table: Table) -> dict[str, Any]:
    options = table.read(_BACKEND, "url")
    if "num_ctx" in options and table.values.get("protocol") != "ollama":
        table.report("num_ctx", 'needs protocol = "ollama"')
        del options["num_ctx"]
    if variable := options.pop("api_key_env", None):
        options["api_key"] = table.variable("api_key_env", variable)
    options["headers"] = _headers(table.table("headers"), options.get("key_header", ""))
    if template := options.pop("url", None):
        options["url"] = table.expand("url", template)
    if options.get("url"):
        _check_client(table, options, template)
    return options


def _headers(table: Table, key_header: str) -> dict[str, str]:
    headers = {}
    for name, template in table.read(dict.fromkeys(table.values, text("text in quotes"))).items():
        is_secret = is_key_header(name) or name.lower() in ("cookie", key_header.lower())
        if is_secret and not VARIABLE.search(template):
            table.report(name, _NO_SECRETS)
        elif value := table.expand(name, template):
            headers[name] = value
    return headers


def _check_client(table: Table, options: dict[str, Any], url_template: str) -> None:
    """`Client` knows the rules. It gets one more option at a time, to find the one at fault."""
    given = {key: options[key] for key in options.keys() & {"protocol", "allow_http"}}
    for option in "url", "key_header", "headers", "api_key", "num_ctx", "extra":
        if option != "url" and option in options:
            given[option] = options[option]
        try:
            endpoint = Client(options["url"], **given).endpoint  # it opens nothing
        except (Error, TypeError, ValueError) as error:
            problem = error.detail if isinstance(error, Error) else str(error)
            problem = problem.replace("pass allow_http=True", "set allow_http = true")
            problem = problem.replace("as api_key or", "with api_key_env or")
            key_in_file = "api_key_env" if option == "api_key" else option
            is_about_url = option == "url" or "allow_http" in problem
            table.report("url" if is_about_url else key_in_file, problem)
            return
    if any(secret in url_template for secret in endpoint.secrets_in({})):
        table.report("url", _NO_SECRETS)


def _model(table: Table, file: Table) -> ModelRoute | None:
    options = table.read(_MODEL, "targets")
    backends = file.table("backends").values
    for target in options.get("targets", ()):
        backend, has_model, model = target.partition("/")
        if backend not in backends:
            known = ", ".join(backends) or "none"
            problem = f"{json.dumps(target)} names no backend before its first slash"
            table.report("targets", f"{problem}; the backends are: {known}")
        elif has_model and not _NAME.accepts(model):
            table.report("targets", f"{json.dumps(target)} needs a model right after its slash")
        elif "*" in model:
            advice = f"""to pass the caller's name for the model on, write "{backend}" alone"""
            table.report("targets", f"{json.dumps(target)} cannot be a pattern; {advice}")
    return ModelRoute(**options) if "targets" in options else None


def _keys(
    file: Table, models: dict[str, ModelRoute | None]
) -> tuple[dict[str, str] | None, dict[str, list[str]]]:
    digests: dict[str, str] = {}
    key_models = {}
    for name, table in file.named_tables("keys", _NAME):
        options = table.read(_KEY, "sha256")
        if digest := options.get("sha256", "").lower():
            if digest in digests.values():
                table.report("sha256", "is that of another key too; make one with `svir key NAME`")
            digests[name] = digest
        if "models" in options:
            key_models[name] = options["models"]
        for allowed in options.get("models", ()):
            if not any(_allows_any(allowed, *model) for model in models.items()):
                known = ", ".join(map(json.dumps, models)) or "none"
                table.report("models", f"{json.dumps(allowed)} allows none of the models: {known}")
    # Deleting the last key from under [keys] must not open the gateway to everybody.
    return digests if "keys" in file.values else None, key_models


def _allows_any(allowed: str, name: str, route: ModelRoute | None) -> bool:
    """Say whether a `Router` would let any request through to a route by this entry of a key."""
    if "*" not in allowed or "*" not in name:
        return bool(matcher(allowed)(name) or matcher(name)(allowed))
    if route and any("/" in target for target in route.targets):
        return bool(matcher(allowed)(name))
    # The caller's name must match both patterns. Some name does, if their starts and ends agree.
    (start, *_, end), (other_start, *_, other_end) = allowed.split("*"), name.split("*")
    starts_agree = start.startswith(other_start) or other_start.startswith(start)
    return starts_agree and (end.endswith(other_end) or other_end.endswith(end))


def _storage(file: Table, key: str, template: str | None, folder: Path) -> str | None:
    if template is None:
        return None
    if "://" in template and (
        found := re.search(r"(?:://[^/]*?:(.+)@|password=([^&]+))", template)
    ):
        if not VARIABLE.fullmatch(password := found[1] or found[2]):
            file.report(key, _NO_SECRETS)
            return None
        template = template.replace(password, quote(file.expand(key, password) or "", safe=""))
    place = file.expand(key, template)
    if place is None:
        return None
    if "://" in place:
        from redis.connection import parse_url  # here, since it is slow to import

        try:
            parse_url(place)  # type: ignore[no-untyped-call]
        except ValueError:
            file.report(key, 'must be a path, or a URL such as "redis://localhost:6379/0"')
        return place
    path = folder / os.path.expanduser(place)
    if os.path.isdir(path) or not os.path.isdir(path.parent):
        file.report(key, "must be the path of a file, in a folder that exists")
    with suppress(OSError), path.open("rb") as existing:
        if existing.read(16) not in (b"", b"SQLite format 3\0"):
            file.report(key, "names a file that is not an SQLite database")
    return str(path)
