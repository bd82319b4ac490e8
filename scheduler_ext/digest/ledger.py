"""Who was mailed when, about what, and who has opted out. One file serves all clusters.

A mail is written down before it is sent. So a crash can lose one mail, but never repeats it.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import NamedTuple

from ingest import WalltimeError
from scheduler_ext.state_folder import StateFolder

FILE_NAME = "digest.sqlite"
# A weekly timer never fires to the second, and one night of the year is an hour short.
WEEK_S = 7 * 86_400 - 2 * 3600
REPEAT_AFTER_S = 90 * 86_400
_BUSY_TIMEOUT_S = 30
_FORMAT = 1
_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS told (user TEXT, at REAL, topic TEXT, UNIQUE (user, at, topic));
    CREATE TABLE IF NOT EXISTS wishes (user TEXT PRIMARY KEY, at REAL, wants_mail INTEGER);
    PRAGMA user_version = {_FORMAT};
"""
# Every mail has a topic, so a user's newest row is that of their last mail.
_IS_REMEMBERED = "(at >= ? OR at = (SELECT max(at) FROM told AS own WHERE own.user = told.user))"


class Wish(NamedTuple):
    at: float
    wants_mail: bool


class Memory(NamedTuple):
    mailed_this_week: frozenset[str] = frozenset()
    told: frozenset[tuple[str, str]] = frozenset()  # the users and topics not to be repeated
    wishes: Mapping[str, Wish] = {}


class Ledger:
    def __init__(self, state: StateFolder) -> None:
        self._state = state
        self._path = state.folder / FILE_NAME

    def recall(self, now: float) -> Memory:
        """Where there is no ledger yet, this makes none."""
        if not self._path.exists():
            return Memory()
        with self._opened() as ledger:
            mailed = ledger.execute("SELECT user FROM told WHERE at > ?", (now - WEEK_S,))
            told = ledger.execute(
                f"SELECT user, topic FROM told WHERE {_IS_REMEMBERED}", (now - REPEAT_AFTER_S,)
            )
            wishes = ledger.execute("SELECT user, at, wants_mail FROM wishes")
            return Memory(
                mailed_this_week=frozenset(user for (user,) in mailed),
                told=frozenset(told),
                wishes={user: Wish(at, bool(wants_mail)) for user, at, wants_mail in wishes},
            )

    def keep_wishes(self, wishes: Mapping[str, Wish]) -> None:
        """They must outlast the jobs that made them, which a later export will not hold."""
        with self._opened() as ledger:
            ledger.executemany(
                "INSERT INTO wishes VALUES (?, ?, ?) ON CONFLICT (user) DO UPDATE"
                " SET at = excluded.at, wants_mail = excluded.wants_mail WHERE excluded.at > at",
                [(user, *wish) for user, wish in wishes.items()],
            )

    def forget_old_mails(self, now: float) -> None:
        with self._opened() as ledger:
            ledger.execute(f"DELETE FROM told WHERE NOT {_IS_REMEMBERED}", (now - REPEAT_AFTER_S,))

    def claim(self, user: str, topics: Iterable[str], now: float) -> bool:
        """Write a mail down. False if the user has had this week's, as from a run beside ours."""
        with self._opened() as ledger:
            ledger.execute("BEGIN IMMEDIATE")
            query = "SELECT 1 FROM told WHERE user = ? AND at > ?"
            if ledger.execute(query, (user, now - WEEK_S)).fetchall():
                return False
            ledger.executemany(
                "INSERT INTO told VALUES (?, ?, ?)", [(user, now, t) for t in topics]
            )
            return True

    def release(self, user: str, claimed_at: float) -> None:
        """Take back a mail that certainly was not sent."""
        with self._opened() as ledger:
            ledger.execute("DELETE FROM told WHERE user = ? AND at = ?", (user, claimed_at))

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """The block is one transaction."""
        try:
            path = self._state.private_file(FILE_NAME)
            with closing(sqlite3.connect(path, timeout=_BUSY_TIMEOUT_S)) as ledger:
                (stored_format,) = ledger.execute("PRAGMA user_version").fetchone()
                if stored_format > _FORMAT:
                    raise WalltimeError(f"{self._path} is from a later release of walltime")
                if not stored_format:
                    ledger.executescript(_SCHEMA)
                with ledger:
                    yield ledger
        except sqlite3.Error as error:
            raise WalltimeError(
                f"{self._path}: {error}. Without it, nobody is mailed, since it says who has been. "
                "If it is damaged, restore it, or delete it and wait a week before you send again"
            ) from None
