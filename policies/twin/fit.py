"""Fit a twin to a log.

Settings are fitted on the earlier jobs, so that the later ones can check them. Outages, chains
and a growth of the machine are events, and are read from the whole log.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ingest import WalltimeError
from policies.kernel import YEAR_S
from policies.replay.agreement import earlier_count
from policies.replay.cluster import (
    LONGEST_WINDOW_MINUTES,
    MAX_SIZE,
    Backfill,
    Cluster,
    Outage,
    Partition,
    Pool,
    Priority,
    Qos,
    Scheduler,
    SoftLimits,
)
from policies.replay.limits import owners_of
from policies.replay.real_use import RealRuns
from policies.replay.workload import lay_out, replayable
from policies.twin.contests import find_contests
from policies.twin.limits import fit_limits
from policies.twin.outages import find_outages, outage
from policies.twin.peaks import Peak, find_peak
from policies.twin.pools import group_partitions
from policies.twin.sizes import fit_sizes, sizes_of, with_sizes
from policies.twin.weights import Weights, fit_weights

MOST_REPLAYED = 100_000  # the newest of the earlier jobs, on which sizes are tried


@dataclass(frozen=True, slots=True)
class ToFit:
    """Stands in for a cluster, to ask for a twin. What it holds is taken as it is."""

    live: Cluster | None = None
    soft_limits: SoftLimits | None = None


@dataclass(frozen=True, slots=True)
class Twin:
    cluster: Cluster
    weights: Weights | None = None  # None where they were not fitted


def cluster_for(jobs: pd.DataFrame, wanted: Cluster | ToFit, scheduler: Scheduler) -> Cluster:
    return wanted if isinstance(wanted, Cluster) else fit_twin(jobs, wanted, scheduler).cluster


def fit_twin(
    jobs: pd.DataFrame,
    known: ToFit = ToFit(),
    scheduler: Scheduler = "slurm",
) -> Twin:
    """Raises WalltimeError if the jobs have no starts and no live cluster is known."""
    # A longer wait than this is a wrong submit time, such as 1970.
    has_wait = jobs.start - jobs.submit <= YEAR_S
    started = jobs[replayable(jobs, scheduler) & has_wait].reset_index(drop=True)
    if known.live and started.empty:
        twin = Twin(known.live)
    elif known.live:
        twin = Twin(_with_events(started, known.live, scheduler)[0])
    elif started.empty:
        raise WalltimeError("no job has a start, a run time and a size, so give the cluster's size")
    else:
        twin = _fit_everything(started, scheduler)
    soft_limits = known.soft_limits or twin.cluster.soft_limits
    return Twin(twin.cluster.model_copy(update={"soft_limits": soft_limits}), twin.weights)


def _fit_everything(jobs: pd.DataFrame, scheduler: Scheduler) -> Twin:
    earlier = jobs[: earlier_count(len(jobs))]
    owners = owners_of(earlier)

    runs = _real_runs(earlier, Cluster(size=MAX_SIZE), scheduler)
    groups = group_partitions(runs, owners.partition)
    pools = tuple(Pool(size=MAX_SIZE, partitions=tuple(names)) for names in groups[1:])
    cluster = Cluster(size=MAX_SIZE, pools=pools, backfill=_advised_backfill(runs))

    runs = _real_runs(earlier, cluster, scheduler)
    cluster = cluster.model_copy(update={"limits": fit_limits(runs, owners)})
    cluster, peaks = _with_events(jobs, cluster, scheduler)
    cluster = with_sizes(cluster, [peak.first for peak in peaks])

    workload = lay_out(earlier, cluster, scheduler)
    contests = find_contests(RealRuns.of(workload.jobs, workload.table), workload)
    weights = fit_weights(contests, owners)
    cluster = _with_weights(cluster, weights)

    cluster = fit_sizes(earlier.tail(MOST_REPLAYED), cluster, scheduler)
    return Twin(_with_growth(cluster, peaks, jobs.submit[0]), weights)


def _advised_backfill(runs: RealRuns) -> Backfill:
    """Slurm's manual advises a window as long as the longest time limit, or wide jobs starve."""
    minutes = runs.jobs["hard_s"].max() // 60 + 1
    return Backfill(bf_window=np.clip(minutes, Backfill().bf_window, LONGEST_WINDOW_MINUTES))


def _real_runs(jobs: pd.DataFrame, cluster: Cluster, scheduler: Scheduler) -> RealRuns:
    workload = lay_out(jobs, cluster, scheduler)
    return RealRuns.of(workload.jobs, workload.table)


def _with_events(
    jobs: pd.DataFrame, cluster: Cluster, scheduler: Scheduler
) -> tuple[Cluster, list[Peak]]:
    """Return the cluster with its chains and outages, and the peak use of each pool with jobs."""
    cluster = cluster.model_copy(update={"chains": bool(jobs.eligible.isna().any())})
    runs = _real_runs(jobs, cluster, scheduler)
    partitions = owners_of(jobs).partition
    outages: list[Outage] = []
    peaks = []
    for inside, pooled in runs.by_pool():
        name = None if inside.all() else str(partitions[inside].mode()[0])
        peak = find_peak(pooled, pooled.jobs["row"] < earlier_count(len(jobs)), name)
        outages += find_outages(pooled, peak)
        peaks.append(peak)
    return cluster.model_copy(update={"outages": tuple(outages)}), peaks


def _with_growth(cluster: Cluster, peaks: list[Peak], beginning: float) -> Cluster:
    """A pool that grew gets its later size, and an outage of what it lacked until then."""
    sizes = []
    outages = list(cluster.outages)
    for size, peak in zip(sizes_of(cluster), peaks, strict=True):
        # A size above the earlier peak shows that the pool was not full then, not that it grew.
        sizes.append(max(size, min(size, peak.first) * peak.last / peak.first))
        if sizes[-1] > size and peak.grown_at > beginning:
            lacking = outage(beginning, peak.grown_at, size, peak.partition)
            outages.append(lacking.model_copy(update={"before_growth": True}))
    return with_sizes(cluster, sizes).model_copy(update={"outages": tuple(outages)})


def _with_weights(cluster: Cluster, weights: Weights) -> Cluster:
    # Where no partition or QOS stands out, the file need not list them.
    partitions, qos = (
        points if np.any([*points.values()]) else {}
        for points in (weights.points["partition"], weights.points["qos"])
    )
    return cluster.model_copy(
        update={
            "priority": Priority(weight_age=weights.age, weight_fairshare=weights.fair_share),
            "partitions": {name: Partition(priority=points) for name, points in partitions.items()},
            "qos": {name: Qos(priority=points) for name, points in qos.items()},
        }
    )
