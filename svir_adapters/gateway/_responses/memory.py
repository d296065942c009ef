"""The default storage for responses: a bounded part of this process's memory."""

import sys
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

_OVERHEAD = 300  # the bytes of an entry's key and bookkeeping


@dataclass(eq=False, slots=True)
class _Chain:
    caller: str
    keys: set[str] = field(default_factory=set)
    last_use: float = 0


class ChainMemory:
    """Entries in chains, which are dropped whole, since a part of a conversation is of no use.

    When there are more than `limit` bytes, the caller who has most loses the chain that it has not
    used for longest. A chain is also dropped `lifetime` seconds after its last use.
    """

    def __init__(self, limit: int, lifetime: float) -> None:
        self._free, self._lifetime = limit, lifetime
        self._entries: dict[str, tuple[str, _Chain]] = {}
        self._held: Counter[str] = Counter()
        # Both are in the order of the chains' last use.
        self._chains: OrderedDict[_Chain, None] = OrderedDict()
        self._chains_of: defaultdict[str, OrderedDict[_Chain, None]] = defaultdict(OrderedDict)

    async def get_many(self, keys: Sequence[str]) -> list[str | None]:
        entries = [*map(self._entries.get, keys)]
        for _, chain in filter(None, entries):
            self._touch(chain)
        return [entry[0] if entry else None for entry in entries]

    def add(self, key: str, text: str, caller: str, chain_of: str) -> None:
        """Put the entry into the chain of the key `chain_of`, or into a new one if it has none."""
        chain = self._entries[chain_of][1] if chain_of in self._entries else _Chain(caller)
        if key in self._entries:
            self._remove(key)
        self._entries[key] = text, chain
        chain.keys.add(key)
        self._count(caller, sys.getsizeof(text) + _OVERHEAD)
        self._touch(chain)
        while (oldest := next(iter(self._chains))).last_use < chain.last_use - self._lifetime:
            self._drop(oldest)
        while self._free < 0:
            [(largest, _)] = self._held.most_common(1)
            self._drop(next(iter(self._chains_of[largest])))

    async def delete(self, key: str) -> bool:
        if key in self._entries:
            self._remove(key)
        return True

    def _touch(self, chain: _Chain) -> None:
        chain.last_use = time.time()
        for order in self._chains, self._chains_of[chain.caller]:
            order[chain] = None
            order.move_to_end(chain)

    def _drop(self, chain: _Chain) -> None:
        for key in [*chain.keys]:
            self._remove(key)

    def _remove(self, key: str) -> None:
        text, chain = self._entries.pop(key)
        chain.keys.remove(key)
        self._count(chain.caller, -sys.getsizeof(text) - _OVERHEAD)
        if not chain.keys:
            del self._chains[chain], self._chains_of[chain.caller][chain]
        if not self._held[chain.caller]:
            del self._held[chain.caller], self._chains_of[chain.caller]

    def _count(self, caller: str, size: int) -> None:
        self._free -= size
        self._held[caller] += size
