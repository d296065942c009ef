"""Writing a response that the server stores, under ids of the server's own.

An item's id holds that of its response, so that a reference to the item needs no index. It also
holds the id that a Responses backend gave the item, since encrypted reasoning is bound to that.
So the backend gets its own ids back even from a caller who sends the items themselves, and after
the response has expired. Callers store these ids, so later versions must go on reading them.
"""

import os
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Any

from ..._values.answer import Completion
from ..._values.jsontext import Object
from ..._values.request import Request
from .writer import MADE_UP, Writer

_ITEM_ID = re.compile(
    rf"[a-z]+{MADE_UP}(?P<response>[0-9a-f]{{32}})(?P<index>[0-9]{{1,9}})(-(?P<own>[\w-]+))?",
    re.ASCII,
)


class StoredWriter(Writer):
    """A `Writer` for a server that keeps the response. Its ids are new, and cannot be guessed.

    previous_response_id, is_stored: what the response is to say of itself.
    response: the JSON of the finished response. It stays None if the answer fails.
    """

    def __init__(
        self, request: Request, previous_response_id: str | None = None, *, is_stored: bool = True
    ) -> None:
        super().__init__(request)
        self._nonce = os.urandom(16).hex()
        self._state = {
            "id": f"resp_{self._nonce}",
            "previous_response_id": previous_response_id,
            "store": is_stored,
        }
        self.response: dict[str, Any] | None = None

    @staticmethod
    def place_of(item_id: str) -> tuple[str, int] | None:
        """Return the id of the response that an item is from, and its index in the output."""
        found = _ITEM_ID.fullmatch(item_id)
        return (f"resp_{found['response']}", int(found["index"])) if found else None

    # The writer works with the backend's ids, which are replaced only in what it sends.

    def _response(self, status: str) -> Object:
        return super()._response(status) | self._state

    def _place_of_item(self) -> Object:
        index = len(self._items)
        return {"item_id": self._public_id(self._item["id"], index), "output_index": index}

    def _event(self, kind: str, **fields: Any) -> None:
        if item := fields.get("item"):
            fields["item"] = {**item, "id": self._public_id(item["id"], fields["output_index"])}
        elif kind == "in_progress":
            fields["response"] = self._with_public_ids(fields["response"])
        super()._event(kind, **fields)

    def _whole(self, completion: Completion) -> Object:
        self.response = self._with_public_ids(super()._whole(completion))
        return self.response

    def _with_public_ids(self, response: Object) -> Object:
        """An item keeps the id that it was streamed with, even if the backend has moved it."""
        streamed = [str(item["id"]) for item in self._items] if self._is_streaming else []
        indexes, output = {id: index for index, id in enumerate(streamed)}, []
        for index, item in enumerate(response["output"]):
            own = str(item.get("id") or "")
            index = index if streamed[index : index + 1] == [own] else indexes.get(own, index)
            output.append({**item, "id": self._public_id(own, index)})
        return response | {"output": output}

    def _public_id(self, own: object, index: int) -> str:
        if self._nonce in (own := str(own)):  # this writer made it up, in just this form
            return own
        prefix = re.match(r"[a-z]{1,8}(?=_)", own)
        packed = urlsafe_b64encode(own.encode(errors="replace")).decode().rstrip("=")
        id = f"{prefix[0] if prefix else 'item'}{MADE_UP}{self._nonce}{index}"
        return f"{id}-{packed}" if packed else id


def with_backends_ids(body: object) -> object:
    """Return a request's body, with the ids that a backend gave the items of its input."""
    if not (isinstance(body, dict) and isinstance(body.get("input"), list)):
        return body
    return {**body, "input": [*map(_with_backends_id, body["input"])]}


def _with_backends_id(item: object) -> object:
    if not (isinstance(item, dict) and isinstance(id := item.get("id"), str)):
        return item
    if not (found := _ITEM_ID.fullmatch(id)) or not found["own"]:
        return item
    try:
        return {**item, "id": urlsafe_b64decode(found["own"] + "==").decode()}
    except ValueError:
        return item
