"""Dependencies between jobs, inferred for a log that has no eligible times.

A job is taken to depend on an earlier job of its owner if it started just as that one ended,
although neither the machine nor a limit would have kept it from starting before.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from policies.kernel import Records
from policies.replay.limits import RESOURCES
from policies.replay.real_use import Use, use_by_group
from policies.replay.records import NEVER, NONE, Quotas

HANDOVER_S = 120  # how long a scheduler and an epilog may take to start the next job


def find_chains(laid: Records, table: pd.DataFrame, quotas: Quotas) -> NDArray[np.int64]:
    """Return the row that each job depends on, or NONE."""
    after = np.full(len(laid), NONE)
    rows = np.flatnonzero(table.start.notna())
    if not len(rows) or table.eligible.notna().all():
        return after
    jobs = laid[rows]
    starts = table.start.to_numpy()[rows]
    ends = starts + jobs["run_s"]
    earlier, handed_over = _handovers(jobs, starts, starts + table.elapsed_s.to_numpy()[rows])
    chained = (earlier != NONE) & table.eligible.isna().to_numpy()[rows]
    just_before = np.where(chained, handed_over - 1, starts)
    for pool in np.unique(jobs["pool"]):
        inside = jobs["pool"] == pool
        use = Use.of(starts[inside], ends[inside], jobs["size"][inside])
        chained[inside] &= use.at(just_before[inside]) + jobs["size"][inside] <= use.peak()
    chained &= ~held_by_limits(jobs, starts, ends, quotas, just_before)
    after[rows[chained]] = rows[earlier[chained]]
    return after


def _handovers(
    jobs: Records, starts: NDArray[np.float64], ends: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return the owner's earlier job that ended as each job started, or NONE, and its end."""
    places = np.arange(len(jobs))
    started = pd.DataFrame({"user": jobs["user"], "moment": starts})
    ended = pd.DataFrame({"user": jobs["user"], "moment": ends, "end": ends, "place": places})
    order = np.argsort(starts, kind="stable")
    last = pd.merge_asof(
        started.take(order),
        ended.sort_values("moment", kind="stable"),
        on="moment",
        by="user",
        tolerance=float(HANDOVER_S),
    ).take(np.argsort(order))
    # A job that was submitted only as the other ended did not wait for it.
    waited = (last.place < places) & (last.end > jobs["submit"] + HANDOVER_S)
    return last.place.where(waited, NONE).to_numpy(np.int64), last.end.to_numpy()


def held_by_limits(
    jobs: Records,
    starts: NDArray[np.float64],
    ends: NDArray[np.float64],
    quotas: Quotas,
    moments: NDArray[np.float64],
) -> NDArray[np.bool_]:
    """Return whether a limit would have held each job back at its moment, in the real schedule."""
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
        in_use = use_by_group(drawn_on[limited], starts[which], ends[which], sizes, moments[which])
        over = (in_use > 0) & (in_use + sizes > quotas.left[resource][drawn_on[limited]])
        held[which[over]] = True
    return held
