"""The decision log's tables that only `walltime status` and the report read.

No guard depends on them, so the service writes them last in a poll, and hardly waits for a lock.
"""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scheduler_ext.journal.actions import Action, Result
from scheduler_ext.journal.log_file import LogFile
from scheduler_ext.journal.spool import Entry, StartForecast
from scheduler_ext.state_folder import StateFolder

_BUSY_TIMEOUT_S = 0.25
_DAY_S = 86_400
_STRENGTH = f"CASE {{}} WHEN '{Result.APPLIED}' THEN 2 WHEN '{Result.REFUSED}' THEN 1 ELSE 0 END"


class JobAction(NamedTuple):
    at: float
    family: int
    submit: float  # Slurm uses ids again, so this tells the jobs of one id apart
    was_requeued: bool
    action: Action
    result: Result
    reason: str = ""


class RecordLog:
    """Opening it brings a log of format 1 up to date."""

    def __init__(self, state: StateFolder) -> None:
        self._file = LogFile(state, upgrades=True, timeout_s=_BUSY_TIMEOUT_S)

    def close(self) -> None:
        self._file.close()

    def add_stage(self, at: float, stage: str, exceptions: Mapping[str, str]) -> None:
        """Add nothing if this is the stage that was recorded last, as after a restart."""
        self._file.write(
            """INSERT INTO stages SELECT ?1, ?2, ?3 WHERE (?2, ?3) NOT IN (
                SELECT stage, exceptions FROM stages ORDER BY rowid DESC LIMIT 1)""",
            [(at, stage, json.dumps(exceptions, sort_keys=True))],
        )

    def add_actions(self, actions: Sequence[JobAction]) -> None:
        """Keep one row for each job and action.

        "Applied" stands for good, and "refused" gives way only to it. Otherwise the latest result
        counts. A requeued job has a new submit time, and keeps the one under which it is known.
        """
        known_submit = "(SELECT max(submit) FROM actions WHERE ?4 AND family = ?2)"
        self._file.write(
            f"""INSERT OR REPLACE INTO actions
                SELECT ?1, ?2, known, ?5, ?6, ?7 FROM (SELECT coalesce({known_submit}, ?3) AS known)
                WHERE NOT EXISTS (
                    SELECT 1 FROM actions WHERE family = ?2 AND submit = known AND action = ?5
                        AND {_STRENGTH.format("result")} > {_STRENGTH.format("?6")})""",
            actions,
        )

    def add_calls(self, calls: Sequence[Entry]) -> None:
        """Keep the figures of the hook's answers, and the start times that it gave."""
        self._file.write(
            "INSERT OR IGNORE INTO figures VALUES (?, ?, ?, ?, ?)",
            [
                (call.answer.at, call.answer.user, *call.figures)
                for call in calls
                if call.answer and call.figures
            ],
        )
        self.add_starts([start for call in calls for start in call.starts])

    def add_starts(self, starts: Sequence[StartForecast]) -> None:
        """Keep a job's first forecast that was given, and its first that was not."""
        self._file.write("INSERT OR IGNORE INTO starts VALUES (?, ?, ?, ?, ?, ?, ?)", starts)

    def prune(self, now: float, keep_days: float) -> None:
        """Changes of stage are few, and are kept for good."""
        for table in ("actions", "figures", "starts"):
            self._file.write(f"DELETE FROM {table} WHERE at < ?", [(now - keep_days * _DAY_S,)])
