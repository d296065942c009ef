"""Parsing only what is new in a body, where an agent sends its history again.

Each request of an agent is the one before with a few messages added, and it comes over the same
connection. So a connection keeps the history of its last large request, both as bytes and parsed:

    {"model":"m","messages":[  {...},  {...},  {...},  {...}],"tools":[...]}
    -------- head -----------  ---- same as before --  ------ new ----------

If the next body begins with the same head and some of the same items, byte for byte, those items
are cut out. The rest is parsed, and the kept objects are put in front of its history. The result is
what parsing the whole body gives, and because the objects are the very same, the core need not read
them again either (see `earlier` in `ServerRole.read`). An agent that changes its last few messages,
as Claude Code does when it moves its cache marks, merely has fewer that are the same.

The bytes of the items are known only if the client writes JSON as orjson does, without spaces or
needless escapes. JavaScript, Rust's serde and the official Python SDKs all do. Nothing is kept for
other clients.

What is kept serves one caller on one connection, and is freed when that closes or another caller
uses it. All connections share a limit, and a request that does not fit in it is simply not kept.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from svir_core import Error
from svir_core.server import Origin

from ._json import Parsed, parse_quickly, to_json
from ._memory import BodyMemory, Charge

LAST_REQUEST = "svir.last_request"  # the key under which `HttpProtocol` puts one in each scope

_HISTORY_KEYS = ("messages", "input", "contents")
# A smaller body is quick to parse. It is often an agent's side question, after which it goes on.
_SMALLEST = 16 * 1024
# Each byte is kept as it came, as up to four bytes of a string, and in that string's UTF-8 form.
_COPIES = 6


class _History(NamedTuple):
    key: str
    head: bytes  # the body up to the history's opening bracket
    texts: Sequence[bytes]  # each item's JSON, and a comma
    items: Sequence[Any]
    tools: Sequence[Any]


class LastRequest:
    """What one connection keeps.

    origin: that of the request whose history is kept, once `keep_origin` has been given it. It
        holds that request's whole body, so it must go when the charge for that body does.
    """

    def __init__(self) -> None:
        self.origin: Origin | None = None
        self._history: _History | None = None
        self._owner: tuple[BodyMemory, str] | None = None
        self._charge: Charge | None = None
        self._is_closed = False

    def serve(self, caller: str, memory: BodyMemory) -> None:
        """Say whose request comes next, and which limit applies to what is kept of it."""
        if (memory, caller) != self._owner and not self._is_closed:
            self._forget()
            self._owner, self._charge = (memory, caller), Charge(memory, caller)

    def close(self) -> None:
        self._forget()
        self._is_closed, self._charge = True, None

    def parse(self, data: bytearray, object_bytes: int) -> tuple[Any, bool]:
        """Return what `parse_quickly` would as the value, and whether its history is now kept.

        `object_bytes` is the memory that the body's values take, apart from their text.
        """
        parsed, texts = self._parse_what_is_new(data) or (parse_quickly(data), [])
        if not parsed:
            return None, False
        is_worth_keeping = parsed.is_compact and len(data) >= _SMALLEST
        size = _COPIES * len(data) + object_bytes
        return parsed.value, is_worth_keeping and self._keep(parsed.value, texts, size)

    def keep_origin(self, origin: Origin) -> None:
        """Keep what was read from the kept history, unless the connection has closed meanwhile."""
        if self._history and origin.usual:
            self.origin = origin

    def _parse_what_is_new(self, data: bytearray) -> tuple[Parsed, Sequence[bytes]] | None:
        """Return the whole body's value, and the texts of the items that it has kept."""
        if not (last := self._history) or not data.startswith(last.head):
            return None
        count, end = 0, len(last.head)
        for text in last.texts:
            if not data.startswith(text, end):
                break
            count, end = count + 1, end + len(text)
        # If the rest is compact it has no key twice, so its history is the one that `head` opens.
        parsed = parse_quickly(last.head + data[end:]) if count else None
        if not (parsed and parsed.is_compact and isinstance(body := parsed.value, dict)):
            return None
        if not body[last.key]:  # the cut has hidden a comma before the closing bracket
            return None
        body[last.key][:0] = last.items[:count]
        # The tools seldom change either. Their JSON is compared, since `==` takes 1 for true.
        if last.tools and to_json(last.tools) == to_json(body.get("tools")):
            body["tools"] = [*last.tools]
        return parsed, last.texts[:count]

    def _keep(self, body: Any, texts: Sequence[bytes], size: int) -> bool:
        """`texts` are those of the history's first items, where they are known."""
        keys = [key for key in _HISTORY_KEYS if key in body] if isinstance(body, dict) else []
        if not (self._charge and keys and isinstance(items := body[keys[0]], list)):
            return False
        self._forget()
        try:
            self._charge.add(size)
        except Error:
            return False
        before = dict(takewhile(lambda field: field[0] != keys[0], body.items()))
        head = to_json({**before, keys[0]: []}).removesuffix(b"]}")
        texts = [*texts, *(to_json(item) + b"," for item in items[len(texts) :])]
        tools = [*body["tools"]] if isinstance(body.get("tools"), list) else []
        self._history = _History(keys[0], head, texts, [*items], tools)
        return True

    def _forget(self) -> None:
        self._history = self.origin = None
        if self._charge:
            self._charge.release()
