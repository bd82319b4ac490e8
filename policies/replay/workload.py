"""A job table, fitted to a cluster and laid out for the simulator."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ingest import WalltimeError
from ingest.history.keys import BY_KIND, encode_jobs, hash_keys
from policies.kernel import YEAR_S, Records
from policies.replay import downtime, placement
from policies.replay.associations import assign_associations
from policies.replay.chains import find_chains
from policies.replay.cluster import Cluster, Partition, Scheduler
from policies.replay.limits import JobClasses, assign_quotas, max_walls_s, owners_of
from policies.replay.placement import job_sizes
from policies.replay.real_use import RealRuns
from policies.replay.records import JOB, NONE, Quotas

# An overloaded replay says nothing, and takes time in the square of its ever longer queue.
MOST_LOAD = 2.0
MOST_LOAD_FROM_JOBS = 20_000
_LARGEST_COUNT = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Workload:
    cluster: Cluster
    scheduler: Scheduler
    table: pd.DataFrame  # the rows of the job table that are replayed
    jobs: Records  # JOB, by row of `table`
    left_out: int  # rows that never ran, or lack what a replay needs
    throttles: NDArray[np.int64]  # by array
    associations: Records  # ASSOCIATION, without usage
    quotas: Quotas  # unused
    pool_cpus: NDArray[np.int64]
    changes: Records  # CHANGE


def replayable(jobs: pd.DataFrame, scheduler: Scheduler) -> pd.Series:
    """Return which jobs a replay takes. Raises WalltimeError if there are none."""
    usable = (jobs.elapsed_s > 0) & (job_sizes(jobs) > 0) & jobs.submit.notna()
    usable &= jobs.limit_s > 0 if scheduler == "easy" else ~(jobs.limit_s <= 0)
    if not usable.any():
        raise WalltimeError(
            f"nothing to replay: of {len(jobs):,} jobs, none has a run time, a time limit and a "
            "size (ReqCPUS or NNodes)"
        )
    return usable


def lay_out(jobs: pd.DataFrame, cluster: Cluster, scheduler: Scheduler = "slurm") -> Workload:
    """Run times are cut at the limit, and sizes at what the job's partition has."""
    usable = replayable(jobs, scheduler)
    table = jobs[usable].reset_index(drop=True)
    owners = owners_of(table)
    laid = np.zeros(len(table), JOB)
    for link in ("start", "first_node", "array", "after", "first_follower", "next_held"):
        laid[link] = NONE
    laid["siblings_seen"] = NONE
    laid["row"] = np.arange(len(table))
    laid["submit"] = laid["eligible"] = table.submit
    laid["user"] = pd.factorize(jobs.user.fillna(jobs.account).fillna(""))[0][usable]
    laid["kind"] = pd.factorize(hash_keys(encode_jobs(table))[:, BY_KIND])[0]

    laid["partition"] = placement.partition_numbers(cluster, owners.partition)
    partitions = [cluster.partitions.get(name, Partition()) for name in cluster.partition_names]
    partitions.append(Partition())
    max_time_s = np.array([(one.max_time_minutes or np.inf) * 60 for one in partitions])
    _assign_times(laid, table, max_time_s[laid["partition"]])
    pool_of_partition, pool_cpus = placement.find_pools(cluster, laid["partition"])
    laid["pool"] = pool_of_partition[laid["partition"]]
    downtime.refuse_endless(cluster, table.submit.max())
    outages = downtime.outages_by_pool(cluster, pool_of_partition)
    _assign_sizes(laid, table, cluster, downtime.sizes_at_submit(laid, outages, pool_cpus))
    _refuse_overload(laid, table, cluster)

    classes = JobClasses(owners)
    quotas = assign_quotas(laid, classes, cluster.limits)
    laid["unsafe"] = _unsafe_for_soft_limits(
        table, max_time_s[laid["partition"]], max_walls_s(classes, cluster.limits)
    )
    throttles = np.zeros(0, np.int64)
    if scheduler == "slurm":
        laid["eligible"] = np.fmax(table.eligible, table.submit)
        throttles = _assign_arrays(laid, table)
        _fix_priorities(laid, owners.qos, partitions, cluster)
    if cluster.chains and (table.start.notna() & table.eligible.isna()).any():
        runs = RealRuns.of(laid, table)
        laid["after"][runs.jobs["row"]] = find_chains(runs, quotas)
        laid["after"][table.eligible.notna()] = NONE
    return Workload(
        cluster=cluster,
        scheduler=scheduler,
        table=table,
        jobs=laid,
        left_out=len(jobs) - len(table),
        throttles=throttles,
        associations=assign_associations(laid, owners, cluster.priority),
        quotas=quotas,
        pool_cpus=pool_cpus,
        changes=downtime.outage_changes(outages, pool_cpus),
    )


def _assign_times(laid: Records, table: pd.DataFrame, max_time_s: NDArray[np.float64]) -> None:
    laid["limit_s"] = table.limit_s
    limit_s = table.limit_s.where(table.limit_s < np.inf, max_time_s)
    # A limit that was not recorded is more likely the usual longest than none at all.
    longest_asked_s = table.limit_s[table.limit_s < np.inf].max()
    unknown = table.limit_s.isna() & np.isinf(limit_s)
    planned_s = limit_s.mask(unknown, np.fmin(longest_asked_s, np.inf))
    laid["run_s"] = np.ceil(np.minimum(table.elapsed_s, limit_s))
    laid["hard_s"] = np.maximum(np.ceil(np.minimum(planned_s, YEAR_S)), laid["run_s"])


def _assign_sizes(
    laid: Records, table: pd.DataFrame, cluster: Cluster, most_cpus: NDArray[np.int64]
) -> None:
    laid["size"] = job_sizes(table)
    laid["gpus"] = table.gpus.fillna(0).clip(0, _LARGEST_COUNT)
    laid["memory_mb"] = table.mem_mb.fillna(0).clip(0, _LARGEST_COUNT)
    if cluster.size:
        laid["cpus"] = np.ceil(np.minimum(laid["size"], most_cpus))
        laid["nodes"] = table.nodes.fillna(1).clip(1, _LARGEST_COUNT)
    else:
        placement.spread_over_nodes(laid, table, cluster)


def _unsafe_for_soft_limits(
    table: pd.DataFrame, max_time_s: NDArray[np.float64], max_wall_s: NDArray[np.float64]
) -> pd.Series:
    """Return the jobs that the service's guards object to, as far as accounting shows why."""
    is_task_or_component = table.job_id.str.contains("[_+]", na=False) | (table.array_size > 1)
    # A limit that equals a MaxWall may have been filled in by Slurm, which can take it away again.
    return is_task_or_component | (table.limit_s > max_time_s) | (table.limit_s >= max_wall_s)


def _refuse_overload(laid: Records, table: pd.DataFrame, cluster: Cluster) -> None:
    span_s = (table.start.fillna(table.submit) + laid["run_s"]).max() - table.submit.min()
    load = laid["cpus"].astype(float) @ laid["run_s"] / (span_s * cluster.cpus)
    if load > MOST_LOAD and len(laid) >= MOST_LOAD_FROM_JOBS:
        raise WalltimeError(
            f"these jobs would keep {cluster.cpus:,} CPUs busy {load:.1f} times over, and a replay "
            f"takes {MOST_LOAD:.0f} at most: is that the cluster's size?"
        )


def _assign_arrays(laid: Records, table: pd.DataFrame) -> NDArray[np.int64]:
    """Number the arrays, and return how many tasks of each may run at once."""
    tasks = table[table.job_id.str.contains("_", na=False, regex=False)]
    if tasks.empty:
        return np.zeros(0, np.int64)
    arrays = tasks.groupby(
        [tasks.job_id.str.replace(r"_.*", "", regex=True), "submit"], dropna=False
    )
    laid["array"][tasks.index] = arrays.ngroup()
    throttles = arrays.array_throttle.max()
    return throttles.where(throttles.between(1, len(table)), len(table)).to_numpy(np.int64)


def _fix_priorities(
    laid: Records, qos: pd.Series, partitions: list[Partition], cluster: Cluster
) -> None:
    """Add up the factors that never change for a job: its size, partition and QOS."""
    width = laid["cpus"] / cluster.cpus
    size_factor = 1 - width if cluster.priority.favor_small else width
    partition_points = np.array([one.priority for one in partitions])
    points_of_qos = {name.lower(): one.priority for name, one in cluster.qos.items()}
    qos_points = np.array([points_of_qos.get(name.lower(), 0) for name in qos.cat.categories])
    laid["tier"] = np.array([one.priority_tier for one in partitions])[laid["partition"]]
    laid["fixed_priority"] = (
        cluster.priority.weight_job_size * size_factor
        + partition_points[laid["partition"]]
        + qos_points[qos.cat.codes]
    )
