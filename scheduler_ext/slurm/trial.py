"""Tries real updates, to learn what the site's `slurm_job_modify` does with ours."""

import math
import pwd
import time
from dataclasses import dataclass

from ingest.slurm_command import run_slurm
from scheduler_ext.slurm.queue import Change, CommandQueue
from scheduler_ext.slurm.side_effects import CheckedUpdates

TRIAL_JOB_NAME = "walltime-trial"
_HELD_JOB = (
    "sbatch", "--parsable", "--hold", f"--job-name={TRIAL_JOB_NAME}", "--comment=walltime=off",
    "--time=1", "--chdir=/", "--output=/dev/null", "--wrap=true",
)  # fmt: skip
_RUNNING_JOBS_TRIED = 3  # Slurm refuses every update of a scrontab job, and squeue does not mark it
_TIME_LEFT_S = 60
_REFUSED = "Slurm refused a trial update"


@dataclass(frozen=True, slots=True)
class Trial:
    """What stands against each kind of update, or ""."""

    against_limits: str = ""  # raising a time limit, on which auto and soft limits depend
    against_boosts: str = ""
    is_conclusive: bool = True

    @property
    def refusals(self) -> int:
        return len({why for why in (self.against_limits, self.against_boosts) if _REFUSED in why})


def try_updates(user: pwd.struct_passwd | None = None) -> Trial:
    """Update a held job of our own, as `user` if root names one, and cancel it."""
    updates = CheckedUpdates(CommandQueue(user), user)
    submitted = run_slurm(*_HELD_JOB)
    if submitted.returncode:  # SlurmUser often has no association
        return _try_on_a_running_job(updates, " ".join(submitted.stderr.split()))
    job_id = submitted.stdout.strip().partition(";")[0]
    try:
        against_limits = _objection(Change(job_id, limit_s=120), updates)
        return Trial(against_limits, _objection(Change(job_id, site_factor=1), updates))
    finally:
        run_slurm("scancel", job_id)


def _try_on_a_running_job(updates: CheckedUpdates, why_not_submitted: str) -> Trial:
    """Sets a job's limit to what it is, which passes the site's rules and changes nothing."""
    soonest_end = time.time() + _TIME_LEFT_S
    jobs = [
        job
        for job in CommandQueue().jobs()
        if job.state == "RUNNING" and job.end > soonest_end and not math.isnan(job.limit_s)
    ]
    if not jobs:
        why = f"no job is running to try an update on, and ours was refused ({why_not_submitted})"
        return Trial(why, is_conclusive=False)
    for job in jobs[:_RUNNING_JOBS_TRIED]:
        why = _objection(Change(job.job_id, limit_s=job.limit_s), updates)
        if updates.damage or not why:
            return Trial(why, why)
    return Trial(why)


def _objection(change: Change, updates: CheckedUpdates) -> str:
    if refusals := updates.send([change], is_needed=True):
        return f"{_REFUSED} ({refusals[0].reason})"
    return updates.damage
