"""Raises time limits, the only way in which the service ever changes one.

It raises those that `walltime=auto` shortened, and restores those that Slurm cut to our TimeMin.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from policies.auto_limits import raised_limit_s
from scheduler_ext.journal.actions import CUT_BY_SLURM, GETTING_NEAR
from scheduler_ext.journal.marks import TIME_MIN, Checked, Marks
from scheduler_ext.journal.spool import AutoJob
from scheduler_ext.safety.guards import JobGuard, time_min_is_soft
from scheduler_ext.slurm.queue import Change, QueuedJob
from scheduler_ext.slurm.site import Site
from scheduler_ext.time_text import spoken_time


@dataclass(frozen=True, slots=True)
class Raise:
    job: QueuedJob
    limit_s: float
    why: str
    exceeds_max_time: bool = False

    @property
    def change(self) -> Change:
        job = self.job
        owner = "" if job.running else job.user
        return Change(job.job_id, None, None, self.limit_s, owner, self.exceeds_max_time)

    def as_cut(self) -> str:
        """For a raise that undoes a cut by Slurm."""
        job = self.job
        outcome = "it is restored" if job.waiting or job.running else f"it has ended as {job.state}"
        return (
            f"Slurm cut the time limit of job {job.job_id} from {spoken_time(self.limit_s)} to "
            f"{spoken_time(job.limit_s)} because of our TimeMin, and {outcome}"
        )

    def __str__(self) -> str:
        before = spoken_time(self.job.limit_s)
        after = "none" if self.limit_s == float("inf") else spoken_time(self.limit_s)
        return f"time limit raised from {before} to {after}: {self.why}"


def as_whole_requests(jobs: Sequence[QueuedJob], marks: Marks) -> list[QueuedJob]:
    """The jobs that Slurm has not yet counted in full against shared limits, at their full size."""
    whole = []
    for job in jobs:
        auto_job = marks.auto_job_of(job)
        if auto_job and (job.waiting or job.running):
            whole.append(replace(job, limit_s=auto_job.whole_s))
        elif job.waiting:
            whole.append(job)
    return whole


def auto_raises(
    jobs: Sequence[QueuedJob],
    marks: Marks,
    guard: JobGuard,
    against_auto: Callable[[QueuedJob], str],
    poll_s: float,
    now: float,
) -> Iterator[Raise]:
    """A job for which `against_auto` gives a reason gets its whole request back."""
    for job in jobs if marks.shortened else ():
        auto_job = marks.auto_job_of(job)
        # A job that is being requeued shows as COMPLETING.
        if not auto_job or not (job.waiting or job.running or job.state == "COMPLETING"):
            continue
        limit_s = _whole_s(job, auto_job, guard)
        why = against_auto(job) or _against_staying_short(job, auto_job, guard)
        if not why and job.running:
            limit_s = raised_limit_s(job.limit_s, limit_s, job.end - now, poll_s)
            why = GETTING_NEAR
        if why and limit_s > job.limit_s:
            marks.note_raise(job.family, limit_s)
            partitions = guard.site.partitions_of(job.partition)
            yield Raise(job, limit_s, why, any(limit_s > one.max_s for one in partitions))


def _against_staying_short(job: QueuedJob, auto_job: AutoJob, guard: JobGuard) -> str:
    if job.was_requeued:
        return "the job was requeued"
    if job.has_deadline:
        return "the job has a deadline"
    return guard.overreach(replace(job, limit_s=auto_job.whole_s)) if job.waiting else ""


def _whole_s(job: QueuedJob, auto_job: AutoJob, guard: JobGuard) -> float:
    """The whole request, unless its owner has moved the job and it has started with less.

    Then raising it would get it round the MaxTime or MaxWall of where it runs.
    """
    is_where_submitted = job.partition in auto_job.partitions.split(",") and job.qos == auto_job.qos
    if is_where_submitted or not job.running:
        return auto_job.whole_s
    return min(auto_job.whole_s, guard.longest_s(job))


def cuts_by_slurm(jobs: Sequence[QueuedJob], marks: Marks, site: Site, now: float) -> list[Raise]:
    """The jobs whose limit Slurm has cut because of our TimeMin. Notes the limits of the others."""
    cuts = []
    unsettled = set()  # families of which Slurm may yet cut a job, or has
    for job in jobs:
        has_ours = marks.is_ours(job.family, TIME_MIN, job.time_min)
        checked = marks.checked.get(job.family)
        if checked and _was_cut(job, checked, marks, site):
            cuts.append(Raise(job, checked.limit_s, CUT_BY_SLURM))
            if job.waiting or job.running:
                unsettled.add(job.family)
        elif job.waiting:
            unsettled.add(job.family)
            is_changed = not checked or (checked.limit_s != job.limit_s and not job.is_array)
            if has_ours and is_changed:
                marks.checked[job.family] = Checked(job.limit_s, job.partition, now)
    # Slurm cuts a limit only as the job starts. Any later change is its owner's or an admin's.
    for family in marks.checked.keys() - unsettled:
        del marks.checked[family]
    return cuts


def _was_cut(job: QueuedJob, checked: Checked, marks: Marks, site: Site) -> bool:
    """The hook reports edits, which lower `checked.limit_s`. But it may have missed one."""
    if not job.limit_s < checked.limit_s:
        return False
    is_at_time_min = marks.is_ours(job.family, TIME_MIN, int(job.limit_s // 60))
    if job.is_array and is_at_time_min:
        return True
    if not marks.is_ours(job.family, TIME_MIN, job.time_min):
        return False
    # A job keeps its cut limit when it is requeued.
    has_started = not job.waiting or (job.was_requeued and job.submit > checked.at)
    # The option may have been off for a while if slurmctld has been reconfigured since.
    may_be_hard = not time_min_is_soft(site) or site.started_at >= checked.at // 1
    return has_started and (is_at_time_min or may_be_hard or job.has_deadline)
