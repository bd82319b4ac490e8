"""Reads the decision log and the spool. It writes nothing, and holds no lock for long."""

import json
import math
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa

from ingest import WalltimeError
from scheduler_ext.config import Stage
from scheduler_ext.journal.decisions import LIMIT_RAISED
from scheduler_ext.journal.log_file import (
    FILE_NAME,
    FORMAT,
    RECORD_TABLES,
    format_of,
    open_read_only,
)
from scheduler_ext.journal.spool import (
    AUTO_DECLINED,
    WOULD_SET_LIMIT,
    AnswerRow,
    Entry,
    read_spool,
    spool_files,
)
from scheduler_ext.live_record.record import PartitionStage, StageChange
from scheduler_ext.state_folder import StateFolder

# The service cannot write while a statement reads, so each reads only so many rows.
_PAGE_ROWS = 50_000
_BUSY_TIMEOUT_S = 5
_LAST_MOMENT = 2**35  # a later one is damage, and could not be shown as a date
_LATEST_STARTS = 20_000  # the service's own forecasts are only a sample, so older ones are not read
_IN_PAGE = "{0}.rowid BETWEEN :first AND :last AND {0}.at BETWEEN :since AND :until"
# An answer from before format 2 has its limit only in words: "shorten to 6 min at 3% risk".
_LIMIT_IN_DETAIL = """CASE WHEN outcome IN ('advised', 'shadow') AND detail GLOB '* to [0-9]* min*'
    THEN 60 * CAST(substr(detail, instr(detail, ' to ') + 4) AS REAL) END"""
_THIN_HISTORY = "thin history"  # the verdict, with which a detail begins
_TEXT = pa.large_string()
_NUMBER = pa.float64()
_ANSWER_COLUMNS = {
    "row": _NUMBER,
    "at": _NUMBER,
    "user": _TEXT,
    "family": _NUMBER,
    "outcome": _TEXT,
    "asked_s": _NUMBER,
    "advised_s": _NUMBER,
    "would_set": _NUMBER,
    "typical_s": _NUMBER,
    "latest_s": _NUMBER,
    "declined": _TEXT,  # the detail, if walltime=auto was asked for and set no limit
    "was_thin": _NUMBER,  # 1 if there was too little history to advise from
}
_START_COLUMNS = dict.fromkeys(
    ("at", "family", "job_id", "submit", "typical_s", "latest_s", "was_given"), _NUMBER
) | {"job_id": _TEXT}


@dataclass(frozen=True, slots=True)
class LogReader:
    """One period of the log, with what is still only in the spool."""

    connection: sqlite3.Connection
    since: float
    until: float
    spooled: Sequence[Entry]
    # The answers that are only in the spool, under row numbers that the log does not use.
    _spooled_answers: dict[int, AnswerRow] = field(default_factory=dict)

    def stage_changes(self) -> tuple[StageChange, ...]:
        query = f"SELECT * FROM stages WHERE at BETWEEN 0 AND {_LAST_MOMENT} ORDER BY rowid"
        rows = self.connection.execute(query).fetchall()
        return tuple(
            StageChange(float(at), Stage(stage), as_exceptions(json.loads(exceptions)))
            for at, stage, exceptions in rows
        )

    def answers(self) -> pd.DataFrame:
        """Return a row for each answer at submit. `family` is NaN until a job is found for it."""
        rows = self._paged(
            "answers",
            f"""SELECT answers.rowid, answers.at, answers.user, family, outcome, asked_s,
                    coalesce(limit_s, {_LIMIT_IN_DETAIL}), detail GLOB '{WOULD_SET_LIMIT}*',
                    typical_s, latest_s,
                    CASE WHEN instr(detail, '{AUTO_DECLINED}') THEN detail END,
                    detail GLOB '{_THIN_HISTORY}*'
                FROM answers LEFT JOIN figures USING (at, user)
                WHERE {_IN_PAGE.format("answers")}""",
        )
        answers = pd.concat([*_tables(rows, _ANSWER_COLUMNS)], ignore_index=True)
        spooled = next(_tables([list(self._answers_in_spool())], _ANSWER_COLUMNS))
        # The service takes in a spool's answers before their figures, so one can be in both.
        is_in_both = answers["at"].isin(spooled["at"])
        both = pd.concat([answers[is_in_both], spooled])
        merged = both.groupby(["at", "user"], as_index=False).first()
        return pd.concat([answers[~is_in_both], merged], ignore_index=True)

    def requests(self, rows: Sequence[int]) -> list[str]:
        """Return the requests of these answers, as JSON. "" for one that was pruned meanwhile."""
        texts = {row: answer.request for row, answer in self._spooled_answers.items()}
        query = "SELECT rowid, request FROM answers WHERE rowid IN (SELECT value FROM json_each(?))"
        for first in range(0, len(rows), _PAGE_ROWS):
            page = json.dumps(rows[first : first + _PAGE_ROWS])
            texts.update(self.connection.execute(query, (page,)).fetchall())
        return [texts.get(row, "") for row in rows]

    def starts(self) -> pd.DataFrame:
        """Return forecasts of start times, with the columns of a StartForecast."""
        query = f"""SELECT * FROM starts WHERE {_IN_PAGE.format("starts")}
            AND (was_given OR rowid > (SELECT max(rowid) FROM starts) - {_LATEST_STARTS})"""
        pages = list(self._paged("starts", query))
        spooled = [
            (*start[:-1], int(start.was_given))
            for entry in self.spooled
            for start in entry.starts
            if self.since <= start.at <= self.until
        ]
        return pd.concat(_tables([*pages, spooled], _START_COLUMNS), ignore_index=True)

    def action_counts(self) -> Iterator[tuple[str, str, str, int, float]]:
        """Yield (action, result, reason, jobs, the last moment). A group can come in parts."""
        query = f"""SELECT action, result, reason, count(*), max(at) FROM actions
            WHERE {_IN_PAGE.format("actions")} GROUP BY action, result, reason"""
        for page in self._paged("actions", query):
            yield from page

    def decisions_before(self, moment: float) -> Iterator[tuple[int, str, bool, bool, str]]:
        """Yield (family, stage, has a boost, has a soft limit, reasons), oldest first.

        Only for jobs that have no recorded action, and without most decisions that were revised.
        """
        oldest = self.connection.execute("SELECT at FROM queue ORDER BY rowid LIMIT 1").fetchone()
        if not oldest or max(oldest[0], self.since) >= moment:
            return
        # The first line only explains a boost's size. Without it, few texts differ.
        reasons = "CASE WHEN boost THEN substr(reasons, instr(reasons, char(10))) ELSE reasons END"
        query = f"""SELECT family, stage, boost > 0, soft_s > 0, {reasons} FROM queue
            WHERE rowid IN (
                    SELECT max(rowid) FROM queue
                    WHERE {_IN_PAGE.format("queue")} AND at < {float(moment)}
                    GROUP BY +family, CASE WHEN stage = '{LIMIT_RAISED}' THEN reasons END)
                AND NOT EXISTS (
                    SELECT 1 FROM actions WHERE actions.family = queue.family
                        AND actions.submit <= queue.at
                        AND (queue.stage = '{LIMIT_RAISED}')
                            = (action NOT IN ('boost', 'soft_limit', 'removal')))
            ORDER BY rowid"""
        for page in self._paged("queue", query):
            yield from page

    def _answers_in_spool(self) -> Iterator[tuple]:
        for entry in self.spooled:
            answer = entry.answer
            if not (answer and self.since <= answer.at <= self.until):
                continue
            row = -1 - len(self._spooled_answers)
            self._spooled_answers[row] = answer
            advised_s, typical_s, latest_s = entry.figures or (None, None, None)
            if advised_s is None:
                (advised_s,) = self.connection.execute(
                    f"SELECT {_LIMIT_IN_DETAIL} FROM (SELECT ? AS outcome, ? AS detail)",
                    (answer.outcome, answer.detail),
                ).fetchone()
            would_set = int(answer.detail.startswith(WOULD_SET_LIMIT))
            declined = answer.detail if AUTO_DECLINED in answer.detail else None
            was_thin = int(answer.detail.startswith(_THIN_HISTORY))
            yield (
                row, answer.at, answer.user, None, str(answer.outcome), answer.asked_s,
                advised_s, would_set, typical_s, latest_s, declined, was_thin,
            )  # fmt: skip

    def _paged(self, table: str, query: str) -> Iterator[list[Any]]:
        """Yield the query's rows for each page of the table, and at least once."""
        period = {"since": self.since, "until": self.until}
        following = f"SELECT min(rowid) FROM {table} WHERE rowid >= ?"
        first = 0
        while first is not None:
            last = first + _PAGE_ROWS - 1
            yield self.connection.execute(query, period | {"first": first, "last": last}).fetchall()
            (first,) = self.connection.execute(following, (last + 1,)).fetchone()


@contextmanager
def reading_log(state: StateFolder, since: float, until: float = math.inf) -> Iterator[LogReader]:
    """Raises WalltimeError if the log is missing, damaged, locked, or of a later release."""
    # The spool comes first, since the service moves its lines to the log and then deletes it.
    files = spool_files(state.spool_folder)
    path = state.folder / FILE_NAME
    try:
        spooled = [entry for file in files for entry in read_spool(file) if entry]
        with closing(open_read_only(state, _BUSY_TIMEOUT_S)) as connection:
            connection.execute("PRAGMA temp_store = MEMORY")
            if format_of(connection, path) < FORMAT:
                for table, columns in RECORD_TABLES.items():
                    connection.execute(f"CREATE TEMP TABLE {table} ({columns})")
            yield LogReader(connection, since, until, spooled)
    # SQLite has no checksums, so damage can also show as a value of the wrong type.
    except (sqlite3.Error, OSError, ValueError, TypeError, AttributeError) as error:
        raise WalltimeError(f"{path}: {error}") from None


def as_exceptions(stages: Mapping[str, str]) -> tuple[PartitionStage, ...]:
    return tuple(PartitionStage(name, Stage(stages[name])) for name in sorted(stages))


def _tables(
    pages: Iterable[list[Any]], columns: Mapping[str, pa.DataType]
) -> Iterator[pd.DataFrame]:
    for rows in pages:
        yield pa.Table.from_struct_array(pa.array(rows, pa.struct(columns))).to_pandas()
