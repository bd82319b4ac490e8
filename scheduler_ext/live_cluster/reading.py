"""Asks Slurm for its nodes, partitions, priorities and limits, and makes a `Cluster` of them."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence

from pydantic import ValidationError

from ingest import WalltimeError
from policies.replay.cluster import (
    Backfill,
    Cluster,
    NodeGroup,
    Partition,
    Priority,
    Qos,
    SoftLimits,
)
from scheduler_ext.live_cluster.ignored import ignored_settings
from scheduler_ext.live_cluster.limits import running_limits
from scheduler_ext.live_cluster.shares import with_account_tree
from scheduler_ext.slurm.accounting import Accounting, read_accounting
from scheduler_ext.slurm.commands import duration_s, show
from scheduler_ext.slurm.priorities import priority_points
from scheduler_ext.slurm.site import Site, read_reservations, read_settings

type Listing = Sequence[Mapping[str, str]]  # records of `scontrol show`


def read_cluster() -> Cluster:
    """Nodes that are down or drained count: the history ran on them too."""
    site = Site(read_settings(), {}, read_reservations())
    partitions = show("partition", "PartitionName")
    accounting, unread = _accounting(site)
    try:
        cluster = _modelled(site, partitions, accounting)
    except ValidationError as error:
        fault = error.errors()[0]
        raise WalltimeError(
            f"this cluster cannot be replayed as it is ({fault['loc']}: {fault['msg']}): "
            "describe it with --cluster FILE or --size"
        ) from error
    ignored = ignored_settings(site, partitions, accounting, cluster)
    return cluster.model_copy(update={"ignored": (*unread, *ignored)})


def soft_limits_of(version: tuple[int, ...]) -> SoftLimits:
    """What this version does with time_min_as_soft_limit on, whether or not it is on today."""
    return "running" if version >= (25, 5, 4) else "waiting" if version >= (23, 11) else "off"


def _accounting(site: Site) -> tuple[Accounting, list[str]]:
    """Return the QOSes and associations, and a note of any that could not be read."""
    if not site.has("AccountingStorageType", "slurmdbd"):
        return Accounting(), []
    try:
        accounting = read_accounting(site.settings["ClusterName"])
    except WalltimeError as error:
        return Accounting(), [f"QOSes and associations ({error})"]
    # Every cluster has this association, so whoever cannot see it is not shown them all.
    if not any(one.user == "root" for one in accounting.associations):
        return accounting, ["associations that PrivateData hides"]
    return accounting, []


def _modelled(site: Site, partitions: Listing, accounting: Accounting) -> Cluster:
    nodes = _node_groups(site)
    used = {name for group in nodes for name in group.partitions}
    qos_points = priority_points(site, "QOS", {one.priority for one in accounting.qos})
    qos_of_partition = {fields["PartitionName"]: fields["QoS"] for fields in partitions}
    return Cluster(
        soft_limits=soft_limits_of(site.version),
        nodes=nodes,
        partitions={
            name: one for name, one in _partitions(site, partitions).items() if name in used
        },
        qos={one.name: Qos(priority=qos_points[one.priority]) for one in accounting.qos},
        priority=_priority(site, accounting),
        backfill=_backfill(site),
        limits=running_limits(accounting, qos_of_partition, _shared(site, partitions, nodes))
        if site.enforces_limits
        else (),
    )


def _node_groups(site: Site) -> tuple[NodeGroup, ...]:
    def shape(node: Mapping[str, str]) -> NodeGroup:
        gres = re.sub(r"\([^)]*\)", "", node.get("Gres", ""))
        return NodeGroup(
            count=1,
            cpus=int(node.get("CPUEfctv") or node["CPUTot"]),
            memory_mb=int(node["RealMemory"])
            if site.has("SelectTypeParameters", "memory")
            else None,
            gpus=sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^,]*:)?(\d+)(?=,|$)", gres))),
            partitions=tuple(node["Partitions"].split(",")),
        )

    nodes = [node for node in show("node", "NodeName") if node.get("Partitions")]
    nodes.sort(key=lambda node: int(node["Weight"]))  # the order in which Slurm fills them
    return tuple(
        group.model_copy(update={"count": len(list(alike))})
        for group, alike in itertools.groupby(map(shape, nodes))
    )


def _shared(site: Site, partitions: Listing, nodes: Sequence[NodeGroup]) -> list[NodeGroup]:
    """Return the nodes, each with only those partitions that let jobs share it."""
    if site.has("SelectType", "linear"):
        return []
    sharing = {
        fields["PartitionName"]
        for fields in partitions
        if fields["OverSubscribe"] != "EXCLUSIVE"
        and fields.get("Exclusive") not in ("NODE", "TOPO")
    }
    return [
        group.model_copy(update={"partitions": tuple(sharing.intersection(group.partitions))})
        for group in nodes
    ]


def _partitions(site: Site, listed: Listing) -> dict[str, Partition]:
    factors = {int(fields["PriorityJobFactor"]) for fields in listed}
    points = priority_points(site, "Partition", factors)
    partitions = {}
    for fields in listed:
        longest_s = duration_s(fields["MaxTime"])
        partitions[fields["PartitionName"]] = Partition(
            priority_tier=int(fields["PriorityTier"]),
            priority=points[int(fields["PriorityJobFactor"])],
            max_time_minutes=math.ceil(longest_s / 60) if 0 < longest_s < math.inf else None,
        )
    return partitions


def _priority(site: Site, accounting: Accounting) -> Priority:
    if not site.has("PriorityType", "multifactor"):
        return Priority(weight_age=0, weight_fairshare=0)
    settings = site.settings
    priority = Priority(
        weight_age=int(settings["PriorityWeightAge"]),
        weight_fairshare=int(settings["PriorityWeightFairShare"]),
        weight_job_size=int(settings["PriorityWeightJobSize"]),
        favor_small=settings["PriorityFavorSmall"].lower() == "yes",
        max_age_h=max(duration_s(settings["PriorityMaxAge"]), 1) / 3600,
        decay_half_life_h=duration_s(settings["PriorityDecayHalfLife"]) / 3600,
        calc_period_s=int(duration_s(settings["PriorityCalcPeriod"])),
    )
    return with_account_tree(priority, accounting)


def _backfill(site: Site) -> Backfill:
    chosen = dict(re.findall(r"(\w+)=(-?\d+)", site.settings["SchedulerParameters"].lower()))
    if not site.has("SchedulerType", "backfill") or chosen.get("bf_interval") == "-1":
        return Backfill(bf_max_job_test=0)
    values = {name: int(text) for name, text in chosen.items() if name in Backfill.model_fields}
    return Backfill(**values)
