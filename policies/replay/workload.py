"""A job table, fitted to a cluster and laid out for the simulator."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ingest import WalltimeError
from ingest.history.keys import BY_KIND, encode_jobs, hash_keys
from policies.kernel import YEAR_S, Records
from policies.replay.cluster import Cluster, Partition, Scheduler
from policies.replay.records import JOB, NONE

UNSCHEDULED_MEMORY = 2**31 - 1
# An overloaded replay says nothing, and takes time in the square of its ever longer queue.
MOST_LOAD, MOST_LOAD_FROM_JOBS = 2.0, 20_000


@dataclass(frozen=True, slots=True)
class Workload:
    cluster: Cluster
    scheduler: Scheduler
    table: pd.DataFrame  # the rows of the job table that are replayed
    jobs: Records  # JOB, by row of `table`
    left_out: int  # rows that never ran, or lack what a replay needs
    throttles: NDArray[np.int64]  # by array
    accounts: NDArray[np.int64]  # by association
    account_shares: NDArray[np.float64]


def job_sizes(jobs: pd.DataFrame) -> pd.Series:
    """CPUs; nodes in a log that counts no CPUs."""
    return jobs.cpus.fillna(jobs.allocated_cpus).fillna(jobs.nodes)


def peak_use(jobs: pd.DataFrame) -> int:
    """The most CPUs that were really in use at once: a stand-in for an unknown cluster's size."""
    ran = jobs[(jobs.elapsed_s > 0) & jobs.start.notna()]
    size = job_sizes(ran).fillna(0).to_numpy()
    moments = np.r_[ran.start + ran.elapsed_s.clip(upper=ran.limit_s), ran.start]
    in_use = np.r_[-size, size][np.argsort(moments, kind="stable")].cumsum()
    if in_use.max(initial=0) < 1:
        raise WalltimeError("no job has a start, a run time and a size, so give the cluster's size")
    return int(in_use.max())


def membership(cluster: Cluster) -> NDArray[np.bool_]:
    """(partitions + 1, node groups). The last row, every node, serves unknown partitions."""
    rows = [
        [name in group.partitions for group in cluster.nodes] for name in cluster.partition_names
    ]
    return np.array([*rows, [True] * len(cluster.nodes)], bool)


def lay_out(jobs: pd.DataFrame, cluster: Cluster, scheduler: Scheduler = "slurm") -> Workload:
    """Run times are cut at the limit, and sizes at what the job's partition has."""
    usable = (jobs.elapsed_s > 0) & (job_sizes(jobs) > 0) & jobs.submit.notna()
    usable &= jobs.limit_s > 0 if scheduler == "easy" else ~(jobs.limit_s <= 0)
    table = jobs[usable].reset_index(drop=True)
    if table.empty:
        raise WalltimeError(
            f"nothing to replay: of {len(jobs):,} jobs, none has a run time, a time limit and a "
            "size (ReqCPUS or NNodes)"
        )
    laid = np.zeros(len(table), JOB)
    for link in ("start", "first_node", "array", "next_task", "siblings_seen"):
        laid[link] = NONE
    laid["row"] = np.arange(len(table))
    laid["submit"] = laid["eligible"] = table.submit
    laid["limit_s"], laid["size"] = table.limit_s, job_sizes(table)
    partitions = _assign_partitions(laid, table, cluster)
    longest_s = np.array([(one.max_time_minutes or np.inf) * 60 for one in partitions])
    limit_s = table.limit_s.where(table.limit_s < np.inf, longest_s[laid["partition"]])
    # A limit that was not recorded is more likely the usual longest than none at all.
    longest_asked_s = table.limit_s[table.limit_s < np.inf].max()
    unknown = table.limit_s.isna() & np.isinf(limit_s)
    planned_s = limit_s.mask(unknown, np.fmin(longest_asked_s, np.inf))
    laid["run_s"] = np.ceil(np.minimum(table.elapsed_s, limit_s))
    laid["hard_s"] = np.maximum(np.ceil(np.minimum(planned_s, YEAR_S)), laid["run_s"])
    if cluster.size:
        laid["cpus"] = np.ceil(laid["size"].clip(max=cluster.size))
    else:
        _spread_over_nodes(laid, table, cluster)
    _refuse_overload(laid, table, cluster)

    laid["user"] = pd.factorize(jobs.user.fillna(jobs.account).fillna(""))[0][usable]
    laid["kind"] = pd.factorize(hash_keys(encode_jobs(table))[:, BY_KIND])[0]
    account, account_names = pd.factorize(table.account.fillna(""))
    laid["association"], pairs = pd.factorize(account * len(jobs) + laid["user"])
    shares = np.array([cluster.priority.shares.get(name, 1) for name in account_names], float)
    throttles = np.zeros(0, np.int64)
    if scheduler == "slurm":
        laid["eligible"] = np.fmax(table.eligible, table.submit)
        throttles = _assign_arrays(laid, table)
        _fix_priorities(laid, partitions, cluster)
    left_out, accounts = len(jobs) - len(table), np.asarray(pairs) // len(jobs)
    return Workload(
        cluster, scheduler, table, laid, left_out, throttles, accounts, shares.clip(1e-9)
    )


def _assign_partitions(laid: Records, table: pd.DataFrame, cluster: Cluster) -> list[Partition]:
    names = cluster.partition_names
    which, listed = pd.factorize(table.partition.fillna(""))
    firsts = [one.partition(",")[0] for one in listed]
    places = [names.index(name) if name in names else len(names) for name in firsts]
    laid["partition"] = np.array(places)[which]
    if cluster.nodes:
        rivals = np.arange(len(names) + 1)
        used = np.isin(rivals, places)
        for sharing in membership(cluster).T & used:
            rivals[np.isin(rivals, rivals[sharing])] = rivals[sharing].min(initial=len(names))
        laid["rivals"] = rivals[laid["partition"]]
    return [cluster.partitions.get(name, Partition()) for name in names] + [Partition()]


def _spread_over_nodes(laid: Records, table: pd.DataFrame, cluster: Cluster) -> None:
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


def _refuse_overload(laid: Records, table: pd.DataFrame, cluster: Cluster) -> None:
    span_s = (table.start.fillna(table.submit) + laid["run_s"]).max() - table.submit.min()
    load = laid["cpus"].astype(float) @ laid["run_s"] / (span_s * cluster.cpus)
    if load > MOST_LOAD and len(laid) >= MOST_LOAD_FROM_JOBS:
        raise WalltimeError(
            f"these jobs would keep {cluster.cpus:,} CPUs busy {load:.1f} times over, and a replay "
            f"takes {MOST_LOAD:.0f} at most: is that the cluster's size?"
        )


def _assign_arrays(laid: Records, table: pd.DataFrame) -> NDArray[np.int64]:
    tasks = table[table.array_throttle >= 1]
    if tasks.empty:
        return np.zeros(0, np.int64)
    arrays = tasks.groupby(
        [tasks.job_id.str.replace(r"_.*", "", regex=True), "submit"], dropna=False
    )
    laid["array"][tasks.index] = arrays.ngroup()
    return arrays.array_throttle.max().clip(upper=len(table)).to_numpy(np.int64)


def _fix_priorities(laid: Records, partitions: list[Partition], cluster: Cluster) -> None:
    width = laid["cpus"] / cluster.cpus
    for_size = cluster.priority.weight_job_size * (
        1 - width if cluster.priority.favor_small else width
    )
    laid["tier"] = np.array([one.priority_tier for one in partitions])[laid["partition"]]
    laid["fixed_priority"] = (
        for_size + np.array([one.priority for one in partitions])[laid["partition"]]
    )
