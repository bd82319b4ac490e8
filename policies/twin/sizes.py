"""The usable size of each pool: that at which the replay waits about as long as the log."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from policies.replay.cluster import MAX_SIZE, Cluster, Scheduler
from policies.replay.figures import HOUR_S, NEGLIGIBLE_H, real_schedule, waits_s
from policies.replay.simulation import replay_unaided
from policies.replay.workload import lay_out

MOST_REPLAYS = 6
# As a share of the real mean wait. Some real waiting has causes that no size explains, and the
# queue of a twin that is too small runs away in busier weeks. One that is too large errs mildly.
AIMED_AT = 0.85
# As shares of the peak use. Waits that it takes another size to explain have another cause.
SMALLEST = 0.8
LARGEST = 1.2
MOST_JOBS_CUT = 0.05  # the share of jobs that may be wider than the fitted size
# Near a full machine, 1% more CPUs take about 10% off the mean wait. This only sets the steps.
ELASTICITY = 10
LONGEST_STEP = 0.06  # so that no replay is far overloaded, and slow
CLOSE_ENOUGH = 0.03  # shaking moves a replay's mean wait by as much


def sizes_of(cluster: Cluster) -> list[int]:
    """Return the size of each pool, the cluster's own first."""
    return [cluster.size or 0, *(pool.size for pool in cluster.pools)]


def with_sizes(cluster: Cluster, sizes: Sequence[float]) -> Cluster:
    first, *others = (min(math.ceil(size), MAX_SIZE) for size in sizes)
    pools = tuple(
        pool.model_copy(update={"size": size})
        for pool, size in zip(cluster.pools, others, strict=True)
    )
    return cluster.model_copy(update={"size": first, "pools": pools})


def fit_sizes(jobs: pd.DataFrame, at_peak: Cluster, scheduler: Scheduler) -> Cluster:
    """Pools hardly affect each other, so each replay tries a size for all of them."""
    peaks = sizes_of(at_peak)
    laid = lay_out(jobs, at_peak, scheduler).jobs
    usual_widths = pd.Series(laid["cpus"]).groupby(laid["pool"]).quantile(1 - MOST_JOBS_CUT)
    ranges = [
        (max(SMALLEST * peak, usual_widths.get(pool, 0)), LARGEST * peak)
        for pool, peak in enumerate(peaks)
    ]
    errors: list[dict[int, float]] = [{} for _ in peaks]  # for each pool, by size
    sizes = peaks
    for _ in range(MOST_REPLAYS):
        found = _errors(jobs, with_sizes(at_peak, sizes), scheduler)
        for tried, size, error in zip(errors, sizes, found, strict=True):
            tried[size] = error
        sizes = [_next_size(tried, *allowed) for tried, allowed in zip(errors, ranges, strict=True)]
        if all(size in tried for size, tried in zip(sizes, errors, strict=True)):
            break
    return with_sizes(at_peak, [_closest(tried) for tried in errors])


def _errors(jobs: pd.DataFrame, cluster: Cluster, scheduler: Scheduler) -> NDArray[np.float64]:
    """Return, for each pool, the logarithm of its mean wait over the one that is aimed at."""
    workload = lay_out(jobs, cluster, scheduler)
    pools = workload.jobs["pool"]
    counts = np.bincount(pools, minlength=len(workload.pool_cpus)).clip(min=1)
    real = real_schedule(workload)
    assert real
    replayed_h, real_h = (
        np.bincount(pools, waits_s(schedule), len(counts)) / counts / HOUR_S
        for schedule in (replay_unaided(workload), real)
    )
    ratios = (replayed_h + NEGLIGIBLE_H) / (real_h + NEGLIGIBLE_H)
    hardly_waits = np.maximum(replayed_h, real_h) < NEGLIGIBLE_H
    return np.where(hardly_waits, 0, np.log(ratios / AIMED_AT))


def _closest(errors: dict[int, float]) -> int:
    return min(errors, key=lambda size: abs(errors[size]))


def _next_size(errors: dict[int, float], smallest: float, largest: float) -> int:
    closest = _closest(errors)
    if abs(errors[closest]) < CLOSE_ENOUGH:
        return closest
    too_small = max((size for size, error in errors.items() if error > 0), default=0)
    too_large = min((size for size, error in errors.items() if error < 0), default=0)
    if too_small and too_large:
        between = errors[too_small] / (errors[too_small] - errors[too_large])
        return round(too_small + between * (too_large - too_small))
    size = too_small or too_large
    # Steps grow while they fall short.
    step = np.clip(errors[size] * len(errors) / ELASTICITY, -LONGEST_STEP, LONGEST_STEP) * size
    whole_step = np.sign(step) * np.ceil(abs(step))
    return round(np.clip(size + whole_step, smallest, largest))
