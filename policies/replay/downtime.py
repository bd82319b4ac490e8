"""A cluster's outages, as the moments at which each pool loses or regains CPUs."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from policies.kernel import Records
from policies.replay.cluster import Cluster, Outage
from policies.replay.placement import partition_numbers
from policies.replay.records import CHANGE, NEVER

# An outage that leaves less than this share may be a maintenance reservation.
MAINTENANCE_BELOW = 0.5


def outage_changes(
    cluster: Cluster, pool_of_partition: NDArray[np.intp], pool_cpus: NDArray[np.int64]
) -> Records:
    """Return the changes in all pools, in order."""
    named = pd.Series([outage.partition or "" for outage in cluster.outages], dtype="category")
    named_pools = pool_of_partition[partition_numbers(cluster, named)]
    of_pools = []
    for pool, cpus in enumerate(pool_cpus):
        outages = [
            outage
            for outage, named_pool in zip(cluster.outages, named_pools, strict=True)
            if outage.partition is None or named_pool == pool
        ]
        of_pools.append(_changes_of_pool(pool, cpus, outages))
    return np.sort(np.concatenate(of_pools), order="moment")


def _changes_of_pool(pool: int, cpus: int, outages: list[Outage]) -> Records:
    spans = [(int(outage.start.timestamp()), int(outage.end.timestamp())) for outage in outages]
    # A first change, before all time, announces the first outage.
    moments = np.unique([-NEVER, *(moment for span in spans for moment in span)])
    usable = np.full(len(moments), cpus)
    for outage, span in zip(outages, spans, strict=True):
        during = slice(*np.searchsorted(moments, span))
        usable[during] = usable[during].clip(max=outage.usable_cpus)
    maintenance = np.append(moments[usable < MAINTENANCE_BELOW * cpus], NEVER)
    changes = np.zeros(len(moments), CHANGE)
    changes["moment"] = moments
    changes["pool"] = pool
    changes["down_cpus"] = cpus - usable
    changes["next_outage"] = maintenance[np.searchsorted(maintenance, moments)]
    return changes
