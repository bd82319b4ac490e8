"""The kinds of job, ranked by what they wasted, whether or not anything can be advised.

A kind is one user's jobs with like names and one size, as everywhere in walltime.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from ingest import Request
from ingest.history import keys
from scheduler_ext.waste.measures import Amount, Measured, Waste
from scheduler_ext.waste.totals import Sums, most_wasteful

RECENT_DAYS = 90  # older runs say little about what a script needs now
WELL_USED = 0.5  # using this share of a request leaves little to gain
_TRIFLE_H = 1  # of any resource


@dataclass(frozen=True, slots=True)
class WastefulKind:
    key: int  # as `keys.kinds` gives it
    cluster: str
    jobs: pd.DataFrame  # those that were measured
    newest: Request  # that of the last of those
    amounts: Mapping[Waste, Amount]  # the wastes that are worth naming, largest first
    share: float  # of all that the cluster's jobs asked for, for the largest of those

    @property
    def largest(self) -> Waste:
        return next(iter(self.amounts))


def with_kinds(jobs: pd.DataFrame, now: float, days: float = RECENT_DAYS) -> pd.DataFrame:
    """Return the jobs that were open in the last days, with the further column `kind`."""
    recent = jobs[~(jobs.end < now - days * 86_400)]
    return recent.assign(kind=keys.kinds(keys.encode_jobs(recent)))


def newest_request(jobs: pd.DataFrame) -> Request:
    job = jobs.iloc[-1].dropna()
    return Request(**{name: job[name] for name in Request.__slots__ if name in job})


class Ranking:
    """Ranks the measured jobs that have an entry in `kinds`, which shares their index."""

    def __init__(self, measured: Measured, kinds: pd.Series) -> None:
        measured = measured.where(measured.jobs.index.isin(kinds.index))
        kinds = kinds.loc[measured.jobs.index]
        self._cluster = next(iter(measured.jobs.cluster.dropna()[:1]), "")
        self._jobs = measured.jobs.groupby(kinds)
        self._users = self._jobs.user.first()
        self._sums = sums = Sums.by(kinds, measured)
        self._shares = sums.shares
        # Any lost work is worth naming, but of a request only one that was mostly unused.
        is_notable = sums.wasted > (1 - WELL_USED) * sums.asked
        for waste in Waste:
            if waste.is_lost_work:
                is_notable[waste] = sums.wasted[waste] > 0
        self._notable = self._shares.where(is_notable, 0)
        self._is_no_trifle = sums.wasted >= _TRIFLE_H

    def worst(self, count: int, of_each: int) -> list[WastefulKind]:
        """Return the kinds that wasted most, with the worst `of_each` for each resource."""
        largest = _largest_only(self._shares)
        is_leader = self._notable.rank(method="first", ascending=False) <= of_each
        notable = self._notable.where(is_leader, self._notable.where(self._is_no_trifle, 0))
        named = largest.where(largest > 0, notable)
        named = named[named.max(axis=1) > 0]
        return [self._kind(key, named) for key in most_wasteful(named, count, of_each)]

    def of_user(
        self, user: str, least: Mapping[Waste, float] | None, count: int
    ) -> list[WastefulKind]:
        """Return up to `count` of a user's kinds that wasted at least so much, worst first."""
        is_own = self._users == user
        named = self._notable[is_own]
        if least is None:
            named = named.where(self._is_no_trifle[is_own], _largest_only(named))
        else:
            named = named.where(self._sums.wasted[is_own].ge(pd.Series(least)), 0)
        largest = named.max(axis=1).sort_values(ascending=False, kind="stable")
        return [self._kind(key, named) for key in largest.index[largest > 0][:count]]

    def _kind(self, key: int, named: pd.DataFrame) -> WastefulKind:
        shares = {Waste(str(waste)): float(share) for waste, share in named.loc[key].items()}
        wastes = sorted(filter(shares.get, shares), key=lambda waste: -shares[waste])
        amounts = self._sums.amounts(key)
        jobs = self._jobs.get_group(key)
        return WastefulKind(
            key=int(key),
            cluster=self._cluster,
            jobs=jobs,
            newest=newest_request(jobs),
            amounts={waste: amounts[waste] for waste in wastes},
            share=shares[wastes[0]],
        )


def _largest_only(shares: pd.DataFrame) -> pd.DataFrame:
    return shares.where(shares.eq(shares.max(axis=1), axis=0), 0)
