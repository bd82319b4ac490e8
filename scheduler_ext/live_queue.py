"""Tells the model's history what only the controller's queue shows."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd

from forecast import Forecaster
from ingest import job_table
from scheduler_ext.journal.decisions import DecisionLog
from scheduler_ext.journal.requested import as_requested
from scheduler_ext.slurm.arrays import first_task
from scheduler_ext.slurm.comments import as_accounted
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.slurm.site import Site


class _Observed(NamedTuple):
    """A waiting job, as the history was last told of it."""

    number: int
    submit: float
    standing: tuple  # whether it is eligible, and all that its owner can update


class LiveQueue:
    """What one forecaster has been told of the waiting jobs."""

    def __init__(self, log: DecisionLog) -> None:
        self._decisions = log
        self._observed: dict[str, _Observed] = {}  # by id in the queue
        self.numbers: dict[str, int] = {}  # in the history, by the same id

    def follow(
        self, forecaster: Forecaster, jobs: Sequence[QueuedJob], site: Site, now: float
    ) -> None:
        """Tell the history of each waiting job that is new, or was held, released or updated.

        Accounting would tell it a minute later, and tells nothing of a job while it is held.
        """
        observed = {}
        due = []
        changed_ids = set()
        for job in jobs:
            if not job.waiting:
                continue
            before = self._observed.get(job.job_id)
            if not before or before.submit != job.submit:
                due.append(job)
            elif before.standing != _standing(job, now):
                due.append(job)
                changed_ids.add(first_task(job.job_id))
            else:
                observed[job.job_id] = before
        if due:
            table = as_requested(as_job_table(due, jobs, site, now), self._decisions)
            forecaster.observe(table[table["job_id"].isin(changed_ids)])
            numbers = forecaster.numbers(table).tolist()
            by_id = dict(zip(table["job_id"].tolist(), numbers, strict=True))
            for job in due:
                number = by_id[first_task(job.job_id)]
                observed[job.job_id] = _Observed(number, job.submit, _standing(job, now))
        forecaster.catch_up(now, _is_in_line(jobs, now))
        self._observed = observed
        self.numbers = {job_id: one.number for job_id, one in observed.items()}


def _standing(job: QueuedJob, now: float) -> tuple:
    limit = str(job.limit_s)  # NaN would differ from itself
    return job.eligible <= now, limit, job.partition, job.qos, job.account, job.tres


def _is_in_line(jobs: Sequence[QueuedJob], now: float) -> Callable[[str], bool]:
    """Return a test of accounting's ids, which fails for a job that is held or has vanished.

    A job that has just started or ended passes. It stays in line until accounting tells of that,
    as do the running jobs whose place it took.
    """
    by_id = {job.job_id.partition("[")[0]: not job.waiting or job.eligible <= now for job in jobs}

    def is_in_line(job_id: str) -> bool:
        if job_id in by_id:
            return by_id[job_id]
        # The tasks that Slurm has not split off their array are listed under `17_`.
        return by_id.get(job_id.rstrip("0123456789"), False)

    return is_in_line


def as_job_table(
    jobs: Sequence[QueuedJob], queue: Sequence[QueuedJob], site: Site, now: float = math.inf
) -> pd.DataFrame:
    """Waiting jobs as accounting will show them. The whole queue tells their arrays' sizes.

    A job whose --begin time lies after `now` has not become eligible yet.
    """
    sizes = Counter[int]()
    for job in queue:
        sizes[job.family] += job.task_count
    rows = [
        job.request_fields()
        | {
            "job_id": first_task(job.job_id),  # accounting will bring an array's other tasks
            "comment": as_accounted(job.comment, site) or None,
            "state": job.state,
            "submit": job.submit,
            "eligible": job.eligible if job.eligible <= now else math.nan,
            "array_size": sizes[job.family],
        }
        for job in jobs
    ]
    return job_table(pd.DataFrame(rows))
