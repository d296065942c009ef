"""Giving each of a caller's options that svir has no field for its counterpart on another protocol.

Such options wait in the request's `extra_for`, under the caller's protocol. Each one is moved to
the backend's protocol, or refused if it is a demand, or named as dropped. Plain options go by the
table in `_encoding/options.py`. Hosted tools and kinds of output take more than a row.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from .._encoding.context import is_search_tool
from .._encoding.options import OPTIONS, UNTRANSLATABLE, Option
from .._encoding.relay import CONTAINERS
from .._values.errors import Error
from .._values.jsontext import Object, as_object, get_path, with_path
from .._values.origin import Origin
from .._values.request import Request, with_fields

_MODALITIES = {"chat": "modalities", "gemini": "generationConfig.responseModalities"}
_ALLOWED_DOMAINS = {"messages": "allowed_domains", "responses": "filters.allowed_domains"}
_SEARCH_TOOLS = {
    "messages": {"type": "web_search_20250305", "name": "web_search"},
    "responses": {"type": "web_search"},
}
# The effort already says these.
_SAID_BY_EFFORT = ("reasoning.summary", "reasoning.generate_summary")


def cannot_carry(path: str, what: str = "asks for what") -> Error:
    detail = f"`{path}` {what} the backend's protocol cannot carry"
    return Error("unsupported", detail, param=path, unsent=True)


def translate_options(
    request: Request, origin: Origin, target: str, dropped: list[str], may_drop: bool
) -> tuple[Request, tuple[str, ...]]:
    """Return the translated request, and the names of the table's options that it carried over."""
    translation = _Translation(request, origin, target, dropped)
    if has_more := origin.protocol in request.extra_for:  # most have only the common options
        translation.limit_tools()
        translation.move_hosted_tools()
        translation.move_kinds_of_output()
    translation.turn_on_caching()
    options = [option for option in OPTIONS.values() if option.is_extra] if has_more else []
    carried = tuple(option.name for option in options if translation.move(option, may_drop))
    return translation.finish(), carried


class _Translation:
    """Takes options out of `_left`, one by one, and puts their counterparts into `_moved`."""

    def __init__(self, request: Request, origin: Origin, target: str, dropped: list[str]) -> None:
        self._request = request
        self._origin = origin
        self._source, self._target = origin.protocol, target
        self._dropped = dropped
        self._left: Mapping[str, Any] = request.extra_for.get(origin.protocol, {})
        self._moved: Mapping[str, Any] = request.extra_for.get(target, {})  # a layer's own wins
        self._changes: Object = {}  # to the fields of the request

    def finish(self) -> Request:
        for path in _SAID_BY_EFFORT if self._request.reasoning_effort else ():
            self._take(path)
        for path, value in _paths_in(self._left):
            if path in UNTRANSLATABLE and value:
                raise cannot_carry(path)
            self._dropped.append(path)
        if self._moved or self._request.extra_for:
            self._changes["extra_for"] = {self._target: self._moved}
        return with_fields(self._request, **self._changes) if self._changes else self._request

    def _take(self, path: str) -> Any:
        if (value := get_path(self._left, path) if self._left else None) is not None:
            self._left = with_path(self._left, path, None)
        return value

    def _put(self, path: str, value: object) -> None:
        if get_path(self._moved, path) is None and get_path(self._request.extra, path) is None:
            self._moved = with_path(self._moved, path, value)

    def _add_tool(self, declaration: Mapping[str, Any]) -> None:
        self._moved = {**self._moved, "tools": [*self._moved.get("tools", ()), declaration]}

    # Plain options.

    def move(self, option: Option, may_drop: bool) -> bool:
        """Move an option to its counterpart, and say whether it had one."""
        is_moved = False
        for path in option.places(self._source):
            if (value := self._take(path)) is None:
                continue
            if not is_moved and (counterpart := self._counterpart(option, value)) is not None:
                self._put(option.paths[self._target], counterpart)
                is_moved = True
            elif may_drop or is_moved or value == option.neutral:
                self._dropped.append(path)
            else:
                raise cannot_carry(path)
        return is_moved

    def _counterpart(self, option: Option, value: Any) -> Any:
        if self._target not in option.paths or value == option.neutral:
            return None
        if option.values:
            spellings = option.values[self._source]
            meanings = (name for name in spellings if spellings[name] == str(value).lower())
            return option.values[self._target].get(next(meanings, ""))
        if option.name == "metadata" and self._target == "gemini":
            texts = (*value, *value.values()) if isinstance(value, dict) else [None]
            return value if all(map(_is_googles_label, texts)) else None
        if isinstance(value, str) and (bounds := option.ranges.get(self._target)):
            return value if bounds[0] <= len(value) <= bounds[1] else None
        return value

    def turn_on_caching(self) -> None:
        """Ask Anthropic to cache a prompt that will recur. The other vendors do so unasked."""
        request = self._request
        if request.prompt_cache is not None or self._target != "messages":
            return
        keys = [*map(self._take, ("prompt_cache_key", "cache_control"))] if self._left else []
        if any(keys) or request.tools or any(m.role == "assistant" for m in request.messages):
            self._changes["prompt_cache"] = True

    # Tools.

    def limit_tools(self) -> None:
        """Enforce a list of allowed tools by offering no others."""
        allowed = self._origin.allowed_tools
        if allowed and allowed.key in self._left:
            is_gemini = self._source == "gemini"
            self._take("toolConfig.functionCallingConfig" if is_gemini else allowed.key)
            names = set(allowed.names)
            tools = [tool for tool in self._request.tools if tool.name in names]
            mode: Any = allowed.mode
            self._request = with_fields(self._request, tools=tools, tool_choice=mode)

    def move_hosted_tools(self) -> None:
        """A hosted tool is a demand if it is forced, or if there is no function to call instead.

        Otherwise it is dropped and named: agents declare a search on every turn, whatever the task.
        """
        hosted = [*(self._take("tools") or ())]
        if self._source == "gemini":  # where one entry may declare several
            hosted = [{key: value} for entry in hosted for key, value in entry.items()]
        if self._take("mcp_servers"):
            hosted.append({"type": "mcp_servers"})
        forced = self._take("tool_choice")  # if it is here, it names a hosted tool
        if (options := self._take("web_search_options")) is not None:
            # On chat this is no tool that the model may use: the search always happens.
            self._ask_for_search(as_object(options))
        request = self._request
        if not forced and (request.tools or request.tool_choice == "none"):
            self._dropped += map(_name_of, hosted)
            return
        wanted = [tool for tool in hosted if _is_named_by(forced, tool)] if forced else hosted
        demand = next(filter(is_search_tool, wanted), None) or next(iter(wanted), None)
        if demand is None and forced:
            raise cannot_carry("tool_choice")
        self._dropped += (_name_of(tool) for tool in hosted if tool is not demand)
        if demand and is_search_tool(demand):
            self._ask_for_search(demand)
            if forced:  # with nothing else on offer, any protocol can force it
                self._changes |= {"tools": (), "tool_choice": "required"}
        elif demand and demand.get("type") == "image_generation":
            self._ask_for_images("tools")
            self._dropped += (f"image_generation.{key}" for key in demand if key != "type")
            self._changes |= {"tools": (), "tool_choice": None}
        elif demand:
            raise cannot_carry("tools", f"has the hosted tool {_shown(_name_of(demand))}, which")

    def _ask_for_search(self, declaration: Mapping[str, Any]) -> None:
        self._changes["web_search"] = True
        settings = {k: v for k, v in declaration.items() if v and k not in ("type", "name")}
        source, target = _ALLOWED_DOMAINS.get(self._source), _ALLOWED_DOMAINS.get(self._target)
        if source and target and (domains := get_path(settings, source)):
            self._add_tool(with_path(_SEARCH_TOOLS[self._target], target, domains))
            settings = with_path(settings, source, None)
        self._dropped += (f"web_search.{key}" for key in settings)

    # Kinds of output.

    def move_kinds_of_output(self) -> None:
        path = _MODALITIES.get(self._source)
        if not path or not (value := self._take(path)):
            return
        kinds = {str(kind).lower() for kind in value} if isinstance(value, list) else {""}
        if kinds - {"text", "image", "modality_unspecified"}:
            raise cannot_carry(path)
        if "image" in kinds:
            self._ask_for_images(path)

    def _ask_for_images(self, path: str) -> None:
        if self._target == "responses":
            self._add_tool({"type": "image_generation"})
        elif self._target in _MODALITIES:
            kinds = ["TEXT", "IMAGE"] if self._target == "gemini" else ["text", "image"]
            self._put(_MODALITIES[self._target], kinds)
        else:
            raise cannot_carry(path)


def _is_googles_label(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"[a-z0-9_-]{0,63}", text))


def _paths_in(options: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in options.items():
        if key in CONTAINERS and isinstance(value, dict):
            yield from ((f"{key}.{inner}", each) for inner, each in value.items())
        else:
            yield key, value


def _name_of(tool: Mapping[str, Any]) -> str:
    return str(tool.get("type") or next(iter(tool), "tools"))


def _shown(name: str) -> str:
    """Return a caller's name for an error's detail, which may hold only a plain one."""
    return name if re.fullmatch(r"\w{1,64}", name, re.ASCII) else "of an unknown type"


def _is_named_by(choice: object, tool: Mapping[str, Any]) -> bool:
    if not isinstance(choice, dict):
        return False
    are_searches = is_search_tool(choice) and is_search_tool(tool)
    is_same_kind = are_searches or choice.get("type") == tool.get("type")
    return is_same_kind or ("name" in choice and choice["name"] == tool.get("name"))
