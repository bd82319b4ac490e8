"""`walltime=auto` at submit. A limit is shortened only if the service can raise it again."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from forecast import Forecast
from ingest.history.keys import kind_of
from policies.auto_limits import AutoLimit, first_limit, longest_silence_s
from scheduler_ext.hook.recent import RecentAutoJobs
from scheduler_ext.hook.submission import Submission
from scheduler_ext.journal.spool import AutoJob
from scheduler_ext.safety.guards import JobGuard


@dataclass(frozen=True, slots=True)
class AutoRules:
    guard: JobGuard
    recent: RecentAutoJobs
    open_jobs: Mapping[int, int]  # by kind, at the service's last look
    looked_at: float
    poll_s: float
    against_all: str = ""  # why the service could not raise any limit

    @property
    def overdue_at(self) -> float:
        """When a service that has not looked at the queue again must be taken for hung."""
        return self.looked_at + longest_silence_s(self.poll_s)

    def limit(self, job: Submission, forecast: Forecast, now: float) -> AutoLimit:
        if why := self._against(job, now):
            return AutoLimit(why_not=why)
        kind = kind_of(job.request)
        siblings = self.open_jobs.get(kind, 0) + self.recent.count_since(self.looked_at, kind)
        whole_s = job.request.limit_s
        longest_s = min(job.longest_s, whole_s if job.has_own_limit else math.inf)
        chosen = first_limit(forecast, whole_s, job.shortest_s, longest_s, siblings, self.poll_s)
        if chosen.limit_s is None or chosen.limit_s > whole_s:
            return chosen
        limit_s = self.recent.distinct_limit_s(as_auto_job(job, chosen.limit_s, now))
        if limit_s >= whole_s:
            return AutoLimit(why_not="a shorter one would save nothing")
        return AutoLimit(int(limit_s))

    def _against(self, job: Submission, now: float) -> str:
        if not job.is_plain:
            return "it is part of a heterogeneous job, or a line of scrontab"
        if job.watches_its_limit:
            return "its script acts on its time limit, by --signal or SLURM_JOB_END_TIME"
        if job.default_limit_varies:
            return "it gives no --time, and its partitions' defaults differ"
        if now >= self.overdue_at:
            return "the service is not following the queue, and could not raise it again"
        if self.against_all:
            return f"the service could not raise it again: {self.against_all}"
        # Slurm checks a raised limit against nothing, so the whole request must fit as it is.
        if why := self.guard.overreach(job.as_queued()):
            return f"with its whole request, {why}"
        return ""


def as_auto_job(job: Submission, set_s: float, now: float) -> AutoJob:
    request = job.request
    return AutoJob(now, request.user, request.name, job.partitions, job.qos, set_s, request.limit_s)
