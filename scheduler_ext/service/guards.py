"""When a TimeMin or a SiteFactor would do harm. Each function gives its objection, or ""."""

import math
from collections import defaultdict
from collections.abc import Sequence

from scheduler_ext.slurm.limits import WALL, Limit, Limits
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.slurm.site import Partition, Site

SOFT_LIMITS_SINCE = (23, 11, 0)
SAFE_FOR_ARRAYS_SINCE = (24, 5, 5)
# A job may start this long after it was checked: polls are missed, and updates wait their turn.
RESERVATION_MARGIN_S = 3600


def against_boosts(site: Site) -> str:
    if not site.has("PriorityType", "multifactor"):
        return "SiteFactor needs PriorityType=priority/multifactor"
    if site.settings.get("PrioritySiteFactorPlugin", "") not in ("", "site_factor/none"):
        return "the site's PrioritySiteFactorPlugin owns SiteFactor"
    return ""


def against_soft_limits(site: Site) -> str:
    # Older Slurm accepts the option without a word, and then kills jobs at their TimeMin.
    if site.version < SOFT_LIMITS_SINCE:
        return "soft limits need Slurm 23.11 or later"
    if not site.has("SchedulerParameters", "time_min_as_soft_limit"):
        return "SchedulerParameters lacks time_min_as_soft_limit"
    return ""


def against_touching_time_min(job: QueuedJob) -> str:
    """Jobs whose TimeMin still cuts their limit, whatever the option says."""
    if "+" in job.job_id:
        return "Slurm would cut a heterogeneous job's limit to it"
    if job.has_deadline:
        return "with a deadline, Slurm would cut the job's limit"
    return ""


class SoftLimitGuard:
    """Slurm checks a job's TimeMin, not its limit, against most things that should stop it."""

    def __init__(self, site: Site, limits: Limits, waiting: Sequence[QueuedJob], now: float):
        self._site, self._limits = site, limits
        self.general = against_soft_limits(site)
        self._next_reserved = {
            name: min(
                (
                    (reservation.next_start(now) - now, reservation.name)
                    for reservation in site.reservations
                    if not reservation.nodes or not reservation.nodes.isdisjoint(partition.nodes)
                ),
                default=(math.inf, ""),
            )
            for name, partition in site.partitions.items()
        }
        # A shared limit is safe only if it holds even when all of its waiting jobs start at once.
        self._demand: defaultdict[Limit, float] = defaultdict(float)
        for job in waiting if limits.all and not self.general else ():
            for limit in self._limits_on(job):
                if not limit.per_job:
                    self._demand[limit] += _minutes(job, limit) * job.task_count

    def objection(self, job: QueuedJob) -> str:
        if why := self.general or against_touching_time_min(job):
            return why
        if "_" in job.job_id and self._site.version < SAFE_FOR_ARRAYS_SINCE:
            return "before Slurm 24.05.5 it could overwrite an array's limit"
        if job.reservation:
            return "the job could outlive its reservation"
        partitions = self._partitions(job)
        if len(partitions) <= job.partition.count(","):
            return "its partition is not known yet"
        # A job without a limit shows its partition's MaxTime, and TimeMin on it can hang slurmctld.
        if not math.isfinite(job.limit_s) or any(
            math.isnan(partition.default_s) and job.limit_s == partition.max_s
            for partition in partitions
        ):
            return "the job may have no time limit of its own"
        for partition in partitions:
            if job.limit_s > partition.max_s:
                return f"it would get round the MaxTime of partition {partition.name}"
            free_s, reservation = self._next_reserved[partition.name]
            if job.limit_s + RESERVATION_MARGIN_S > free_s:
                return f"the job could run into reservation {reservation}"
        for limit in self._limits_on(job):
            used = _minutes(job, limit)
            if used and max(used, self._demand[limit]) > limit.minutes_left:
                return f"it could get round {limit.name} of {limit.owner}"
        return ""

    def _partitions(self, job: QueuedJob) -> list[Partition]:
        known = self._site.partitions
        return [known[name] for name in job.partition.split(",") if name in known]

    def _limits_on(self, job: QueuedJob) -> list[Limit]:
        qos = (*job.qos.split(","), *(partition.qos for partition in self._partitions(job)))
        return self._limits.on(job.user, job.account, qos)


def _minutes(job: QueuedJob, limit: Limit) -> float:
    unlisted = 0 if job.lists_all_tres else math.inf
    amount = 1 if limit.tres == WALL else job.tres.get(limit.tres, unlisted)
    # One job without a limit must not cost all its neighbours their soft limits.
    return amount * job.limit_s / 60 if math.isfinite(job.limit_s) else 0
