"""Running limits, recognised by jobs that waited for their owner's others to end."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from policies.replay.chains import handovers
from policies.replay.cluster import Limit
from policies.replay.limits import HOLDERS
from policies.replay.real_use import RealRuns, use_by_group
from policies.replay.records import NONE
from policies.twin.pools import FEWEST_JOBS

FEWEST_USERS = 3  # that a limit must have held back: fewer may simply chain their jobs
# A limit must explain this many starts for each start that broke it. Sites make exceptions.
STARTS_FOR_A_BREACH = 5


def fit_limits(runs: RealRuns, owners: pd.DataFrame) -> tuple[Limit, ...]:
    """`owners` has each run's partition, QOS, account and user."""
    limits = []
    explained = np.zeros(len(owners), bool)
    has_accounts = 1 < owners.account.nunique() < len(owners.drop_duplicates(["account", "user"]))
    for per in ("user", "account") if has_accounts else ("user",):
        holders = owners.groupby(HOLDERS[per]).ngroup().to_numpy()
        before = handovers(runs, holders)
        for scope, inside in _scopes(owners):
            part = runs.only(inside)
            waited_until = runs.ends[before[inside]] - 1
            for resource, sizes in _demands(part):
                waited = (before[inside] != NONE) & ~explained[inside]
                use = holders[inside], part.starts, part.ends, sizes
                reached = use_by_group(*use, part.starts)
                denied = np.where(waited, use_by_group(*use, waited_until) + sizes, 0)
                most = _best_limit(reached, denied, sizes)
                held = (reached <= most) & (most < denied)
                if len(np.unique(part.jobs["user"][held])) >= FEWEST_USERS:
                    limits.append(Limit.model_validate(scope | {"per": per, resource: most}))
                    explained[inside[held]] = True
    return tuple(limits)


def _scopes(owners: pd.DataFrame) -> Iterator[tuple[dict[str, object], NDArray[np.intp]]]:
    """Yield the sets of jobs that a limit may count, and how a limit names each."""
    yield {}, np.arange(len(owners))
    for key, column in (("qos", "qos"), ("partitions", "partition")):
        for name, inside in owners.groupby(column).indices.items():
            if FEWEST_JOBS <= len(inside) < len(owners):
                yield {key: [name]}, np.asarray(inside)


def _demands(runs: RealRuns) -> Iterator[tuple[str, NDArray[np.float64]]]:
    yield "jobs", np.ones(len(runs.jobs))
    yield "cpus", runs.jobs["size"]
    if runs.jobs["gpus"].any():
        yield "gpus", runs.jobs["gpus"].astype(float)


def _best_limit(
    reached: NDArray[np.float64], denied: NDArray[np.float64], sizes: NDArray[np.float64]
) -> int:
    """Return the limit that best explains the starts, or 0 if none does.

    Args:
        reached: What each job's owner had in use once it had started.
        denied: What they would have had if it had not waited for another to end; else 0.
    """
    witness = denied > reached
    candidates = np.unique(reached[witness])

    def above_candidates(values: NDArray[np.float64]) -> NDArray[np.intp]:
        return len(values) - np.searchsorted(np.sort(values), candidates, side="right")

    explained = above_candidates(denied[witness]) - above_candidates(reached[witness])
    breaches = above_candidates(reached[sizes > 0])
    scores = explained - STARTS_FOR_A_BREACH * breaches
    return int(candidates[scores.argmax()]) if scores.max(initial=0) > 0 else 0
