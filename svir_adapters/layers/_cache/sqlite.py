"""A store in an SQLite file, which threads and processes may share.

Later versions must read this table. SQLite does not notice a changed byte in a value, so each row
has a checksum.
"""

import os
import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

_BUSY_SECONDS = 4.0

# With a write-ahead log, readers wait for no writer, and a commit that waits for no disk still
# survives a kill. A power cut may lose the last answers, and damages none.
_SET_UP = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS svir_cache (
        key TEXT PRIMARY KEY, completion TEXT NOT NULL, crc32 INTEGER NOT NULL
    );
"""
_SELECT = "SELECT CAST(completion AS BLOB), crc32 FROM svir_cache WHERE key = ?"
_REPLACE = "REPLACE INTO svir_cache VALUES (?, ?, ?)"


class SqliteStore:
    """Only a write makes the file or changes it."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._reader = _Connection(partial(_open_to_read, path))
        self._writer = _Connection(partial(_open_to_write, path))
        # The last connection to close moves the log into the file, which is then complete alone.
        weakref.finalize(self, self._reader.close)
        weakref.finalize(self, self._writer.close)

    def get(self, key: str) -> bytes | None:
        if not os.path.exists(self._path):
            return None
        with self._reader.use() as database:
            try:
                rows = database.execute(_SELECT, [key]).fetchall()
            except sqlite3.OperationalError as error:
                if "no such table" in str(error):
                    return None
                raise
        return next((data for data, crc in rows if data and crc == _checksum(key, data)), None)

    def __setitem__(self, key: str, text: str) -> None:
        with self._writer.use() as database:
            database.execute(_REPLACE, [key, text, _checksum(key, text.encode())])


def _checksum(key: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(key.encode()))


def _connect(path: str, query: str) -> sqlite3.Connection:
    uri = f"{Path(path).as_uri()}?{query}"
    return sqlite3.connect(
        uri, uri=True, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )


def _open_to_read(path: str) -> sqlite3.Connection:
    """Even a reader makes files beside the database, so in a read-only folder it must say so."""
    is_in_use = os.path.exists(f"{path}-wal")
    is_writable = os.access(os.path.dirname(path), os.W_OK)
    return _connect(path, "mode=rw" if is_in_use or is_writable else "immutable=1")


def _open_to_write(path: str) -> sqlite3.Connection:
    database = _connect(path, "mode=rwc")
    give_up_at = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            database.executescript(_SET_UP)
            return database
        except sqlite3.Error as error:
            # Of two that turn the log on at once, SQLite fails one without waiting.
            if (
                not error.sqlite_errorname.startswith("SQLITE_BUSY")
                or time.monotonic() > give_up_at
            ):
                database.close()
                raise
        time.sleep(0.01)


class _Connection:
    """Opened when it is needed, for one thread at a time."""

    def __init__(self, open: Callable[[], sqlite3.Connection]) -> None:
        self._open = open
        self._database: sqlite3.Connection | None = None
        self.lock = threading.RLock()
        with _fork_lock:
            _connections.add(self)

    @contextmanager
    def use(self) -> Iterator[sqlite3.Connection]:
        if not self.lock.acquire(timeout=_BUSY_SECONDS):
            raise TimeoutError
        try:
            self._database = self._database or self._open()
            yield self._database
        except sqlite3.Error:
            self.close()  # the file may be mended or replaced before the next use
            raise
        finally:
            self.lock.release()

    def close(self) -> None:
        with self.lock:
            if self._database:
                self._database.close()
                self._database = None


# No connection may be open at a fork. SQLite would take the parent's locks for the child's own,
# which damages the file.
_connections: weakref.WeakSet[_Connection] = weakref.WeakSet()
_fork_lock = threading.Lock()
_held_for_fork: list[_Connection] = []


def _before_fork() -> None:
    _fork_lock.acquire()
    for connection in list(_connections):
        connection.lock.acquire()
        _held_for_fork.append(connection)
        connection.close()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    _fork_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
