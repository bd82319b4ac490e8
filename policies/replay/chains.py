"""Dependencies between jobs, inferred for a log that has no eligible times.

A job is taken to depend on an earlier job of its owner if it started just as that one ended,
although neither the machine nor a limit would have kept it from starting before.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from policies.replay.limits import RESOURCES
from policies.replay.real_use import RealRuns, use_by_group
from policies.replay.records import NEVER, NONE, Quotas

HANDOVER_S = 120  # how long a scheduler and an epilog may take to start the next job


def find_chains(runs: RealRuns, quotas: Quotas) -> NDArray[np.int64]:
    """Return, for each run, the row of the job that it depends on, or NONE."""
    before = handovers(runs, runs.jobs["user"])
    is_chained = (before != NONE) & (before < np.arange(len(before)))
    is_chained &= ~held_by_limits(runs, quotas, runs.ends[before] - 1)
    return np.where(is_chained, runs.jobs["row"][before], NONE)


def handovers(runs: RealRuns, owners: NDArray[np.integer]) -> NDArray[np.int64]:
    """Return, for each run, the owner's other run whose end it waited for, or NONE.

    It counts only if the machine would have had room for both.
    """
    places = np.arange(len(owners))
    order = np.argsort(runs.starts, kind="stable")
    started = pd.DataFrame({"owner": owners, "moment": runs.starts}).take(order)
    ended = pd.DataFrame({"owner": owners, "moment": runs.ends, "place": places})
    last = pd.merge_asof(started, ended.sort_values(["moment", "place"]), on="moment", by="owner")
    before = last.place.fillna(NONE).to_numpy(np.int64)[np.argsort(order)]
    handed_over = runs.ends[before]
    # A job that came only as the other ended did not wait for it.
    waited = (before != NONE) & (handed_over > runs.jobs["eligible"] + HANDOVER_S)
    waited &= runs.starts - handed_over <= HANDOVER_S
    for inside, pooled in runs.by_pool():
        use = pooled.use()
        waited[inside] &= use.at(handed_over[inside] - 1) + pooled.jobs["size"] <= use.peak()
    return np.where(waited, before, NONE)


def held_by_limits(
    runs: RealRuns, quotas: Quotas, moments: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Return whether a limit would have held each job back at its moment, in the real schedule."""
    jobs = runs.jobs
    counts = jobs["quotas_to"] - jobs["quotas_from"]
    # One entry for each quota of each job.
    places = np.repeat(np.arange(len(jobs)), counts)
    nth = np.arange(len(places)) - np.repeat(counts.cumsum() - counts, counts)
    drawn_on = quotas.of_jobs[jobs["quotas_from"][places] + nth]
    held = np.zeros(len(jobs), bool)
    for resource in RESOURCES:
        limited = quotas.left[resource][drawn_on] < NEVER
        which = places[limited]
        sizes = 1 if resource == "jobs" else jobs[resource][which]
        in_use = use_by_group(
            drawn_on[limited], runs.starts[which], runs.ends[which], sizes, moments[which]
        )
        over = (in_use > 0) & (in_use + sizes > quotas.left[resource][drawn_on[limited]])
        held[which[over]] = True
    return held
