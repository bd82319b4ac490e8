"""Jobs from the store, in the queue's shape, so that one listing can hold both."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ingest import Store
from ingest.history.state import cpu_efficiency
from scheduler_ext.jobs.listing import RECENT_DAYS
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.state import State

RECENT_S = RECENT_DAYS * 86_400
MOST_JOBS = 100_000  # of the whole site; about 1 kB each
_TEXTS = ["job_id", "state", "user", "account", "partition", "qos", "name", "work_dir", "comment"]


@dataclass(frozen=True, slots=True)
class AccountedJob(QueuedJob):
    """A job as accounting last told of it. Its `tres` are the request, even once it runs."""

    start: float = math.nan
    array_size: float = 1
    peak_mem_mb: float = math.nan
    allocated_cpus: float = math.nan
    cpu_efficiency: float = math.nan

    # The state cannot tell these: in accounting, REQUEUED is an attempt that has ended.
    @property
    def waiting(self) -> bool:
        return math.isnan(self.end) and math.isnan(self.start)

    @property
    def running(self) -> bool:
        return math.isnan(self.end) and not math.isnan(self.start)


def accounted_jobs(table: pd.DataFrame) -> Iterator[AccountedJob]:
    """Return the rows of a job table, in their order."""
    table = table.fillna(dict.fromkeys(_TEXTS, "") | {"array_size": 1})
    table = table.assign(cpu_efficiency=cpu_efficiency(table))
    names = table.columns.tolist()
    # Lists are several times faster to walk than the table's own columns.
    for values in zip(*(table[name].tolist() for name in names), strict=True):
        row = dict(zip(names, values, strict=True))
        # Jobs that have the same text then share one string.
        texts: dict[str, Any] = {name: sys.intern(row[name]) for name in _TEXTS}
        yield AccountedJob(
            **texts,
            family=0,  # only the queue and the decision log go by it
            reason="",
            submit=row["submit"],
            eligible=row["eligible"],
            start=row["start"],
            end=row["end"],
            elapsed_s=row["elapsed_s"],
            limit_s=row["limit_s"],
            tres={
                "cpu": row["cpus"],
                "node": row["nodes"],
                "mem": row["mem_mb"],
                "gres/gpu": row["gpus"],
            },
            array_size=row["array_size"],
            peak_mem_mb=row["peak_mem_mb"],
            allocated_cpus=row["allocated_cpus"],
            cpu_efficiency=row["cpu_efficiency"],
        )


class RecentJobs:
    """The service's copy of the stored jobs that run or have lately ended. It needs no model."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._store: Store | None = None
        self._source: tuple | None = None
        self._revision = 0
        self.by_user = defaultdict[str, dict[str, AccountedJob]](dict)  # and then by job id
        self.revisions: dict[str, int] = {}  # of the store, when it last had news of each user

    def follow_store(self, now: float) -> None:
        if not self._state.has_store():
            return
        source = self._state.config.store_url, self._state.cluster
        if not self._store or source != self._source or self._store.revision() < self._revision:
            self._store = self._state.store()
            self._source = source
            self._revision = 0
            self.by_user.clear()
        revision = self._store.revision()
        if revision == self._revision:
            return
        for job in accounted_jobs(self._store.ran_since(now - RECENT_S, MOST_JOBS, self._revision)):
            known = self.by_user[job.user].get(job.job_id)
            if not (known and _has_only_run_on(known, job)):
                self.revisions[job.user] = revision
            if not known or known.submit <= job.submit:  # of a requeued job, the last attempt
                self.by_user[job.user][job.job_id] = job
        self._revision = revision
        self._forget_ended_before(now - RECENT_S)

    def _forget_ended_before(self, oldest: float) -> None:
        """Also forgets the oldest of too many jobs."""
        ends = [job.end for jobs in self.by_user.values() for job in jobs.values()]
        if len(ends) > MOST_JOBS:
            oldest = max(oldest, pd.Series(ends).nlargest(MOST_JOBS).min())
        for jobs in self.by_user.values():
            for job_id in [job.job_id for job in jobs.values() if job.end < oldest]:
                del jobs[job_id]


def _has_only_run_on(before: AccountedJob, after: AccountedJob) -> bool:
    """Every ingest renews a running job's elapsed time, which is not worth new forecasts."""
    if not (before.running and after.running and before.start == after.start):
        return False
    # As text, since the fields hold NaN, which equals nothing.
    return repr(before.request_fields()) == repr(after.request_fields())
