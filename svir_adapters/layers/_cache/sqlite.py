"""Entries in an SQLite file, which threads and processes may share.

Later versions must read these tables. SQLite does not notice a changed byte in a value, so each row
has a checksum.
"""

import os
import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

_BUSY_SECONDS = 4.0
_IDLE_SECONDS = 0.1

# With a write-ahead log, readers wait for no writer, and a commit that waits for no disk still
# survives a kill. A power cut may lose the last answers, and damages none.
_SET_UP = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS svir_cache (
        key TEXT PRIMARY KEY, completion TEXT NOT NULL, crc32 INTEGER NOT NULL
    );
    CREATE TABLE IF NOT EXISTS svir_expiring (
        key TEXT PRIMARY KEY, expires REAL NOT NULL, crc32 INTEGER NOT NULL, text TEXT NOT NULL
    );
    CREATE INDEX IF NOT EXISTS svir_expiring_by_time ON svir_expiring (expires);
"""
_SELECT_LASTING = "SELECT CAST(completion AS BLOB), crc32 FROM svir_cache WHERE key = :key"
_SELECT_ANY = f"""
    {_SELECT_LASTING} UNION ALL
    SELECT CAST(text AS BLOB), crc32 FROM svir_expiring WHERE key = :key AND expires > :now
"""
# Each write frees a bounded number of rows, so that none is slow after a long pause.
_FREE_EXPIRED = """
    DELETE FROM svir_expiring
    WHERE rowid IN (SELECT rowid FROM svir_expiring WHERE expires <= ? LIMIT 100)
"""


class SqliteEntries:
    """A key is in `svir_cache` or, if it expires, in `svir_expiring`. Reading makes no file."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._reader = _Connection(path, _open_to_read)
        self._writer = _Connection(path, _open_to_write)

    def get(self, key: str) -> str | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[str]) -> list[str | None]:
        if not os.path.exists(self._path):
            return [None] * len(keys)
        with self._use(self._reader) as database:
            rows = [_select(database, key) for key in keys]
        return [*map(_sound_text, keys, rows)]

    def set(self, key: str, text: str, ttl: float | None) -> None:
        crc = _checksum(key, text.encode())
        with self._replacing(key) as database:
            if ttl is None:
                database.execute("INSERT INTO svir_cache VALUES (?, ?, ?)", [key, text, crc])
            else:
                row = [key, time.time() + ttl, crc, text]
                database.execute("INSERT INTO svir_expiring VALUES (?, ?, ?, ?)", row)

    def delete(self, key: str) -> None:
        with self._replacing(key):
            pass

    def close_unless_in_use(self) -> None:
        self._reader.close_unless_in_use()
        self._writer.close_unless_in_use()

    def _use(self, connection: "_Connection") -> AbstractContextManager[sqlite3.Connection]:
        """If the file was deleted or replaced, both connections let go of it and of its log."""
        file = _identity(self._path)
        for each in self._reader, self._writer:
            if each.file not in (None, file):
                each.close()
        return connection.use()

    @contextmanager
    def _replacing(self, key: str) -> Iterator[sqlite3.Connection]:
        """Open a transaction in which the key's entry, and expired ones, are already deleted."""
        with self._use(self._writer) as database, database:
            database.execute("BEGIN IMMEDIATE")
            database.execute(_FREE_EXPIRED, [time.time()])
            database.execute("DELETE FROM svir_cache WHERE key = ?", [key])
            database.execute("DELETE FROM svir_expiring WHERE key = ?", [key])
            yield database


def _select(database: sqlite3.Connection, key: str) -> list[tuple[bytes | None, int]]:
    """A file from an earlier release has only the first table, and a new one has neither."""
    for query in _SELECT_ANY, _SELECT_LASTING:
        try:
            return database.execute(query, {"key": key, "now": time.time()}).fetchall()
        except sqlite3.OperationalError as error:
            if "no such table" not in str(error):
                raise
    return []


def _sound_text(key: str, rows: list[tuple[bytes | None, int]]) -> str | None:
    sound = (data for data, crc in rows if data is not None and crc == _checksum(key, data))
    return next(map(bytes.decode, sound), None)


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
            is_busy = error.sqlite_errorname.startswith("SQLITE_BUSY")
            if not is_busy or time.monotonic() > give_up_at:
                database.close()
                raise
        time.sleep(0.01)


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class _Connection:
    """A connection for one thread at a time, which closes when it is idle for `_IDLE_SECONDS`.

    An open connection keeps the write-ahead log alive, which SQLite would apply to any other file
    that is put at the path. The last connection to close moves the log into the file, so an idle
    store is one file that is safe to copy, delete or replace. That move waits for the disk and
    takes a hundred times as long as a write, so it is left to a thread that no caller waits for.
    """

    def __init__(self, path: str, open: Callable[[str], sqlite3.Connection]) -> None:
        self._path = path
        self._open = open
        self._database: sqlite3.Connection | None = None
        self._last_use = 0.0
        self.file: tuple[int, int] | None = None  # the identity of the file that is open
        self.lock = threading.RLock()
        self.has_closer = False
        with _fork_lock:
            _connections.add(self)

    @contextmanager
    def use(self) -> Iterator[sqlite3.Connection]:
        if not self.lock.acquire(timeout=_BUSY_SECONDS):
            raise TimeoutError
        try:
            if not self._database:
                self._database = self._open(self._path)
                self.file = _identity(self._path)
            if not self.has_closer:  # it is no daemon, so the program's exit waits for it
                threading.Thread(target=self._close_when_idle, daemon=False).start()
                self.has_closer = True
            yield self._database
        except sqlite3.Error:
            self.close()  # the file may be mended before the next use
            raise
        finally:
            self._last_use = time.monotonic()
            self.lock.release()

    def _close_when_idle(self) -> None:
        while True:
            with self.lock:
                left = self._last_use + _IDLE_SECONDS - time.monotonic()
                if left <= 0:
                    self.has_closer = False
                    return self.close()
            time.sleep(left)

    def close_unless_in_use(self) -> None:
        if self.lock.acquire(timeout=_IDLE_SECONDS):
            try:
                self.close()
            finally:
                self.lock.release()

    def close(self) -> None:
        with self.lock:
            if self._database:
                if _identity(self._path) != self.file:
                    # SQLite leaves the log of a file that is gone. Its successor must not get it.
                    with suppress(sqlite3.Error):
                        self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                self._database.close()
                self._database = self.file = None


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


def _after_fork_in_child() -> None:
    for connection in _held_for_fork:
        connection.has_closer = False  # that thread exists only in the parent
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
