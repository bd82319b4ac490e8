"""The decision log: what the hook answered, with the owner's own request, and what the queue got.

The answerer must never wait for a database, so it appends to a spool, which readers take in.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Set
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

from ingest import Request, WalltimeError
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.state import State

FILE_NAME = "decisions.sqlite"
KEPT_FOR_A_JOB = 10  # queue decisions
# A job's submit time is taken after the hook has answered and the controller has its write lock.
SUBMIT_LAG_S = 10
_DAY_S = 86_400
_FORMAT = 1
_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS answers (
        at REAL, user TEXT, name TEXT, outcome TEXT, detail TEXT, request TEXT,
        asked_s REAL, set_s REAL, family INTEGER, UNIQUE (user, at));
    CREATE INDEX IF NOT EXISTS answers_by_family ON answers (family);
    CREATE INDEX IF NOT EXISTS limits_set ON answers (at) WHERE set_s IS NOT NULL;
    CREATE TABLE IF NOT EXISTS queue (
        at REAL, family INTEGER, job_id TEXT, stage TEXT, boost INTEGER, soft_s INTEGER,
        reasons TEXT);
    CREATE INDEX IF NOT EXISTS queue_by_family ON queue (family);
    PRAGMA user_version = {_FORMAT};
"""


class Outcome(StrEnum):
    ADVISED = "advised"
    LIMIT_SET = "limit_set"
    EXPLAINED = "explained"
    QUIET = "quiet"
    SHADOW = "shadow"  # a later stage would have advised, or set the limit
    WITHHELD = "withheld"  # the model is missing, too old, or missing its promise


@dataclass(frozen=True, slots=True)
class Answer:
    at: float
    request: Request  # as the owner made it
    outcome: Outcome
    detail: str
    set_s: int | None = None  # the limit that walltime=auto got


class Call(NamedTuple):
    """One call of the hook, for the metrics."""

    outcome: str | None
    last_call_s: float | None  # the call before it, as timed inside slurmctld
    failures: int  # calls that failed since that one


class QueueDecision(NamedTuple):
    at: float
    family: int
    job_id: str  # `11_` stands for the tasks of array 11 that Slurm has not split off
    stage: str
    boost: int
    soft_s: int
    reasons: str


class Spool:
    """A new file of JSON lines."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{time.time_ns()}.jsonl"
        self._file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._file)

    def write(self, answer: Answer | None, last_call_s: str | None, failures: str | None) -> None:
        row: tuple | None = None
        if answer:
            request = answer.request
            asked = json.dumps({name: getattr(request, name) for name in Request.__slots__})
            row = answer.at, request.user, request.name, answer.outcome, answer.detail, asked
            row += request.limit_s, answer.set_s
        call = last_call_s and float(last_call_s), int(float(failures or 0))
        # The line break comes first, so that a line cut short by a full disk spoils no other.
        line = b"\n" + json.dumps([row, *call]).encode()
        if os.write(self._file, line) < len(line):
            raise OSError(f"no room in {self.path.parent}")


class DecisionLog:
    def __init__(self, state: State) -> None:
        self.spool_folder = state.private_folder("spool")
        path = state.private_file(FILE_NAME)
        self._db = sqlite3.connect(path, timeout=30)
        try:
            (stored_format,) = self._db.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            raise WalltimeError(f"{path}: {error}; move it away to start a new log") from None
        if stored_format > _FORMAT:
            raise WalltimeError(f"{path} is from a later release of walltime")
        if not stored_format:
            self._db.executescript(_SCHEMA)
        self._db.execute("PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        self._db.close()

    def take_in_spools(self, in_use: Set[Path] | None = None) -> list[Call]:
        """Safe to repeat. Given the spools in use, deletes the others and returns their calls."""
        calls = []
        for path in sorted(self.spool_folder.glob("*.jsonl")):
            entries = _read_spool(path)
            with self._db:
                self._db.executemany(
                    "INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)",
                    (row for row, *_ in entries if row),
                )
            if in_use is not None and path not in in_use:
                calls += [Call(row and row[3], *rest) for row, *rest in entries]
                path.unlink()
        return calls

    def match(self, jobs: Iterable[QueuedJob]) -> None:
        """Give new jobs their answers: the hook ran before they had ids."""
        with self._db:
            self._db.executemany(
                f"""UPDATE answers SET family = :family WHERE rowid = (
                        SELECT rowid FROM answers
                        WHERE user = :user AND name = :name AND +family IS NULL
                            AND at BETWEEN :submit - {SUBMIT_LAG_S} AND :submit + 1
                            AND (outcome != '{Outcome.EXPLAINED}' OR :comment LIKE '%explain%')
                        ORDER BY coalesce(set_s, asked_s) IS :limit_s DESC, at >= :submit DESC, at
                        LIMIT 1)
                    AND NOT EXISTS (
                        SELECT 1 FROM answers
                        WHERE family = :family AND +at >= :submit - {SUBMIT_LAG_S})""",
                (
                    {
                        key: getattr(job, key)
                        for key in ("family", "user", "name", "comment", "submit", "limit_s")
                    }
                    for job in sorted(jobs, key=lambda job: job.family)
                ),
            )

    def add(self, decisions: Iterable[QueueDecision]) -> None:
        with self._db:
            self._db.executemany("INSERT INTO queue VALUES (?, ?, ?, ?, ?, ?, ?)", decisions)

    def limits_set(self, families: Iterable[float], since: float) -> list[tuple]:
        """(at, user, name, family, the limit that we set, the limit asked for), oldest first.

        For these families, and for the jobs submitted since then whose ids we do not know.
        """
        columns = "at, user, name, family, set_s, asked_s FROM answers WHERE set_s IS NOT NULL"
        return self._db.execute(
            f"SELECT {columns} AND family IN (SELECT value FROM json_each(?))"
            f" UNION ALL SELECT {columns} AND +family IS NULL AND at >= ? ORDER BY at",
            (json.dumps(list(families)), since - SUBMIT_LAG_S),
        ).fetchall()

    def advised_since(self, moment: float) -> list[tuple[str, str, float]]:
        query = "SELECT user, name, at FROM answers WHERE outcome = ? AND at >= ?"
        return self._db.execute(query, (Outcome.ADVISED, moment)).fetchall()

    def about(self, job_id: str) -> tuple[Answer | None, list[QueueDecision]]:
        """What was decided for a job, an array or one task. Of a reused id, the latest job."""
        family = int(job_id.replace("+", "_").partition("_")[0])
        if "+" in job_id:
            family += int(job_id.partition("+")[2])
        found = self._db.execute(
            "SELECT at, request, outcome, detail, set_s FROM answers WHERE family = ?"
            " ORDER BY at DESC",
            (family,),
        ).fetchone()
        answer = found and Answer(
            found[0], Request(**json.loads(found[1])), Outcome(found[2]), *found[3:]
        )
        rows = self._db.execute(
            "SELECT * FROM queue WHERE family = ? AND at >= ? AND (? OR job_id IN (?, ?))"
            " ORDER BY at DESC LIMIT ?",
            (
                family,
                answer.at - _DAY_S if answer else 0,
                "_" not in job_id,
                job_id,
                f"{family}_",
                KEPT_FOR_A_JOB,
            ),
        )
        return answer, [QueueDecision(*row) for row in rows][::-1]

    def prune(self, now: float, keep_days: float, window_days: float) -> None:
        """Keep `keep_days`, and of each job its last few queue decisions.

        An answer that became no job goes after a day. A limit that we set stays as long as
        training can see its job, since accounting has lost the request.
        """
        oldest = now - keep_days * _DAY_S
        with self._db:
            self._db.execute(
                "DELETE FROM answers WHERE at < CASE"
                " WHEN set_s IS NOT NULL THEN ? WHEN family IS NULL THEN ? ELSE ? END",
                (min(oldest, now - window_days * _DAY_S), now - _DAY_S, oldest),
            )
            self._db.execute("DELETE FROM queue WHERE at < ?", (oldest,))
            self._db.execute(
                """DELETE FROM queue WHERE rowid IN (SELECT rowid FROM (
                    SELECT rowid, row_number() OVER (PARTITION BY job_id ORDER BY at DESC) AS age
                    FROM queue WHERE family IN (SELECT family FROM queue WHERE at >= ?)
                ) WHERE age > ?)""",
                (now - 2 * _DAY_S, KEPT_FOR_A_JOB),
            )


def _read_spool(path: Path) -> list[list]:
    entries = []
    with suppress(FileNotFoundError):  # the service has just taken it in
        for line in path.read_bytes().split(b"\n"):
            with suppress(ValueError):  # being written, or cut short
                entries.append(json.loads(line))
    return entries
