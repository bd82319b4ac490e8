"""Fills in marks from the decision log, where `marks.json` is lost or has no time limits in it."""

import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress

from scheduler_ext.config import Stage
from scheduler_ext.journal.actions import BOOST_NOT_SET, SOFT_LIMIT_NOT_SET
from scheduler_ext.journal.decisions import LIMIT_RAISED, QueueDecision
from scheduler_ext.journal.log_file import open_read_only
from scheduler_ext.journal.marks import SITE_FACTOR, TIME_MIN, Checked, Marks, Shortened
from scheduler_ext.journal.spool import AutoJob
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.state import State

_OF_FAMILIES = "family IN (SELECT value FROM json_each(?))"


def recover(marks: Marks, state: State, jobs: Sequence[QueuedJob], now: float) -> None:
    """Does what it can: the log may be lost too. It writes nothing."""
    if not marks.lacks_limits:
        return
    marks.lacks_limits = False
    by_family: dict[int, list[QueuedJob]] = {}
    for job in jobs:
        by_family.setdefault(job.family, []).append(job)
    with suppress(sqlite3.Error, UnicodeDecodeError), closing(open_read_only(state)) as log:
        if marks.loss:
            _recover_values(marks, log, by_family, now)
        _recover_limits(marks, log, by_family, now)


def _recover_values(
    marks: Marks, log: sqlite3.Connection, by_family: dict[int, list[QueuedJob]], now: float
) -> None:
    query = f"SELECT * FROM queue WHERE {_OF_FAMILIES} AND stage != ? ORDER BY at"
    latest = {}
    for row in log.execute(query, (json.dumps(list(by_family)), LIMIT_RAISED)):
        decision = QueueDecision(*row)
        latest[decision.family] = decision
        if decision.stage == Stage.SOFT and SOFT_LIMIT_NOT_SET not in decision.reasons:
            marks.add(decision.family, TIME_MIN, decision.soft_s // 60, 0, now)
    for family, decision in latest.items():
        if decision.stage in (Stage.ORDER, Stage.SOFT) and BOOST_NOT_SET not in decision.reasons:
            for job in by_family[family]:  # its boost may be that of an earlier decision
                marks.add(family, SITE_FACTOR, job.site_factor or decision.boost, 0, now)


def _recover_limits(
    marks: Marks, log: sqlite3.Connection, by_family: dict[int, list[QueuedJob]], now: float
) -> None:
    query = f"""SELECT family, at, user, name, asked_s, set_s FROM answers
                WHERE {_OF_FAMILIES} AND asked_s IS NOT NULL ORDER BY at"""
    with_time_min = marks.families(TIME_MIN)
    for family, at, user, name, asked_s, set_s in log.execute(
        query, (json.dumps(list(by_family)),)
    ):
        job = by_family[family][0]
        if user != job.user:  # the id has been used again
            continue
        if set_s and set_s < asked_s:
            submitted = AutoJob(at, user, name, job.partition, job.qos, set_s, asked_s)
            marks.shortened[family] = Shortened(submitted, raised_s=asked_s)
        if family in with_time_min:
            marks.checked[family] = Checked(set_s or asked_s, job.partition, now)
