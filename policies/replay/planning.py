"""How long Slurm believes that a job will hold its nodes."""

from policies.kernel import Record
from policies.replay.records import SOFT_RUNNING, kernel


@kernel
def planned_s(job: Record) -> int:
    """For a waiting job."""
    return job.soft_s if job.soft_s else job.hard_s


@kernel
def planned_end(job: Record, state: Record) -> int:
    """For a running job. Once past its soft limit, it gets half of the time to the hard one."""
    if not job.soft_s or state.soft_limits != SOFT_RUNNING:
        return job.start + job.hard_s
    if job.start + job.soft_s > state.now:
        return job.start + job.soft_s
    return (state.now + job.start + job.hard_s + 1) // 2


@kernel
def rounded_up(moment: int, step_s: int) -> int:
    return moment if step_s == 1 else (moment + step_s - 1) // step_s * step_s
