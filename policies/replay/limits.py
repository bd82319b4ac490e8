"""Which of a cluster's limits apply to which jobs."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from policies.kernel import Records
from policies.replay.cluster import Limit
from policies.replay.placement import as_setting, first_partitions
from policies.replay.records import NEVER, QUOTA, Quotas

RESOURCES = ("jobs", "cpus", "nodes", "gpus", "memory_mb")
# The columns that tell apart those who each have the whole of a limit.
HOLDERS = {"all": [], "user": ["user"], "account": ["account"], "association": ["account", "user"]}


def owners_of(jobs: pd.DataFrame) -> pd.DataFrame:
    """Return the names that limits and shares go by. An account stands in for a missing user."""
    return pd.DataFrame(
        {
            "partition": first_partitions(jobs),
            "qos": as_setting(jobs.qos).astype("category"),
            "account": jobs.account.fillna("").astype("category"),
            "user": jobs.user.fillna(jobs.account).fillna("").astype("category"),
        }
    )


class JobClasses:
    """Groups the jobs that every limit treats alike, since there may be thousands of limits."""

    def __init__(self, owners: pd.DataFrame) -> None:
        self.of_jobs = owners.groupby(list(owners), sort=False).ngroup().to_numpy()
        self._classes = owners.drop_duplicates(ignore_index=True)
        self.count = len(self._classes)
        self._holders = {
            per: self._classes.groupby(columns or np.zeros(self.count)).ngroup().to_numpy()
            for per, columns in HOLDERS.items()
        }
        # Slurm folds account and QOS names to lower case, but not those of users and partitions.
        self._named = {
            column: self._classes.groupby(names.str.lower() if folds else names).indices
            for column, names in self._classes.items()
            for folds in [column in ("qos", "account")]
        }

    def under(self, limit: Limit) -> NDArray[np.intp]:
        """Return the classes that a limit counts."""
        counted = np.ones(self.count, bool)
        for column, names in (
            ("partition", limit.partitions),
            ("qos", [name.lower() for name in limit.qos]),
            ("account", [name.lower() for name in limit.accounts]),
            ("user", limit.users),
        ):
            if names:
                listed = np.zeros(self.count, bool)
                for name in names:
                    listed[self._named[column].get(name, [])] = True
                counted &= listed
        return np.flatnonzero(counted)

    def holders(self, limit: Limit) -> NDArray[np.intp]:
        """Return, for each class, a number that it shares with all that draw on the same quota."""
        return np.asarray(self._holders[limit.per], np.intp)


def assign_quotas(laid: Records, classes: JobClasses, limits: Sequence[Limit]) -> Quotas:
    """Point each job at the quotas that it draws on, and return them all, unused."""
    unused: list[tuple[int, ...]] = []
    of_class: defaultdict[int, list[int]] = defaultdict(list)
    for limit in limits:
        amounts = [getattr(limit, resource) for resource in RESOURCES]
        if all(amount is None for amount in amounts):
            continue
        counted = classes.under(limit)
        holders, holder_of = np.unique(classes.holders(limit)[counted], return_inverse=True)
        for job_class, holder in zip(counted, holder_of, strict=True):
            of_class[job_class].append(len(unused) + holder)
        unused += [(0, *(NEVER if most is None else most for most in amounts))] * len(holders)
    lists = [of_class[job_class] for job_class in range(classes.count)]
    bounds = np.cumsum([0, *map(len, lists)])
    laid["quotas_from"] = bounds[classes.of_jobs]
    laid["quotas_to"] = bounds[classes.of_jobs + 1]
    of_jobs = np.array([quota for quotas in lists for quota in quotas], np.int32)
    return Quotas(np.array(unused, QUOTA), of_jobs)


def max_walls_s(classes: JobClasses, limits: Sequence[Limit]) -> NDArray[np.float64]:
    """Return each job's shortest MaxWall, or infinity."""
    shortest_s = np.full(classes.count, np.inf)
    for limit in limits:
        if limit.max_wall_minutes is not None:
            counted = classes.under(limit)
            shortest_s[counted] = shortest_s[counted].clip(max=60 * limit.max_wall_minutes)
    return shortest_s[classes.of_jobs]
