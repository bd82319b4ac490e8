"""When a TimeMin, a shorter limit or a SiteFactor would do harm. Each objection is text, or ""."""

import math
from collections import defaultdict
from collections.abc import Sequence, Set

from policies.policy import RESERVATION_MARGIN_S
from scheduler_ext.slurm.limits import WALL, Limit, Limits
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.slurm.site import Site

SOFT_LIMITS_SINCE = (23, 11, 0)
PROLOG_LINE = "PrologSlurmctld=/bin/true"


def against_boosts(site: Site) -> str:
    if not site.has("PriorityType", "multifactor"):
        return "SiteFactor needs PriorityType=priority/multifactor"
    if site.settings.get("PrioritySiteFactorPlugin", "") not in ("", "site_factor/none"):
        return "the site's PrioritySiteFactorPlugin owns SiteFactor"
    return ""


def time_min_is_soft(site: Site) -> bool:
    # Older Slurm accepts the option without a word, and then kills jobs at their TimeMin.
    has_option = site.has("SchedulerParameters", "time_min_as_soft_limit")
    return has_option and site.version >= SOFT_LIMITS_SINCE


def has_prolog(site: Site) -> bool:
    """Without one, a backfilled script is launched while its TimeMin stands in for its limit."""
    return bool(site.settings.get("PrologSlurmctld")) and site.has("PrEpPlugins", "script")


def against_soft_limits(site: Site) -> str:
    if site.version < SOFT_LIMITS_SINCE:
        return "soft limits need Slurm 23.11 or later"
    if not time_min_is_soft(site):
        return "SchedulerParameters lacks time_min_as_soft_limit"
    if not has_prolog(site):
        return "without a PrologSlurmctld, a job's SLURM_JOB_END_TIME would be too early"
    return ""


class JobGuard:
    """Judges single jobs.

    `waiting` are the jobs that may yet start, with their whole requests. `confirmed` are the ids
    of those whose limit accounting has confirmed, and `limitless` of those that it says have none.
    """

    def __init__(
        self,
        site: Site,
        limits: Limits,
        waiting: Sequence[QueuedJob],
        now: float,
        confirmed: Set[str] = frozenset(),
        limitless: Set[str] = frozenset(),
    ) -> None:
        self.site = site
        self.limits = limits
        self._confirmed = confirmed
        self._limitless = limitless
        self._against_all = against_soft_limits(site)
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
        for job in waiting if any(not limit.per_job for limit in limits.all) else ():
            # One job without a limit must not count against all of its neighbours.
            for limit in self._limits_on(job) if math.isfinite(job.limit_s) else ():
                if not limit.per_job:
                    self._demand[limit] += _minutes(job, limit) * job.task_count

    def against_soft_limit(self, job: QueuedJob) -> str:
        """A job gets our TimeMin only if it is shown to be one that Slurm treats rightly.

        That is a single job, with a finite limit of its own, that could start with all of it.
        Backfill overwrites the limit with TimeMin for a moment, and puts it back only for those.
        """
        if not job.job_id.isdecimal():
            kind = "an array's tasks" if job.is_array else "a heterogeneous job"
            return f"Slurm could cut the limit of {kind} to it"
        if job.has_deadline:
            return "with a deadline, Slurm would cut the job's limit"
        # The site's settings come last, so that `status` can tell what mending them would bring.
        return self.doubt_about_limit(job) or self.overreach(job) or self._against_all

    def has_no_limit(self, job: QueuedJob) -> bool:
        """Whether accounting proves that the job has no limit at all, not even UNLIMITED."""
        return job.job_id in self._limitless

    def doubt_about_limit(self, job: QueuedJob) -> str:
        """Why it is not proven that the job has a finite limit, and will keep it.

        Backfilling a job that has a TimeMin and no limit hangs slurmctld.
        """
        if not math.isfinite(job.limit_s):
            return "the job has no finite time limit"
        if self.site.is_max_time(job.limit_s) and job.job_id not in self._confirmed:
            return "the job may have no time limit of its own"
        # Slurm fills in such a limit, and takes it away at a requeue or when the QOS is changed.
        for limit in self._limits_on(job):
            amount = _amount(job, limit)
            if amount and job.limit_s // 60 == limit.minutes_left // amount:
                return f"the job's time limit may only be {limit.name} of {limit.owner}"
        return ""

    def overreach(self, job: QueuedJob) -> str:
        """What should stop a job's whole request, and would not stop a shorter plan for it."""
        if job.reservation:
            return "the job could outlive its reservation"
        partitions = self.site.partitions_of(job.partition)
        if len(partitions) <= job.partition.count(","):
            return "its partition is not known yet"
        for partition in partitions:
            if job.limit_s > partition.max_s:
                return f"it would get round the MaxTime of partition {partition.name}"
            free_s, reservation = self._next_reserved[partition.name]
            if job.limit_s + RESERVATION_MARGIN_S > free_s:
                return f"the job could run into reservation {reservation}"
        for limit in self._limits_on(job):
            used = _minutes(job, limit)
            if not limit.per_job:
                used = used and max(used * job.task_count, self._demand.get(limit, 0))
            if used and used > limit.minutes_left:
                return f"it could get round {limit.name} of {limit.owner}"
        return ""

    def longest_s(self, job: QueuedJob) -> float:
        """The longest limit that the job's owner could give it now."""
        max_wall_s = self.limits.max_wall_s(job.user, job.account, self._qos_names(job))
        return min([max_wall_s, *(one.max_s for one in self.site.partitions_of(job.partition))])

    def _qos_names(self, job: QueuedJob) -> list[str]:
        return [*job.qos.split(","), *(one.qos for one in self.site.partitions_of(job.partition))]

    def _limits_on(self, job: QueuedJob) -> list[Limit]:
        if not self.limits.all:
            return []
        return self.limits.on(job.user, job.account, self._qos_names(job))


def _amount(job: QueuedJob, limit: Limit) -> float:
    """How much of the limit's TRES the job uses."""
    unlisted = 0 if job.lists_all_tres else math.inf
    return 1 if limit.tres == WALL else job.tres.get(limit.tres, unlisted)


def _minutes(job: QueuedJob, limit: Limit) -> float:
    amount = _amount(job, limit)
    return amount and amount * job.limit_s / 60
