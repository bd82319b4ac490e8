"""Which partitions compete for the same CPUs, judged by how much they used at once."""

import numpy as np
import pandas as pd

from policies.replay.cluster import MAX_POOLS
from policies.replay.real_use import RealRuns, Use

WEEK_S = 7 * 86_400
FEWEST_JOBS = 100  # of a partition, for anything to be concluded about it
# Partitions share CPUs if they overfill them less than this share of what chance would give.
SHARED_BELOW = 0.5


def group_partitions(runs: RealRuns, partitions: pd.Series) -> list[list[str]]:
    """Return the partitions of each pool, those with the most work first.

    `partitions` has each run's. One with few jobs is put into the first pool.
    """
    work = pd.Series(runs.jobs["size"] * (runs.ends - runs.starts), partitions.index)
    by_work = work.groupby(partitions, observed=True).agg(["sum", "size"])
    by_work = by_work.sort_values("sum", ascending=False, kind="stable")
    pools = [[by_work.index[0]]]
    uses = [runs.only((partitions == by_work.index[0]).to_numpy()).use()]
    small = []
    for name, count in by_work["size"][1:].items():
        if count < FEWEST_JOBS or len(pools) > MAX_POOLS:
            small.append(name)
            continue
        own = runs.only((partitions == name).to_numpy()).use()
        overfilling = [_overfilling(use, own) for use in uses]
        if min(overfilling) < SHARED_BELOW:
            closest = int(np.argmin(overfilling))
            pools[closest].append(name)
            uses[closest] = runs.only(partitions.isin(pools[closest]).to_numpy()).use()
        else:
            pools.append([name])
            uses.append(own)
    pools[0] += small
    return pools


def _overfilling(pool: Use, partition: Use) -> float:
    """Return how far both together went past the larger one's peak, as a share of chance.

    Chance is what they would have done if the partition's jobs had come at other times.
    """
    moments = np.linspace(pool.moments[1], pool.moments[-1], 100_000)
    ours = pool.at(moments).clip(max=pool.peak())
    theirs = partition.at(moments).clip(max=partition.peak())
    peak = max(pool.peak(), partition.peak())

    def excess(shift: int) -> float:
        return (ours + np.roll(theirs, shift) - peak).clip(min=0).mean()

    by_chance = np.mean([excess(len(moments) * part // 8) for part in range(1, 8)])
    return excess(0) / by_chance if by_chance else 0
