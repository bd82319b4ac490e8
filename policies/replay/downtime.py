"""A cluster's outages, as the moments at which each pool loses or regains CPUs."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ingest import WalltimeError
from policies.kernel import YEAR_S, Records
from policies.replay.cluster import Cluster, Outage
from policies.replay.placement import partition_numbers
from policies.replay.records import CHANGE, NEVER

# An outage that leaves less than this share may be a maintenance reservation.
MAINTENANCE_BELOW = 0.5


def refuse_endless(cluster: Cluster, last_submit: float) -> None:
    """Jobs would wait out such an outage, and the replay would follow every minute of it."""
    for outage in cluster.outages:
        is_endless = outage.end.timestamp() > last_submit + YEAR_S
        if is_endless and outage.start.timestamp() <= last_submit and not outage.before_growth:
            raise WalltimeError(
                f"an outage ends on {outage.end:%Y-%m-%d}, over a year after the last job was "
                "submitted: is that the right date?"
            )


def outages_by_pool(cluster: Cluster, pool_of_partition: NDArray[np.intp]) -> list[list[Outage]]:
    named = pd.Series([outage.partition or "" for outage in cluster.outages], dtype="category")
    named_pools = pool_of_partition[partition_numbers(cluster, named)]
    return [
        [
            outage
            for outage, named_pool in zip(cluster.outages, named_pools, strict=True)
            if outage.partition is None or named_pool == pool
        ]
        for pool in range(pool_of_partition.max() + 1)
    ]


def outage_changes(by_pool: list[list[Outage]], pool_cpus: NDArray[np.int64]) -> Records:
    """Return the changes in all pools, in order."""
    changes = [
        _changes_of_pool(pool, pool_cpus[pool], outages) for pool, outages in enumerate(by_pool)
    ]
    return np.sort(np.concatenate(changes), order="moment")


def sizes_at_submit(
    laid: Records, by_pool: list[list[Outage]], pool_cpus: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Return how large each job's pool had grown when the job was submitted."""
    sizes = pool_cpus[laid["pool"]]
    for pool, outages in enumerate(by_pool):
        for outage in outages:
            if outage.before_growth:
                early = (laid["pool"] == pool) & (laid["submit"] < outage.end.timestamp())
                sizes[early] = sizes[early].clip(max=max(outage.usable_cpus, 1))
    return sizes


def _changes_of_pool(pool: int, cpus: int, outages: list[Outage]) -> Records:
    spans = [(int(outage.start.timestamp()), int(outage.end.timestamp())) for outage in outages]
    # A first change, before all time, announces the first outage.
    moments = np.unique([-NEVER, *(moment for span in spans for moment in span)])
    usable = np.full(len(moments), cpus)
    is_maintenance = np.zeros(len(moments), bool)
    for outage, span in zip(outages, spans, strict=True):
        during = slice(*np.searchsorted(moments, span))
        usable[during] = usable[during].clip(max=outage.usable_cpus)
        if outage.usable_cpus < MAINTENANCE_BELOW * cpus and not outage.before_growth:
            is_maintenance[during] = True
    maintenance = np.append(moments[is_maintenance], NEVER)
    changes = np.zeros(len(moments), CHANGE)
    changes["moment"] = moments
    changes["pool"] = pool
    changes["down_cpus"] = cpus - usable
    changes["next_outage"] = maintenance[np.searchsorted(maintenance, moments)]
    return changes
