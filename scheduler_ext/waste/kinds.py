"""The kinds of job, ranked by what they wasted, whether or not anything can be advised."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from ingest import Request
from scheduler_ext.waste.measures import Amount, Measured, Waste
from scheduler_ext.waste.runs import KindRuns
from scheduler_ext.waste.totals import Sums, most_wasteful

WELL_USED = 0.5  # using this share of a request leaves little to gain
_TRIFLE_H = 1  # of anything unused


@dataclass(frozen=True, slots=True)
class WastefulKind:
    key: int  # as `keys.kinds` gives it
    cluster: str
    jobs: pd.DataFrame  # those that were measured, as `KindRuns` gives them
    newest: Request  # that of the last of those
    amounts: Mapping[Waste, Amount]  # the wastes that are worth naming, largest first
    share: float  # of all that the cluster's jobs asked for, for the largest of those

    @property
    def largest(self) -> Waste:
        return next(iter(self.amounts))


class Ranking:
    """Ranks the measured jobs that have an entry in `kinds`, which shares their index."""

    def __init__(self, measured: Measured, kinds: pd.Series) -> None:
        measured = measured.where(measured.jobs.index.isin(kinds.index))
        kinds = kinds.loc[measured.jobs.index]
        self._cluster = next(iter(measured.jobs.cluster.dropna()[:1]), "")
        self._runs = KindRuns(measured.jobs, kinds)
        self._users = measured.jobs.user.groupby(kinds).first()
        self._sums = sums = Sums.by(kinds, measured)
        self._shares = sums.shares
        is_notable = sums.wasted > (1 - WELL_USED) * sums.asked
        self._is_no_trifle = sums.wasted >= _TRIFLE_H
        for waste in Waste:
            if waste.is_lost_work:  # any is worth naming
                is_notable[waste] = self._is_no_trifle[waste] = sums.wasted[waste] > 0
        self._notable = self._shares.where(is_notable, 0)

    def worst(self, count: int, of_each: int) -> list[WastefulKind]:
        """Return the kinds that wasted most, with the worst `of_each` for each resource."""
        # On a quiet cluster, a few idle minutes can be most of all the cores that jobs held.
        has_only_trifles = ~self._is_no_trifle.any(axis=1)
        largest = _largest_only(self._shares.where(self._is_no_trifle, 0))
        largest[has_only_trifles] = _largest_only(self._shares[has_only_trifles])
        notable = self._notable.where(self._is_no_trifle, 0)
        named = largest.where(largest > 0, notable)
        named = named[named.max(axis=1) > 0]
        return [self._kind(key, named) for key in most_wasteful(named, count, of_each)]

    def by_user(
        self, least: Mapping[Waste, float] | None
    ) -> Callable[[str], Iterator[WastefulKind]]:
        """Return a function that yields a user's kinds that wasted so much, worst first."""
        if least is None:
            named = self._notable.where(self._is_no_trifle, _largest_only(self._notable))
        else:
            named = self._notable.where(self._sums.wasted.ge(pd.Series(least)), 0)
        largest = named.max(axis=1).sort_values(ascending=False, kind="stable")
        kinds = defaultdict[str, list[int]](list)
        keys = largest.index[largest > 0]
        for key, user in zip(keys.tolist(), self._users.loc[keys], strict=True):
            kinds[user].append(key)
        return lambda user: (self._kind(key, named) for key in kinds.get(user, ()))

    def _kind(self, key: int, named: pd.DataFrame) -> WastefulKind:
        shares = dict(zip(Waste, named.loc[[key]].to_numpy()[0].tolist(), strict=True))
        wastes = sorted(filter(shares.get, shares), key=lambda waste: -shares[waste])
        amounts = self._sums.amounts(key)
        return WastefulKind(
            key=int(key),
            cluster=self._cluster,
            jobs=self._runs.of(key),
            newest=self._runs.newest_request(key),
            amounts={waste: amounts[waste] for waste in wastes},
            share=shares[wastes[0]],
        )


def _largest_only(shares: pd.DataFrame) -> pd.DataFrame:
    return shares.where(shares.eq(shares.max(axis=1), axis=0), 0)
