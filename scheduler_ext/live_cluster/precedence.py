"""Which jobs a limit binds, where a partition's QOS, a job's QOS and an association all set it.

Slurm takes each limit, and each TRES of it, from the first of those three that sets it. A job's QOS
with Flags=OverPartQOS goes before the partition's.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from scheduler_ext.slurm.accounting import QosRecord
from scheduler_ext.slurm.commands import duration_s
from scheduler_ext.slurm.queue import tres_amounts

RESOURCE_OF_TRES = {"cpu": "cpus", "node": "nodes", "gres/gpu": "gpus", "mem": "memory_mb"}
TRES_LIMITS = ("GrpTRES", "MaxTRESPerUser", "MaxTRESPerAccount")
_JOB_LIMITS = ("GrpJobs", "MaxJobs", "MaxJobsPerUser", "MaxJobsPerAccount")


class Setting(NamedTuple):
    name: str  # as in sacctmgr
    resource: str  # as in the replay's Limit


class Scope(NamedTuple):
    """The jobs that are in one of these partitions and have one of these QOSes."""

    partitions: frozenset[str]
    qos: frozenset[str]


def amounts_of(settings: Mapping[str, str]) -> dict[Setting, int]:
    """Return those limits of a QOS or an association that the replay can count."""
    amounts = {}
    for name, text in settings.items():
        if name in _JOB_LIMITS:
            amounts[Setting(name, "jobs")] = int(text)
        elif name in TRES_LIMITS:
            for tres, amount in tres_amounts(text).items():
                if tres in RESOURCE_OF_TRES:
                    amounts[Setting(name, RESOURCE_OF_TRES[tres])] = round(amount)
        elif name == "MaxWall" and (wall_s := duration_s(text)) < math.inf:
            amounts[Setting(name, "max_wall_minutes")] = int(wall_s // 60)
    return amounts


class Precedence:
    def __init__(self, qos: Sequence[QosRecord], qos_of_partition: Mapping[str, str]) -> None:
        """`qos_of_partition` names every partition, also those that have no QOS."""
        self.everything = Scope(frozenset(qos_of_partition), frozenset(one.name for one in qos))
        self._qos_of_partition = qos_of_partition
        self._over_partitions = {one.name for one in qos if "OverPartQOS" in one.flags}
        self._setters: dict[Setting, set[str]] = {}
        for one in qos:
            for setting in amounts_of(one.settings):
                self._setters.setdefault(setting, set()).add(one.name)

    def as_partition_qos(self, name: str, setting: Setting) -> Scope:
        overriding = (self._setters[setting] & self._over_partitions) - {name}
        return Scope(self._partitions_of([name]), self.everything.qos - overriding)

    def as_job_qos(self, name: str, setting: Setting) -> Scope:
        """Leaves out the QOS's own partitions, where `as_partition_qos` counts its jobs."""
        ahead = {name} if name in self._over_partitions else self._setters[setting]
        return Scope(self.everything.partitions - self._partitions_of(ahead), frozenset([name]))

    def of_association(self, setting: Setting) -> Scope:
        names = [setting.name]
        if setting.name == "MaxJobs":
            names = ["MaxJobsPerUser", "MaxJobsPerAccount"]
        ahead: set[str] = set()
        for name in names:
            ahead.update(self._setters.get(Setting(name, setting.resource), ()))
        return Scope(
            self.everything.partitions - self._partitions_of(ahead), self.everything.qos - ahead
        )

    def _partitions_of(self, qos_names: Collection[str]) -> frozenset[str]:
        return frozenset(name for name, qos in self._qos_of_partition.items() if qos in qos_names)
