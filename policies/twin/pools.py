"""Which partitions compete for the same CPUs, judged by how much they used at once."""

import numpy as np
import pandas as pd

from policies.replay.cluster import MAX_POOLS
from policies.replay.real_use import TRUSTED_SHARE_OF_TIME, RealRuns, Use

FEWEST_JOBS = 100  # of a partition, for anything to be concluded about it
_MOMENTS = 100_000
_SHIFTS = 7
# The two signs that partitions share CPUs. Each sets what they used together beside chance:
# what they would have used if the jobs of one had come at other times.
SHARED_BELOW_EXCESS = 0.5  # over the larger one's own peak, as a share of that by chance
SHARED_ABOVE_TIME = 0.02  # for which chance would have taken them past their joint peak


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
        evidence = [_evidence_of_sharing(use, own) for use in uses]
        if max(evidence) > 1:
            closest = int(np.argmax(evidence))
            pools[closest].append(name)
            uses[closest] = runs.only(partitions.isin(pools[closest]).to_numpy()).use()
        else:
            pools.append([name])
            uses.append(own)
    pools[0] += small
    return pools


def _evidence_of_sharing(pool: Use, partition: Use) -> float:
    """Return the stronger of the two signs, in a scale in which more than 1 is convincing."""
    moments = np.linspace(pool.moments[1], pool.moments[-1], _MOMENTS)
    our_peak = pool.peak()
    their_peak = partition.peak()
    ours = pool.at(moments).clip(max=our_peak)
    theirs = partition.at(moments).clip(max=their_peak)
    together = ours + theirs
    shifts = np.arange(1, _SHIFTS + 1) * _MOMENTS // (_SHIFTS + 1)
    by_chance = np.array([ours + np.roll(theirs, shift) for shift in shifts])

    larger_peak = max(our_peak, their_peak)
    excess = (together - larger_peak).clip(min=0).mean()
    excess_by_chance = (by_chance - larger_peak).clip(min=0).mean()
    if not excess:
        return np.inf
    time_past_joint_peak = (by_chance > np.quantile(together, TRUSTED_SHARE_OF_TIME)).mean()
    return max(
        SHARED_BELOW_EXCESS * excess_by_chance / excess, time_past_joint_peak / SHARED_ABOVE_TIME
    )
