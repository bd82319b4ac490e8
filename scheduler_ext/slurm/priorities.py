"""The site's multifactor priority in points, from which the default boost is derived."""

import re
from collections.abc import Collection

from policies import PriorityScale
from scheduler_ext.slurm.limits import Limits
from scheduler_ext.slurm.site import Site

_OTHER_WEIGHTS = ("Age", "Assoc", "FairShare", "JobSize", "TRES")


def priority_scale(site: Site, limits: Limits) -> PriorityScale:
    partitions = site.partitions.values()
    factor_points = priority_points(site, "Partition", {one.priority_factor for one in partitions})
    # A higher tier goes first whatever the priority, so only partitions of one tier are rivals.
    pool_of = site.pools()
    rivals: dict[tuple[str, int], set[int]] = {}
    for partition in partitions:
        group = rivals.setdefault((pool_of[partition.name], partition.priority_tier), set())
        group.add(factor_points[partition.priority_factor])
    return PriorityScale(
        weights=[_weight(site, name) for name in _OTHER_WEIGHTS],
        qos_points=set(priority_points(site, "QOS", limits.qos_priorities).values()),
        partition_points=list(rivals.values()),
    )


def _weight(site: Site, factor: str) -> int:
    """PriorityWeightTRES lists a weight for each TRES, and counts as their sum."""
    text = site.settings.get(f"PriorityWeight{factor}", "")
    return sum(map(int, re.findall(r"(?:^|=)(\d+)", text)))


def priority_points(site: Site, factor: str, values: Collection[int]) -> dict[int, int]:
    """What each value of a QOS's or partition's own priority adds to that of a job."""
    weight = _weight(site, factor)
    highest = max(values, default=0) or 1
    # Slurm shows NO_NORMAL_ALL for any NO_NORMAL flag. Unless the weight is too small to be
    # meant for normalised values, we assume those: their steps are the smaller.
    if site.has("PriorityFlags", "no_normal") and weight < highest:
        return {value: weight * value for value in values}
    return {value: weight * value // highest for value in values}
