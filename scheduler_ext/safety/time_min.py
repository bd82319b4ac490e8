"""What a waiting job's TimeMin should be: a soft limit of ours, its owner's own value, or none.

`time_min_as_soft_limit` also changes what users' own `--time-min` means. Slurm then checks that
value in place of the limit and never enforces it, so it would jump the queue, pass any limit, and
on a job without a limit hang slurmctld.
"""

import math
from dataclasses import dataclass
from enum import IntEnum

from scheduler_ext.config import Config, Stage
from scheduler_ext.journal.marks import TIME_MIN, Marks
from scheduler_ext.safety.guards import SOFT_LIMITS_SINCE, JobGuard, time_min_is_soft
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.slurm.site import Site


class OwnValues(IntEnum):
    """What becomes of users' own `--time-min`. Each goes further than the one before."""

    HARMLESS = 0  # the option is off, so they mean what they always did
    LEFT = 1  # we change no job, but do not give an unsafe value back
    CHECKED = 2  # unsafe values are taken off
    REPLACED = 3  # all are taken off, or give way to ours


def own_values(site: Site, config: Config | None) -> OwnValues:
    """The option is cluster-wide, so the furthest stage of any partition counts."""
    if not time_min_is_soft(site):
        # At stage soft it may be turned on at any moment, and we would learn of that too late.
        is_expected = config and config.uses(Stage.SOFT) and site.version >= SOFT_LIMITS_SINCE
        return OwnValues.CHECKED if is_expected else OwnValues.HARMLESS
    if config is None or not config.uses(Stage.ADVISE):
        return OwnValues.LEFT
    if config.uses(Stage.SOFT) and config.service.user_time_min == "replace":
        return OwnValues.REPLACED
    return OwnValues.CHECKED


@dataclass(frozen=True, slots=True)
class TimeMinRules:
    guard: JobGuard
    marks: Marks
    own_values: OwnValues

    def against_ours(self, job: QueuedJob) -> str:
        owners = self.marks.owners_value(job.family, TIME_MIN, job.time_min)
        if owners < 0 or (owners and self.own_values < OwnValues.REPLACED):
            return "its owner's --time-min is kept"
        if self.marks.auto_job_of(job):
            return "walltime=auto has shortened its limit already"
        return self.guard.against_soft_limit(job)

    def without_ours(self, job: QueuedJob) -> int:
        """The TimeMin of a job that gets no soft limit."""
        would_hang = self.guard.has_no_limit(job) and not job.is_heterogeneous
        if would_hang and self.own_values is not OwnValues.HARMLESS:  # even at stage shadow
            return 0
        owners = self.marks.owners_value(job.family, TIME_MIN, job.time_min)
        is_untouched = owners == job.time_min
        if owners <= 0 or (is_untouched and self.own_values <= OwnValues.LEFT):
            return owners
        if self.own_values is not OwnValues.HARMLESS and self._must_come_off(job):
            return 0
        return owners if is_untouched else int(min(owners, job.limit_s / 60))

    def _must_come_off(self, job: QueuedJob) -> bool:
        if job.is_heterogeneous:  # Slurm still cuts its limit, as its owner expects
            return False
        if job.has_deadline:  # without its TimeMin, Slurm may cancel it as too late
            return not math.isfinite(job.limit_s) or job.limit_s > self.guard.longest_s(job)
        if self.own_values is OwnValues.REPLACED:
            return True
        return bool(self.guard.doubt_about_limit(job) or self.guard.overreach(job))
