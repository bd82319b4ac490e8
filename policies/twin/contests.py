"""Pairs of like jobs that waited side by side, and how they differed when the first started.

Backfill lets small and short jobs pass others whatever their priority. Between two jobs of about
the same size and time limit, it is priority that decides.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from policies.kernel import Records
from policies.replay.chains import HANDOVER_S, held_by_limits
from policies.replay.cluster import Priority
from policies.replay.priority import charge, share_out
from policies.replay.real_use import RealRuns
from policies.replay.records import NONE, STATE, FairTree, Ids, kernel
from policies.replay.simulation import unused_tree
from policies.replay.workload import Workload

MOST_CONTESTS = 20_000
RIVALS_DRAWN = 8  # for each start, from the like jobs that started next
RIVALS_AMONG = 200


@dataclass(frozen=True, slots=True)
class Contests:
    """`winners` started while `losers` went on waiting. Both are places among the runs."""

    winners: NDArray[np.intp]
    losers: NDArray[np.intp]
    age_lead: NDArray[np.float64]  # the winner's factor less the loser's
    fair_share_lead: NDArray[np.float64]


def find_contests(runs: RealRuns, workload: Workload) -> Contests:
    winners, losers = _pairs(runs, workload)
    priority = workload.cluster.priority
    moments = runs.starts[winners]

    def age(places: NDArray[np.intp]) -> NDArray[np.float64]:
        waited_s = moments - runs.jobs["eligible"][places]
        return np.minimum(waited_s / (3600 * priority.max_age_h), 1)

    fair_share_lead = _fair_share_leads(runs, workload.associations, priority, winners, losers)
    return Contests(winners, losers, age(winners) - age(losers), fair_share_lead)


def _pairs(runs: RealRuns, workload: Workload) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return winners and losers, in the order of the winners' starts."""
    jobs = runs.jobs
    shape = pd.DataFrame(
        {
            "pool": jobs["pool"],
            "size": np.log2(jobs["size"]).round(),
            "limit": np.log2(jobs["hard_s"]) // 2,
        }
    )
    shapes = shape.groupby(list(shape)).ngroup().to_numpy()
    # A job that waited for its owner's others was in no contest until they had ended.
    in_line = jobs["after"] == NONE
    in_line &= ~held_by_limits(runs, workload.quotas, runs.starts - HANDOVER_S)
    queued = np.flatnonzero(in_line & (runs.starts > jobs["eligible"]))
    queued = queued[np.lexsort((runs.starts[queued], shapes[queued]))]
    random = np.random.RandomState(0)
    first = np.repeat(np.arange(len(queued)), RIVALS_DRAWN)
    second = first + (RIVALS_AMONG ** random.random_sample(len(first))).astype(int)
    winners, losers = queued[first[second < len(queued)]], queued[second[second < len(queued)]]
    is_contest = (
        (shapes[winners] == shapes[losers])
        & (jobs["user"][winners] != jobs["user"][losers])
        & (jobs["eligible"][losers] < runs.starts[winners])
        & (runs.starts[losers] > runs.starts[winners] + HANDOVER_S)
    )
    chosen = random.permutation(np.flatnonzero(is_contest))[:MOST_CONTESTS]
    chosen = chosen[np.argsort(runs.starts[winners[chosen]], kind="stable")]
    return winners[chosen], losers[chosen]


def _fair_share_leads(
    runs: RealRuns,
    associations: Records,
    priority: Priority,
    winners: NDArray[np.intp],
    losers: NDArray[np.intp],
) -> NDArray[np.float64]:
    """Follow the real usage with the replay's own Fair Tree."""
    jobs = runs.jobs
    count = len(jobs)
    moments = np.r_[runs.starts[winners], runs.starts, runs.ends].astype(np.int64)
    order = np.argsort(moments, kind="stable")
    association = jobs["association"]
    state = np.zeros(1, STATE)
    state["last_calc"] = moments.min()
    state["calc_period_s"] = priority.calc_period_s
    state["half_life_s"] = priority.decay_half_life_h * 3600 or np.inf
    leads = np.zeros(len(moments))
    _follow_usage(
        unused_tree(associations),
        state,
        moments[order],
        np.r_[association[winners], association, association][order],
        np.r_[association[losers], np.full(2 * count, NONE, np.int32)][order],
        np.r_[np.zeros_like(winners), jobs["cpus"], -jobs["cpus"]][order],
        leads,
    )
    return leads[order < len(winners)]


@kernel
def _follow_usage(
    tree: FairTree,
    states: Records,
    moments: NDArray[np.int64],
    associations: Ids,
    rivals: Ids,
    cpus: NDArray[np.int64],
    leads: NDArray[np.float64],
) -> None:
    """At each event, charge its CPUs. Where it has a rival, note the lead over that rival."""
    state = states[0]
    for event in range(len(moments)):
        state.now = moments[event]
        association = tree.associations[associations[event]]
        if state.now >= state.last_calc + state.calc_period_s:
            share_out(tree, state)
        if rivals[event] != NONE:
            leads[event] = association.factor - tree.associations[rivals[event]].factor
        charge(association, cpus[event], state)
