"""The decision log: what the hook answered, with the owner's request, and what the queue got."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from ingest import Request
from ingest.workflow_steps import rule_word
from scheduler_ext.journal.log_file import LogFile
from scheduler_ext.journal.spool import (
    Answer,
    Entry,
    Outcome,
    read_request,
    read_spool,
    spool_files,
)
from scheduler_ext.slurm.arrays import family_of
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.state_folder import StateFolder

KEPT_FOR_A_JOB = 10  # queue decisions
# A job's submit time is taken after the hook has answered and the controller has its write lock.
SUBMIT_LAG_S = 10
# Mostly the answer lies within the job's submit second, or this near to it. It can be later, too:
# Slurm reads a clock that is up to one tick of the kernel behind ours.
SUBMIT_SLACK_S = 0.25
LIMIT_RAISED = "limit"  # in place of a stage, for a decision that is about the time limit
_DAY_S = 86_400
_log = logging.getLogger("walltime")


class QueueDecision(NamedTuple):
    at: float
    family: int
    job_id: str  # `11_` stands for the tasks of array 11 that Slurm has not split off
    stage: str
    boost: int
    soft_s: int
    reasons: str


class DecisionLog:
    def __init__(self, state: StateFolder) -> None:
        self.spool_folder = state.private_folder(state.spool_folder.name)
        self._file = LogFile(state)

    def close(self) -> None:
        self._file.close()

    def take_in_spools(self, in_use: Set[Path] | None = None) -> list[Entry]:
        """Safe to repeat. Given the spools in use, deletes the others and returns their entries."""
        finished = []
        for path in spool_files(self.spool_folder):
            lines = list(read_spool(path))
            entries = list(filter(None, lines))
            self._file.write(
                "INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)",
                [entry.answer for entry in entries if entry.answer],
            )
            if in_use is not None and path not in in_use:
                if damaged := len(lines) - len(entries):
                    _log.warning("skipped %d damaged lines of %s", damaged, path)
                finished += entries
                path.unlink()
        return finished

    def match(self, jobs: Iterable[QueuedJob]) -> None:
        """Give new jobs their answers: the hook ran before they had ids.

        Like jobs take the answers of their submit second in order. A job that finds none there has
        waited for the controller's lock, and takes the last answer before that second.
        """
        fields = "family", "user", "name", "comment", "submit", "limit_s"
        self._file.write(
            f"""UPDATE answers SET family = :family WHERE rowid = (
                    SELECT rowid FROM answers
                    WHERE user = :user AND (name = :name OR set_s = :limit_s) AND +family IS NULL
                        AND at BETWEEN :submit - {SUBMIT_LAG_S} AND :submit + 1 + {SUBMIT_SLACK_S}
                        AND (outcome != '{Outcome.EXPLAINED}' OR :comment LIKE '%explain%')
                    ORDER BY name = :name DESC, instr(request, :rule) > 0 DESC,
                        coalesce(set_s, asked_s) IS :limit_s DESC,
                        min(at, :submit - {SUBMIT_SLACK_S}) DESC, at
                    LIMIT 1)
                AND NOT EXISTS (
                    SELECT 1 FROM answers
                    WHERE family = :family AND +at >= :submit - {SUBMIT_LAG_S})""",
            [
                {field: getattr(job, field) for field in fields} | {"rule": _rule_in_json(job)}
                for job in sorted(jobs, key=lambda job: job.family)
            ],
        )

    def add(self, decisions: Iterable[QueueDecision]) -> None:
        self._file.write("INSERT INTO queue VALUES (?, ?, ?, ?, ?, ?, ?)", list(decisions))

    def limits_set(self, families: Iterable[float], since: float) -> list[tuple]:
        """(at, user, name, family, the limit that we set, the limit asked for), oldest first.

        For these families, and for the jobs submitted since then whose ids we do not know.
        """
        columns = "at, user, name, family, set_s, asked_s FROM answers WHERE set_s IS NOT NULL"
        return self._file.read(
            f"SELECT {columns} AND family IN (SELECT value FROM json_each(?))"
            f" UNION ALL SELECT {columns} AND +family IS NULL AND at >= ? ORDER BY at",
            (json.dumps(list(families)), since - SUBMIT_LAG_S),
        )

    def advised_since(self, moment: float) -> list[tuple[Request, float]]:
        query = "SELECT request, at FROM answers WHERE outcome = ? AND at >= ?"
        rows = self._file.read(query, (Outcome.ADVISED, moment))
        return [(read_request(request), at) for request, at in rows]

    def about(self, job_id: str) -> tuple[Answer | None, list[QueueDecision]]:
        """What was decided for a job, an array or one task. Of a reused id, the latest job."""
        return logged_about(job_id, self._file.read)

    def prune(self, now: float, keep_days: float, window_days: float) -> None:
        """Keep `keep_days`, and of each job its last few queue decisions.

        An answer that became no job goes after a day. A limit that we set stays as long as
        training can see its job, since accounting has lost the request.
        """
        oldest = now - keep_days * _DAY_S
        self._file.write(
            "DELETE FROM answers WHERE at < CASE"
            " WHEN set_s IS NOT NULL THEN ? WHEN family IS NULL THEN ? ELSE ? END",
            [(min(oldest, now - window_days * _DAY_S), now - _DAY_S, oldest)],
        )
        self._file.write("DELETE FROM queue WHERE at < ?", [(oldest,)])
        self._file.write(
            """DELETE FROM queue WHERE rowid IN (SELECT rowid FROM (
                SELECT rowid, row_number() OVER (PARTITION BY job_id ORDER BY at DESC) AS age
                FROM queue WHERE family IN (SELECT family FROM queue WHERE at >= ?)
            ) WHERE age > ?)""",
            [(now - 2 * _DAY_S, KEPT_FOR_A_JOB)],
        )


def logged_about(
    job_id: str, read: Callable[[str, Sequence[Any]], list[Any]]
) -> tuple[Answer | None, list[QueueDecision]]:
    """As `DecisionLog.about`, through a function that runs a query with its parameters."""
    family = family_of(job_id)
    answer = None
    for at, request, outcome, detail, set_s in read(
        "SELECT at, request, outcome, detail, set_s FROM answers WHERE family = ?"
        " ORDER BY at DESC LIMIT 1",
        (family,),
    ):
        answer = Answer(at, read_request(request), Outcome(outcome), detail, set_s)
    rows = read(
        "SELECT * FROM queue WHERE family = ? AND at >= ? AND (? OR job_id IN (?, ?))"
        " ORDER BY rowid DESC LIMIT ?",  # the order of time, which the index has without sorting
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


def _rule_in_json(job: QueuedJob) -> str:
    """As a logged request spells it. Snakemake gives all of a run's jobs one name."""
    return json.dumps(rule_word(job.comment)).strip('"')
