"""Running limits in the simulator. A quota is what is left of a limit for one user or account."""

from policies.kernel import Record
from policies.replay.records import Quotas, inlined_kernel, kernel


@inlined_kernel
def is_within_limits(quotas: Quotas, job: Record) -> bool:
    """Return whether no limit holds the job back.

    Every replayed job did run, so one that is larger than today's limit may run alone.
    """
    for place in range(job.quotas_from, job.quotas_to):
        left = quotas.left[quotas.of_jobs[place]]
        has_room = (
            left.jobs >= 1
            and left.cpus >= job.cpus
            and left.nodes >= job.nodes
            and left.gpus >= job.gpus
            and left.memory_mb >= job.memory_mb
        )
        if left.running and not has_room:
            return False
    return True


@kernel
def count_against_limits(quotas: Quotas, job: Record, sign: int) -> None:
    """`sign` is 1 as the job starts, and -1 as it ends."""
    for place in range(job.quotas_from, job.quotas_to):
        left = quotas.left[quotas.of_jobs[place]]
        left.running += sign
        left.jobs -= sign
        left.cpus -= sign * job.cpus
        left.nodes -= sign * job.nodes
        left.gpus -= sign * job.gpus
        left.memory_mb -= sign * job.memory_mb
