"""The decision log's SQLite file. A damaged one is set aside, and what can be read of it is kept.

The service, ingest and training all use the log, and none of them may stop for its sake.
"""

import fcntl
import logging
import os
import re
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from ingest import WalltimeError
from scheduler_ext.state_folder import StateFolder

FILE_NAME = "decisions.sqlite"
FORMAT = 2
# Format 2 added these tables, and changed no other. `record_log.py` writes them.
RECORD_TABLES = {
    "stages": "at REAL, stage TEXT, exceptions TEXT",
    "actions": """at REAL, family INTEGER, submit REAL, action TEXT, result TEXT, reason TEXT,
        UNIQUE (family, submit, action)""",
    "figures": """at REAL, user TEXT, limit_s REAL, typical_s REAL, latest_s REAL,
        UNIQUE (at, user)""",
    "starts": """at REAL, family INTEGER, job_id TEXT, submit REAL, typical_s REAL, latest_s REAL,
        was_given INTEGER, UNIQUE (family, submit, was_given)""",
}
_TABLES = ("answers", "queue", *RECORD_TABLES)
_RECORD_SCHEMA = "".join(
    f"CREATE TABLE IF NOT EXISTS {table} ({columns});" for table, columns in RECORD_TABLES.items()
)
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS answers (
        at REAL, user TEXT, name TEXT, outcome TEXT, detail TEXT, request TEXT,
        asked_s REAL, set_s REAL, family INTEGER, UNIQUE (user, at));
    CREATE INDEX IF NOT EXISTS answers_by_family ON answers (family);
    CREATE INDEX IF NOT EXISTS limits_set ON answers (at) WHERE set_s IS NOT NULL;
    CREATE TABLE IF NOT EXISTS queue (
        at REAL, family INTEGER, job_id TEXT, stage TEXT, boost INTEGER, soft_s INTEGER,
        reasons TEXT);
    CREATE INDEX IF NOT EXISTS queue_by_family ON queue (family);
    {_RECORD_SCHEMA}
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
_DAMAGED_SCHEMA = re.compile(
    f"no such (column|table: ({'|'.join(_TABLES)}))|table |unsupported file"
)
_BUSY_TIMEOUT_S = 30
_MOST_LOST_ROWS = 1 << 32
_log = logging.getLogger("walltime")

Result = TypeVar("Result")


class LogFile:
    """Only whoever `upgrades` needs the tables of format 2. Others use an older log as it is."""

    def __init__(
        self, state: StateFolder, upgrades: bool = False, timeout_s: float = _BUSY_TIMEOUT_S
    ) -> None:
        self._state = state
        self._upgrades = upgrades
        self._timeout_s = timeout_s
        self._path = state.folder / FILE_NAME
        self._connection: sqlite3.Connection | None = None
        self._opened: os.stat_result | None = None
        self._run(lambda connection: None)  # refuse a later release's log at once

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def read(self, query: str, parameters: Sequence[Any]) -> list[Any]:
        return self._run(lambda connection: connection.execute(query, parameters).fetchall())

    def write(self, statement: str, rows: Sequence[Any]) -> None:
        """Run the statement for each row, in one transaction."""
        if rows:
            self._run(lambda connection: connection.executemany(statement, rows))

    def _run(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        try:
            try:
                with self._connected() as connection:
                    return work(connection)
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                if not _is_damage(error):
                    raise
                self._set_aside(error)
            with self._connected() as connection:
                return work(connection)
        except sqlite3.Error as error:
            raise OSError(f"the decision log {self._path}: {error}") from None

    def _connected(self) -> sqlite3.Connection:
        """Another process may have set the file aside since we opened it."""
        present = self._state.private_file(FILE_NAME).stat()
        if not (self._connection and self._opened and os.path.samestat(present, self._opened)):
            self.close()
            self._opened = present
            self._connection = _open(self._path, self._upgrades, self._timeout_s)
        return self._connection

    def _set_aside(self, error: Exception) -> None:
        self.close()
        with self._state.private_file(f"{FILE_NAME}.lock").open("r+") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if not (self._opened and os.path.samestat(self._path.stat(), self._opened)):
                return  # another process met the damage first
            damaged = self._path.with_name(f"{FILE_NAME}.damaged-{time.time_ns()}")
            for suffix in ("-journal", "-wal", "-shm", ""):
                with suppress(FileNotFoundError):
                    Path(f"{self._path}{suffix}").rename(f"{damaged}{suffix}")
            with self._connected() as connection:
                kept = _salvage(damaged, connection)
        _log.warning(
            "%s was damaged (%s). It is now %s, and a new log has the %d rows that could be read",
            self._path, error, damaged.name, kept,
        )  # fmt: skip


def open_read_only(state: StateFolder, timeout_s: float = _BUSY_TIMEOUT_S) -> sqlite3.Connection:
    # `Path.as_uri` would import urllib.request, which takes longer than the hook may.
    uri = f"file://{quote(os.fsencode(state.folder / FILE_NAME))}?mode=ro"
    return sqlite3.connect(uri, uri=True, timeout=timeout_s)


def format_of(connection: sqlite3.Connection, path: Path) -> int:
    """Return 0 for a log without tables, and refuse one of a later release."""
    (stored_format,) = connection.execute("PRAGMA user_version").fetchone()
    if stored_format > FORMAT:
        raise WalltimeError(f"{path} is from a later release of walltime")
    return stored_format


def _open(path: Path, upgrades: bool, timeout_s: float) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=timeout_s)
    try:
        stored_format = format_of(connection, path)
        # A write-ahead log does not work on shared storage. SQLite can leave that mode only while
        # no other process has the file open, so this may take another try.
        with suppress(sqlite3.OperationalError):
            connection.execute("PRAGMA journal_mode = DELETE")
        if not stored_format or (upgrades and stored_format < FORMAT):
            connection.executescript(_SCHEMA)
    except BaseException:
        connection.close()
        raise
    return connection


def _is_damage(error: Exception) -> bool:
    """As opposed to a file that is busy, read-only or on a full disk."""
    code = getattr(error, "sqlite_errorcode", None)
    if code is None:  # Python's own complaint, about text that is no longer UTF-8
        return not isinstance(error, sqlite3.ProgrammingError)
    if code == sqlite3.SQLITE_ERROR:
        return bool(_DAMAGED_SCHEMA.match(str(error)))
    return code & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _salvage(damaged: Path, target: sqlite3.Connection) -> int:
    kept = 0
    with closing(sqlite3.connect(damaged)) as source:
        for table in _TABLES:
            first_row, gap = 0, 1
            while gap < _MOST_LOST_ROWS:
                try:
                    query = f"SELECT rowid, * FROM {table} WHERE rowid >= ? ORDER BY rowid"
                    for row_id, *row in source.execute(query, (first_row,)):
                        places = ", ".join("?" * len(row))
                        target.execute(f"INSERT OR IGNORE INTO {table} VALUES ({places})", row)
                        kept += 1
                        first_row, gap = max(row_id, first_row) + 1, 1
                    break
                except sqlite3.DatabaseError, UnicodeDecodeError, OverflowError:
                    first_row += gap  # try again beyond the damage, in ever longer strides
                    gap *= 2
    return kept
