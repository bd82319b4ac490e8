"""What the hook must know even while no service answers it, in a file beside the socket.

The file exists while Slurm treats TimeMin as a soft limit, or is about to. A job that has a TimeMin
and no time limit then hangs slurmctld, and Slurm itself gives a TimeMin to any job that has a
deadline and no `--time`. The hook prevents that with a TimeMin of 0.

But where Slurm fills in a limit, such as a MaxWall, that 0 could get the job cancelled for missing
its deadline. So each line of the file names something whose jobs are sure to get a limit:
`QOS long`, `partition gpu`, `account lab` or `user alice in lab`. The default partition is also
listed as `partition *`, since the hook sees no partition for a job that names none.
"""

from pathlib import Path

from ingest.atomic import write_atomically
from scheduler_ext.config import Config
from scheduler_ext.safety.guards import JobGuard
from scheduler_ext.safety.time_min import OwnValues, own_values
from scheduler_ext.slurm.limits import WALL, Limits
from scheduler_ext.slurm.site import Site

_USED_BY_EVERY_JOB = (WALL, "cpu", "node")


def update_option_file(socket_path: Path, config: Config, guard: JobGuard) -> None:
    path = socket_path.with_name(f"{socket_path.name}.soft-limits")
    if own_values(guard.site, config) is OwnValues.HARMLESS:
        path.unlink(missing_ok=True)
        return
    names = sorted(those_given_a_limit(guard.site, guard.limits))
    content = "".join(f"{name}\n" for name in names).encode(errors="surrogateescape")
    if not path.exists() or path.read_bytes() != content:
        write_atomically(path, content)


def those_given_a_limit(site: Site, limits: Limits) -> set[str]:
    if not site.enforces_limits:
        return set()
    owners = {limit.owner for limit in limits.all if limit.tres in _USED_BY_EVERY_JOB}
    partitions = {
        f"partition {partition.name}"
        for partition in site.partitions.values()
        if f"QOS {partition.qos}" in owners
    }
    if f"partition {site.default_partition}" in partitions:
        partitions.add("partition *")
    accounts = {
        f"account {account}"
        for account in limits.parents
        if any(limit.owner in owners for limit in limits.on("", account, ()))
    }
    # Users inherit their account's limits, and slurmctld should not have to read a line for each.
    covered = {owner for owner in owners if f"account {owner.partition(' in ')[2]}" in accounts}
    return (owners - covered) | partitions | accounts
