"""One look at the cluster, with the marks brought up to date with it."""

import time
from dataclasses import dataclass

from scheduler_ext.journal.marks import Marks
from scheduler_ext.safety.guards import JobGuard, time_min_is_soft
from scheduler_ext.service.hard_limits import as_whole_requests
from scheduler_ext.service.recovery import recover
from scheduler_ext.slurm.limits import Limits
from scheduler_ext.slurm.queue import Queue, QueuedJob
from scheduler_ext.slurm.recorded_limits import RecordedLimits, without_limit
from scheduler_ext.slurm.site import Site
from scheduler_ext.state import State


@dataclass(frozen=True, slots=True)
class View:
    at: float
    jobs: list[QueuedJob]
    guard: JobGuard

    @property
    def site(self) -> Site:
        return self.guard.site

    @property
    def waiting(self) -> list[QueuedJob]:
        return [job for job in self.jobs if job.waiting]


def look(
    state: State,
    marks: Marks,
    queue: Queue,
    site: Site,
    limits: Limits,
    recorded: RecordedLimits | None,
) -> View:
    """Without `recorded`, accounting is not asked, and no limit counts as confirmed."""
    now = time.time()
    jobs = queue.jobs()
    recover(marks, state, jobs, now)
    marks.take_in_spools(state.spool_folder)
    marks.find_auto_jobs(jobs, read_at=now)
    confirmed: set[str] = set()
    limitless: set[str] = set()
    if recorded:
        doubtful = [job for job in jobs if job.waiting and site.is_max_time(job.limit_s)]
        if time_min_is_soft(site):
            confirmed = recorded.confirmed(doubtful)
        unproven = [job for job in doubtful if job.time_min and job.job_id not in confirmed]
        limitless = without_limit(unproven)
    guard = JobGuard(site, limits, as_whole_requests(jobs, marks), now, confirmed, limitless)
    return View(now, jobs, guard)
