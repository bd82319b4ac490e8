"""The running cluster, described for a replay."""

import itertools
import math
import re
from collections.abc import Mapping

from pydantic import ValidationError

from ingest import WalltimeError
from policies.replay.cluster import Backfill, Cluster, NodeGroup, Partition, Priority, SoftLimits
from scheduler_ext.slurm.commands import duration_s, number, run, show
from scheduler_ext.slurm.priorities import priority_points
from scheduler_ext.slurm.site import Site, read_settings


def read_cluster() -> Cluster:
    """Nodes that are down or drained count: the history ran on them too."""
    site = Site(read_settings(), {})
    multifactor = site.has("PriorityType", "multifactor")
    try:
        nodes = _node_groups(site)
        used = {name for group in nodes for name in group.partitions}
        return Cluster(
            soft_limits=soft_limits_of(site.version),
            nodes=nodes,
            partitions={name: one for name, one in _partitions(site).items() if name in used},
            priority=_priority(site.settings)
            if multifactor
            else Priority(weight_age=0, weight_fairshare=0),
            backfill=_backfill(site),
        )
    except ValidationError as error:
        fault = error.errors()[0]
        raise WalltimeError(
            f"this cluster cannot be replayed as it is ({fault['loc']}: {fault['msg']}): "
            "describe it with --cluster FILE or --size"
        ) from error


def soft_limits_of(version: tuple[int, ...]) -> SoftLimits:
    """What this version does with time_min_as_soft_limit on, whether or not it is on today."""
    return "running" if version >= (25, 5, 4) else "waiting" if version >= (23, 11) else "off"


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


def _partitions(site: Site) -> dict[str, Partition]:
    listed = show("partition", "PartitionName")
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


def _priority(settings: Mapping[str, str]) -> Priority:
    listing = run(
        "sshare", "--noheader", "--parsable2", "--format=Account,User,RawShares", check=False
    )
    rows = [line.strip().split("|") for line in listing.splitlines() if line.count("|") == 2]
    return Priority(
        weight_age=int(settings["PriorityWeightAge"]),
        weight_fairshare=int(settings["PriorityWeightFairShare"]),
        weight_job_size=int(settings["PriorityWeightJobSize"]),
        favor_small=settings["PriorityFavorSmall"].lower() == "yes",
        max_age_h=max(duration_s(settings["PriorityMaxAge"]), 1) / 3600,
        decay_half_life_h=duration_s(settings["PriorityDecayHalfLife"]) / 3600,
        calc_period_s=int(duration_s(settings["PriorityCalcPeriod"])),
        shares={account: int(n) for account, user, n in rows if not user and number(n) >= 0},
    )


def _backfill(site: Site) -> Backfill:
    chosen = dict(re.findall(r"(\w+)=(-?\d+)", site.settings["SchedulerParameters"].lower()))
    if not site.has("SchedulerType", "backfill") or chosen.get("bf_interval") == "-1":
        return Backfill(bf_max_job_test=0)
    values = {name: int(text) for name, text in chosen.items() if name in Backfill.model_fields}
    return Backfill(**values)
