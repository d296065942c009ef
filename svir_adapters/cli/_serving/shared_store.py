"""Limiting the size of the temporary file in which the workers store responses.

A store knows only of expiry, so one caller could fill the disk within a day. The supervisor
therefore does for the file what a `Gateway` does for its memory. It relies on the table of a
`Store` and on the keys of stored responses, neither of which may change.
"""

import os
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing, suppress

_LIMIT = 256 * 2**20
_OVERHEAD = 300  # the bytes of a row's key and of its index entries
_BYTES_IN_USE = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_LATEST_FIRST = "SELECT key, length(CAST(text AS BLOB)) FROM svir_expiring ORDER BY expires DESC"


def trim(path: str, limit: int = _LIMIT) -> None:
    """If the file holds more than `limit` bytes, delete responses of the caller who has most.

    Those that expire first are deleted first. A conversation's responses all expire a day after its
    last use, so a caller loses the conversations that it has not used for longest. If only a part
    of one is deleted, the rest cannot be continued, and is the next to be deleted.
    """
    # A file that is missing or busy is left for the next time.
    with suppress(OSError, sqlite3.Error):
        if os.path.getsize(path) > limit or os.path.getsize(f"{path}-wal") > limit:
            with closing(sqlite3.connect(path)) as database, database:
                _trim(database, limit)


def _trim(database: sqlite3.Connection, limit: int) -> None:
    [(in_use,)] = database.execute(_BYTES_IN_USE)
    if in_use <= limit:
        return
    held: Counter[str] = Counter()
    # By caller and id, since a response has two entries, and neither is of use alone.
    responses: defaultdict[str, dict[str, list[tuple[str, int]]]] = defaultdict(dict)
    for key, size in database.execute(_LATEST_FIRST).fetchall():
        *_, caller, id = key.split(":")
        held[caller] += size + _OVERHEAD
        responses[caller].setdefault(id, []).append((key, size + _OVERHEAD))
    # Going well below the limit makes it rare that the whole file has to be read like this.
    excess = in_use - limit * 7 // 8
    while excess > 0 and held.total():
        [(caller, _)] = held.most_common(1)
        for key, size in responses[caller].popitem()[1]:
            database.execute("DELETE FROM svir_expiring WHERE key = ?", [key])
            held[caller] -= size
            excess -= size
