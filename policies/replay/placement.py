"""Where in the cluster each job may run, and how much of it the job takes."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from policies.kernel import Records
from policies.replay.cluster import Cluster

UNSCHEDULED_MEMORY = 2**31 - 1


def job_sizes(jobs: pd.DataFrame) -> pd.Series:
    """CPUs; nodes in a log that counts no CPUs."""
    return jobs.cpus.fillna(jobs.allocated_cpus).fillna(jobs.nodes)


def as_setting(names: pd.Series) -> pd.Series:
    """Return names as a cluster file can hold them: never missing, and without NUL."""
    return names.fillna("").str.replace("\0", "?", regex=False)


def first_partitions(jobs: pd.DataFrame) -> pd.Categorical:
    """Return each job's partition: the first where it lists several, and "" where none."""
    which, listed = pd.factorize(as_setting(jobs.partition))
    return pd.Categorical([one.partition(",")[0] for one in listed])[which]


def partition_numbers(cluster: Cluster, names: pd.Series) -> NDArray[np.intp]:
    """Return places in `cluster.partition_names`. An unknown partition comes after the last."""
    known = cluster.partition_names
    places = pd.Index(known).get_indexer(names.cat.categories)
    return np.where(places < 0, len(known), places)[names.cat.codes]


def membership(cluster: Cluster) -> NDArray[np.bool_]:
    """(partitions + 1, node groups). The last row, every node, serves unknown partitions."""
    rows = [
        [name in group.partitions for group in cluster.nodes] for name in cluster.partition_names
    ]
    return np.array([*rows, [True] * len(cluster.nodes)], bool)


def find_pools(
    cluster: Cluster, used: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """Return the pool of each partition, by its number, and the CPUs of each pool.

    Partitions that share nodes are one pool, if both are among those that are `used`.
    """
    if cluster.size:
        apart = {
            name: number for number, pool in enumerate(cluster.pools, 1) for name in pool.partitions
        }
        pool_of = [apart.get(name, 0) for name in cluster.partition_names] + [0]
        return np.array(pool_of), np.array([cluster.size, *(pool.size for pool in cluster.pools)])
    member = membership(cluster)
    pool_of_partition = np.arange(len(member))
    for sharing in member.T & np.isin(pool_of_partition, used):
        merged = np.isin(pool_of_partition, pool_of_partition[sharing])
        pool_of_partition[merged] = pool_of_partition[sharing].min(initial=len(member))
    pools, pool_of_partition = np.unique(pool_of_partition, return_inverse=True)
    group_cpus = np.array([group.count * group.cpus for group in cluster.nodes])
    cpus = [
        member[pool_of_partition == pool].any(axis=0) @ group_cpus for pool in range(len(pools))
    ]
    return pool_of_partition, np.array(cpus)


def spread_over_nodes(laid: Records, table: pd.DataFrame, cluster: Cluster) -> None:
    """Give each job equal shares of its nodes, and more nodes where one cannot hold a share."""
    groups = [(g.cpus, g.memory_mb or UNSCHEDULED_MEMORY, g.gpus) for g in cluster.nodes]
    shapes, counts = np.array(groups, float), np.array([group.count for group in cluster.nodes])
    asked = pd.DataFrame(
        {
            "partition": laid["partition"],
            "nodes": table.nodes.fillna(1).clip(lower=1),
            "cpus": table.allocated_cpus.where(table.allocated_cpus > 0, table.cpus).fillna(np.inf),
            "memory": table.mem_mb.fillna(0),
            "gpus": table.gpus.fillna(0),
        }
    )
    which = asked.groupby(list(asked), sort=False).ngroup().to_numpy()
    distinct = asked.drop_duplicates().to_numpy()
    member = membership(cluster)[distinct[:, 0].astype(int)]
    nodes, totals = distinct[:, 1], distinct[:, 2:].copy()
    # A log without CPU counts speaks of whole nodes.
    smallest = np.where(member, shapes[:, 0], np.inf).min(axis=1)
    totals[:, 0] = np.where(np.isinf(totals[:, 0]), nodes * smallest, totals[:, 0])
    # (distinct jobs, node groups): the nodes needed of each group; vast if it lacks a resource.
    needed = np.ceil(totals[:, None] / shapes.clip(1e-9)).max(axis=2)
    best = np.where(member, needed, np.inf).argmin(axis=1)
    totals *= shapes[best] > 0
    nodes = np.maximum(nodes, np.ceil(totals / shapes[best].clip(1)).max(axis=1))
    share = np.ceil(totals / nodes[:, None])
    suitable = (member & (shapes >= share[:, None]).all(axis=2)) @ counts
    laid["nodes"] = np.minimum(nodes, suitable)[which]
    laid["node_cpus"], laid["node_memory"], laid["node_gpus"] = share[which].T
    laid["cpus"] = laid["nodes"] * laid["node_cpus"]
    bounds = np.r_[0, (membership(cluster) @ counts).cumsum()]
    laid["members_from"], laid["members_to"] = bounds[[laid["partition"], laid["partition"] + 1]]
