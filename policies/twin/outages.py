"""Outages, recognised by users who waited while much of the machine stood idle."""

import itertools
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pandas as pd

from policies.replay.cluster import MAX_SIZE, Outage
from policies.replay.figures import DAY_S, HOUR_S
from policies.replay.real_use import RealRuns, Use
from policies.replay.records import NONE
from policies.twin.peaks import Peak


class _Sign(NamedTuple):
    """Use that stays below a share of the peak for so long shows that CPUs were missing."""

    share: float
    shortest_s: int
    quantile: float  # of the use in that time: what is taken to have been usable


MACHINE_DOWN = _Sign(share=0.5, shortest_s=HOUR_S, quantile=0.5)
SOME_NODES_DOWN = _Sign(share=0.9, shortest_s=DAY_S, quantile=1)
FEWEST_WAITING = 2  # users


def outage(start: float, end: float, usable_cpus: float, partition: str | None) -> Outage:
    return Outage(
        start=datetime.fromtimestamp(start, UTC),
        end=datetime.fromtimestamp(end, UTC),
        usable_cpus=min(math.ceil(usable_cpus), MAX_SIZE),
        partition=partition,
    )


def find_outages(runs: RealRuns, peak: Peak) -> Iterator[Outage]:
    """Yield the outages of one pool's runs."""
    use = runs.use()
    waiting = _users_waiting(runs, largest=MACHINE_DOWN.share * peak.first)
    moments = np.union1d(use.moments, waiting.moments)[1:]
    users = waiting.at(moments)
    # At many sites some jobs are always held, so it takes at least the usual number of users.
    lengths_s = np.diff(moments, append=moments[-1])
    usual = np.quantile(users, 0.5, weights=lengths_s, method="inverted_cdf")
    is_in_demand = users >= max(usual, FEWEST_WAITING)
    for sign in (MACHINE_DOWN, SOME_NODES_DOWN):
        is_down = is_in_demand & (use.at(moments) < sign.share * peak.at(moments))
        stretches = moments[np.diff(is_down, prepend=False)].reshape(-1, 2)
        for first, last in stretches[np.diff(stretches)[:, 0] >= sign.shortest_s]:
            # Nodes come and go in a long outage, so each day gets its own figure.
            bounds = np.linspace(first, last, int((last - first) // DAY_S) + 2).round()
            for start, end in itertools.pairwise(bounds):
                in_use = use.at(np.linspace(start, end - 1, 100))
                yield outage(start, end, np.quantile(in_use, sign.quantile), peak.partition)


def _users_waiting(runs: RealRuns, largest: float) -> Use:
    """Count the users who had a job of up to this size waiting, and none running.

    No running limit or chain can have held those jobs back.
    """
    jobs = runs.jobs
    counts = ((jobs["after"] == NONE) & (jobs["size"] <= largest)).astype(int)
    arrivals = np.minimum(jobs["eligible"], runs.starts)
    ones = np.ones_like(counts)
    events = pd.DataFrame(
        {
            "user": np.tile(jobs["user"], 3),
            "moment": np.r_[arrivals, runs.starts, runs.ends],
            "waiting": np.r_[counts, -counts, 0 * ones],
            "running": np.r_[0 * ones, ones, -ones],
        }
    ).sort_values(["user", "moment"], kind="stable")
    # Each user's events add up to 0, so one running sum serves them all.
    only_waits = ((events.waiting.cumsum() > 0) & (events.running.cumsum() == 0)).to_numpy()
    moments = events.moment.to_numpy()
    return Use.of(moments[only_waits], np.roll(moments, -1)[only_waits], 1)
