"""One SQLite file that several processes share, and that may be unable to take a write."""

import math
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from llm_magic.core.errors import LLMError
from llm_magic.store.records import CONTENT_TABLES, FORMAT_VERSION, TABLES

Row = tuple[Any, ...]

# How long opening, reading and erasing wait for another process. A flush never waits.
PATIENCE = 5.0
_RETRY_SECONDS = 1.0
# Rows go in this many to a statement, which takes half the time.
_ROWS_AT_ONCE = 50


class Database:
    """Rows wait in memory until `flush` writes them in one transaction.

    A failed write loses nothing: the rows keep waiting, reads still see them, and `problem` says why.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problem: str | None = None
        self.locked = False
        self._lock = threading.RLock()
        # Table, then primary key, then row. Contexts go first, since calls refer to them.
        self.waiting: dict[str, dict[Any, Row]] = {
            table: {} for table in ("contexts", "calls", "facts", *CONTENT_TABLES)
        }
        self._writer: sqlite3.Connection | None = None
        self._finder: sqlite3.Connection | None = None
        self._uri = ""
        self._next_try = 0.0
        self._open(PATIENCE)

    def _open(self, patience: float) -> None:
        self._disconnect()
        uri = self.path.absolute().as_uri()
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch(mode=0o600)
            self._writer = _connect(uri, patience)
            _prepare(self._writer)
        except (OSError, sqlite3.Error) as error:
            self._disconnect()
            self._fail(error)
            # A store that cannot be written can still be replayed from.
            uri += "?mode=ro" if Path(f"{self.path}-shm").exists() else "?mode=ro&immutable=1"
        self._uri = ""
        with suppress(sqlite3.Error):  # the writer has said what is wrong
            self._finder = _connect(uri, 0 if self.locked else patience)
            if self._finder.execute("PRAGMA user_version").fetchone()[0] == FORMAT_VERSION:
                self._finder.execute(f"PRAGMA busy_timeout = {PATIENCE * 1000:.0f}")
                self._finder.execute("PRAGMA cache_size = -16000")
                self._uri = uri

    def _disconnect(self) -> None:
        for connection in (self._finder, self._writer):
            if connection:
                connection.close()
        self._finder = self._writer = None

    def suspend(self) -> None:
        """Before a fork. A child that inherits a connection takes its parent's locks for its own."""
        self._lock.acquire()
        self._disconnect()

    def resume(self) -> None:
        try:
            self._open(PATIENCE)
        finally:
            self._lock.release()

    def _fail(self, error: Exception) -> None:
        self.locked = _is_locked(error)
        self.problem = f"{self.path}: {getattr(error, 'strerror', None) or error}"
        # Only a lock clears within moments, and only a lock is cheap to run into.
        self._next_try = 0.0 if self.locked else time.monotonic() + _RETRY_SECONDS

    def add(self, table: str, key: Any, row: Row) -> None:
        with self._lock:
            self.waiting[table][key] = row

    def find(self, sql: str, *parameters: Any) -> list[Row]:
        """A quick look-up among the written rows."""
        try:
            with self._lock:
                if not (self._finder and self._uri):
                    return []
                rows = self._finder.execute(sql, parameters).fetchall()
                if not rows and self._finder.in_transaction:  # it may have been written since
                    self._finder.rollback()
                    rows = self._finder.execute(sql, parameters).fetchall()
                return rows
        except sqlite3.Error as error:
            self._fail(error)
            return []

    def read_on(self) -> None:
        """Keep one view of the file until the next flush or miss. Its locks are half of a look-up's time."""
        with self._lock:
            if self._finder and not self._finder.in_transaction:
                self._finder.execute("BEGIN")

    def flush(self) -> bool:
        """Write what is waiting. False where that failed."""
        with self._lock:
            if self._finder:
                self._finder.rollback()
            if not any(self.waiting.values()):
                return True
            if time.monotonic() < self._next_try:
                return False
            if self._writer is None or (self.problem and not self.locked):
                self._open(0)  # the file may have been mended or replaced since
            if self._writer is None:
                return False
            try:
                with self._writer:
                    self._writer.execute("BEGIN IMMEDIATE")
                    _insert(self._writer, self.waiting)
            except sqlite3.Error as error:
                self._fail(error)
                return False
            for rows in self.waiting.values():
                rows.clear()
            self.problem, self.locked = None, False
            return True

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """The rows of `sql` from the file, then from the ledger rows that could not be written.

        An aggregate may therefore come in two parts. It has its own connection, and holds up no call.
        """
        with self._lock:
            if not self.flush():
                with closing(_connect(":memory:")) as memory:
                    _prepare(memory)
                    _insert(memory, {t: self.waiting[t] for t in ("contexts", "calls", "versions")})
                    # Under the lock, or a flush in between would have them counted twice.
                    return self._read(sql, parameters) + memory.execute(sql, parameters).fetchall()
        return self._read(sql, parameters)

    def _read(self, sql: str, parameters: Sequence[Any]) -> list[Row]:
        if not self._uri:
            return []
        try:
            with closing(_connect(self._uri)) as reader:
                return reader.execute(sql, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise LLMError(f"Cannot read {self.path}: {error}. Move it away to start a new store.") from None

    def erase_content(self) -> int:
        """Delete prompts, answers and images, leaving no copy in the file. Gives the number of answers."""
        with self._lock:
            self.flush()
            count = len(self.waiting["replies"])
            for table in CONTENT_TABLES:
                self.waiting[table].clear()
            if not self.path.is_file():
                return count
            with closing(_connect(self.path.absolute().as_uri())) as connection:
                deleted = [connection.execute(f"DELETE FROM {table}").rowcount for table in CONTENT_TABLES]
                connection.execute("VACUUM")
                if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise sqlite3.OperationalError("another process is still reading it")
            return count + deleted[0]

    def close(self) -> None:
        deadline = time.monotonic() + PATIENCE
        self._next_try = 0.0
        while not self.flush() and self.locked and time.monotonic() < deadline:
            time.sleep(0.02)
        with self._lock:
            self._disconnect()


def _connect(uri: str, patience: float = PATIENCE) -> sqlite3.Connection:
    return sqlite3.connect(uri, uri=True, timeout=patience, isolation_level=None, check_same_thread=False)


def _is_locked(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _prepare(connection: sqlite3.Connection) -> None:
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise sqlite3.DatabaseError(f"it has format {version}, from a newer release. Upgrade llm-magic")
    deadline = time.monotonic() + PATIENCE
    while version == 0:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(
                f"BEGIN IMMEDIATE; {TABLES} PRAGMA user_version={FORMAT_VERSION}; COMMIT"
            )
            break
        except sqlite3.OperationalError as error:
            # SQLite does not wait when two processes switch a new file to WAL at once.
            if not _is_locked(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    # NORMAL survives a killed process, and spares each commit an fsync.
    connection.executescript(
        "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 8000; PRAGMA busy_timeout = 0;"
        "PRAGMA journal_size_limit = 67108864"
    )


def _insert(connection: sqlite3.Connection, tables: dict[str, dict[Any, Row]]) -> None:
    for table, waiting in tables.items():
        rows = list(waiting.values())
        whole = len(rows) - len(rows) % _ROWS_AT_ONCE
        # Only two sizes, so that SQLite keeps each statement compiled.
        _insert_rows(connection, table, rows[:whole], _ROWS_AT_ONCE)
        _insert_rows(connection, table, rows[whole:], 1)


def _insert_rows(connection: sqlite3.Connection, table: str, rows: list[Row], at_once: int) -> None:
    if not rows:
        return
    # SQLite stores NaN as NULL, and Python's driver binds it five times as fast as None.
    null = math.nan
    batches = (
        [null if value is None else value for row in rows[start : start + at_once] for value in row]
        for start in range(0, len(rows), at_once)
    )
    marks = ",".join([f"({','.join('?' * len(rows[0]))})"] * at_once)
    connection.executemany(f"INSERT OR REPLACE INTO {table} VALUES {marks}", batches)
